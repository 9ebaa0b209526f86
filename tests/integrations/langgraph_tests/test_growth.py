"""A thread's journal grows with its conversation, and `prune` frees the turns that have ended."""

import json
import operator
import time
from typing import Annotated, TypedDict

import pytest
from cli.test_prune import prune_with
from integrations.langgraph_tests.graphs import (
    NEW,
    THREAD,
    YES,
    World,
    ainvoke,
    asked,
    builder,
    chain,
    invoke,
    payer,
    sqlite,
)
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from privacy.encrypting import OLD, cli, files_in, holds, rows, use_keys

import resumable
from resumable._entries import from_row

pytestmark = pytest.mark.usefixtures("patched")
TEXT = "word " * 200


def said(turn):
    return {"messages": [HumanMessage(f"<{turn}> {TEXT}", id=f"user-{turn}")]}


def prune(age="0s"):
    time.sleep(0.003)  # times are stored to the millisecond
    return json.loads(cli("prune", "--older-than", age, "--json"))["bytes"]


def stored():
    return sum(len(from_row(row).result or "") for row in rows())


def reply(world):
    return lambda state: {"messages": [AIMessage(world.do(f"reply {len(state['messages'])}"))]}


def whole(world):
    return lambda state: {"messages": state["messages"] + reply(world)(state)["messages"]}


def subgraph(world, saver):
    return chain(saver, MessagesState, inner=chain(None, MessagesState, reply=reply(world)))


def routed(world, saver):
    graph = builder(MessagesState, a=whole(world)).add_node("b", reply(world))
    return graph.add_conditional_edges("a", lambda state: Send("b", state)).compile(saver)


def handoff(world, saver):
    def hand(state):
        return Command(graph=Command.PARENT, goto="b", update=whole(world)(state))

    graph = builder(MessagesState, a=chain(None, MessagesState, hand=hand))
    return graph.add_node("b", reply(world)).compile(saver)


def agent(world, saver):
    @tool
    def pay(to: str):
        """Pay."""
        return world.do("pay")

    return create_agent(payer(), [pay], checkpointer=saver)


def edits_in_place(world, saver):
    def edit(state):
        state["messages"][0].additional_kwargs["edits"] = world.do(len(state["messages"]))
        return state

    return chain(saver, MessagesState, edit=edit)


@pytest.mark.parametrize("build", [routed, handoff, agent, edits_in_place])
def test_each_message_is_stored_a_few_times_and_replays_as_it_was(build):
    def chat(call):
        graph, sizes = build(world, InMemorySaver()), []
        with resumable.run("chat"):
            for turn in range(12):
                result = call(graph, said(turn))
                sizes.append(turn % 2 and stored())
        return result, sizes

    world = World()
    result, sizes = chat(invoke)
    if build is not edits_in_place:  # whose first message is new each time
        assert sizes[11] - sizes[9] < 1.1 * (sizes[7] - sizes[5])
    fired = list(world)
    assert (chat(ainvoke)[0], world) == (result, fired)


class Cipher:
    """Like a real one, it never gives the same bytes twice."""

    def encrypt(self, plain):
        return "flip", time.time_ns().to_bytes(8) + bytes(reversed(plain))

    def decrypt(self, name, data):
        return bytes(reversed(data[8:]))


def test_parts_go_through_the_checkpointers_encryption():
    graph = subgraph(World(), InMemorySaver(serde=EncryptedSerializer(Cipher())))
    for turn in range(8):
        invoke(graph, said(turn))
    records = [from_row(row) for row in rows()]
    parts = [one for one in records if one.name == "langgraph.part"]
    assert sorted(bool(one.depends_on) for one in parts) == [False, True, True]
    assert not holds(repr(records).encode(), TEXT[:30])


def test_parts_are_exported_verified_and_forgotten(tmp_path, monkeypatch):
    world = World()

    def chat():
        graph = subgraph(world, InMemorySaver())
        with resumable.run("chat"):
            return [invoke(graph, said(turn)) for turn in range(7)]

    first, export = chat(), cli("export")
    monkeypatch.setenv("RESUMABLE_URL", copy := str(tmp_path / "copy.db"))
    resumable.configure(copy)
    cli("import", input=export)
    cli("verify")
    assert (chat(), len(world), holds(export.encode(), TEXT[:30])) == (first, 7, True)
    cli("forget", "chat", "t")
    assert not holds(cli("export").encode(), TEXT[:30])
    cli("verify")


def test_parts_are_encrypted_replayed_and_pruned_with_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("RESUMABLE_URL", str(tmp_path / "journal.db"))
    use_keys(monkeypatch, OLD)
    world = World()

    def chat():
        graph = subgraph(world, InMemorySaver())
        with resumable.run("chat"):
            return [invoke(graph, said(turn)) for turn in range(7)]

    assert (chat() == chat(), len(world)) == (True, 7)
    assert sum(from_row(row).name == "langgraph.part" for row in rows()) == 2
    assert not holds(files_in(tmp_path), TEXT[:30])
    for is_kept in (True, False):
        assert holds(repr([*map(from_row, rows())]).encode(), TEXT[:30]) == is_kept
        prune()
    cli("verify")


def shop(world, saver=...):
    @resumable.effect
    def mail(count):
        world.do(f"mail {count}")
        return f"receipt-{count}-"

    def gate(state):
        mail(len(state["log"]))
        return {"log": [world.do(interrupt("Pay?"))]}

    return chain(saver, draft=world.node("draft"), gate=gate)


