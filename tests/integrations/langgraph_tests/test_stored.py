"""Threads that release 0.1.0 left half done carry on, and nothing fires again."""

import contextlib

import pytest
from integrations.langgraph_tests.graphs import (
    CHAT,
    NEW,
    THREAD,
    YES,
    World,
    chain,
    request,
    sqlite,
)
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

import resumable
from integrations import stored

pytestmark = pytest.mark.usefixtures("patched")


def paused(world, saver):
    @resumable.effect
    def quote():
        return world.do("quote")

    def gate(state):
        return {"log": [quote(), world.do(interrupt("Pay?"))]}

    return chain(saver, draft=world.node("draft"), inner=chain(None, gate=gate))


def stopped(world, outage):
    """It has no checkpointer, so it is known by its run and input."""

    @resumable.effect
    def send(to):
        return world.do(f"send {to}")

    @tool
    def pay(to: str):
        """Pay."""
        return world.do(f"pay {to}")

    @tool
    def mail(to: str):
        """Mail."""
        sent = send(to)
        if outage:
            raise ConnectionError
        return f"{sent}, {world.do('mailed')}"

    def plan(state):
        world.do("plan")
        return {"messages": [request("pay", "mail")]}

    graph = chain(None, MessagesState, plan=plan, tools=ToolNode([pay, mail]))
    with resumable.run("order-1"):
        return [message.content for message in graph.invoke(CHAT)["messages"][2:]]


def write():
    paused(World(), sqlite("checkpoints.sqlite")).invoke(NEW, THREAD)
    with pytest.raises(ConnectionError):
        stopped(World(), outage=True)


def test_a_stored_pause_and_a_stored_failure_carry_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored.restore("langgraph")
    world, saver = World(), sqlite("checkpoints.sqlite")
    assert stopped(world, outage=False) == ["pay x0", "send x1, mailed"]
    assert [question.prompt for question in resumable.pending()] == ["Pay?"]
    with contextlib.closing(saver.conn):
        assert paused(world, saver).invoke(YES, THREAD)["log"][-2:] == ["quote", "yes"]
    assert (world, resumable.pending()) == (["mailed", "yes"], [])