def test_old_turns_are_freed_and_the_open_one_goes_on(durable_journal):
    graph = shop(world := World())
    for input in (NEW, YES, NEW, YES, NEW):
        invoke(graph, input)
    assert prune("1h") == 0
    assert prune() > 0
    export = cli("export")
    assert [f"receipt-{n}-" in export for n in (1, 3, 5)] == [False, False, True]
    fired = list(world)
    for old in list(graph.get_state_history(THREAD))[3:]:
        if old.next:
            with pytest.raises(resumable.Invalid, match="turn that was pruned"):
                invoke(graph, None, old.config)
    assert world == fired
    for input in (YES, NEW):
        invoke(graph, input)
    assert world[len(fired) :] == ["yes", "draft", "mail 7"]
    invoke(graph, None, list(graph.get_state_history(THREAD))[1].config)  # a turn that is whole
    assert world[len(fired) + 3 :] == ["draft", "mail 7"]
    cli("verify")


def test_a_doubt_in_an_old_turn_stays():
    world = World()

    @resumable.effect
    def wire():
        if world.do("wire") and world.count("wire") == 1:
            raise TimeoutError

    graph = chain(act=lambda state: wire() if state["log"][-1] == "wire" else None)
    with pytest.raises(TimeoutError):
        invoke(graph, {"log": ["wire"]})
    invoke(graph, {"log": ["hello"]})
    assert prune() > 0
    with pytest.raises(resumable.InDoubt) as doubt:
        invoke(graph, {"log": ["wire"]})
    cli("resolve", doubt.value.id, "--not-done")
    invoke(graph, None)
    assert world == ["wire", "wire"]


def test_a_chat_that_only_ever_pauses_is_freed_too():
    world = World()

    @resumable.effect
    def greet(count):
        return world.do(f"hello-{count}-")

    def listen(state):
        greet(len(state["log"]))
        return {"log": [interrupt("Yes?"), interrupt("Sure?")]}

    graph = builder(listen=listen).add_edge("listen", "listen").compile(InMemorySaver())
    invoke(graph, NEW)
    for _ in range(6):
        prune()
        invoke(graph, YES)
    assert world == [f"hello-{n}-" for n in (0, 2, 4, 6)]
    assert "hello-0-" not in cli("export")


def test_a_thread_that_is_rebuilt_from_its_steps_keeps_them():
    world = World()
    for _ in range(2):
        graph = shop(world)
        with pytest.raises(ConnectionError), resumable.run("chat"):
            assert [asked(invoke(graph, input)) for input in (NEW, YES, NEW)][-1] == ["Pay?"]
            raise ConnectionError
        assert prune() == 0
    assert world == ["draft", "mail 1", "yes", "draft", "mail 3"]


def test_a_paused_run_keeps_the_finished_thread_that_it_will_rebuild():
    world, approve = World(), resumable.interrupt(name="approve")(lambda: "Send?")

    def work():
        with resumable.run("order"):
            invoke(chain(draft=lambda state: {"log": [world.do("draft-1-")]}), NEW)
            world.do(approve())

    with pytest.raises(resumable.Paused):
        work()
    prune()
    resumable.answer(resumable.pending()[0].id, "sent")
    work()
    assert world == ["draft-1-", "sent"]
    prune()
    assert not holds(cli("export").encode(), "draft-1-")


@pytest.mark.parametrize("grows", [True, False])
def test_the_parts_that_an_open_turn_needs_outlast_their_own_turns(tmp_path, grows):
    class Notes(TypedDict):
        lines: list
        turns: Annotated[int, operator.add]

    world, outages = World(), []

    def write(state):
        new = [f"{world.do(state['turns'])} {n} {TEXT}" for n in range(8)]
        return {"lines": state["lines"] + new if grows or not state["lines"] else state["lines"]}

    def edge(state):
        if outages:
            raise outages.pop()
        return END

    graph = StateGraph(Notes).add_node(write).add_edge(START, "write")
    graph = graph.add_conditional_edges("write", edge).compile(saver := sqlite(tmp_path / "c.db"))
    invoke(graph, {"lines": [], "turns": 1})
    for turn in range(2, 6):
        outages.append(ConnectionError())
        with pytest.raises(ConnectionError):
            invoke(graph, {"turns": 1})
        prune()
        assert len(invoke(graph, None)["lines"]) == 8 * (turn if grows else 1)
        if turn == 3:
            prune()  # the whole thread, with its parts
    assert len(world) == 8 * 5
    saver.conn.close()


def test_a_turn_that_begins_during_a_prune_keeps_the_parts_that_it_builds_on():
    world, outages = World(), []

    def edge(state):
        if outages:
            raise outages.pop()
        return END

    def fail():
        outages.append(ConnectionError())
        with pytest.raises(ConnectionError):
            invoke(graph, said("last"))

    graph = builder(MessagesState, a=whole(world)).add_conditional_edges("a", edge)
    graph = graph.compile(InMemorySaver())
    for turn in range(5):
        invoke(graph, said(turn))
    invoke(graph, said(5), interrupt_before=["a"])
    time.sleep(0.003)
    assert prune_with(fail, before_commit=1).size > 0
    assert (len(invoke(graph, None)["messages"]), len(world)) == (13, 6)


def test_a_part_that_a_redo_has_dropped_is_stored_again():
    world, errors = World(), [ConnectionError()]
    history = [message for turn in range(12) for message in said(turn)["messages"]]

    def pay(state):
        if errors:
            raise errors.pop()
        return {"messages": [world.do("pay")]}

    graph = StateGraph(MessagesState).add_node(pay)
    graph = graph.add_conditional_edges(START, lambda state: [Send("pay", state)]).compile()

    def call():
        with resumable.run("r"):
            return [one.content for one in graph.invoke({"messages": history})["messages"]]

    with pytest.raises(ConnectionError):
        call()
    resumable.redo(next(one.id for one in resumable.history("r") if one.name == START))
    assert call() == call() and world == ["pay"]
