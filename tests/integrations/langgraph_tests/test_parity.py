"""When nothing crashes, a patched graph cannot be told from a stock one."""

import asyncio
import re
from dataclasses import dataclass, field

import pytest
from integrations.langgraph_tests.graphs import (
    CHAT,
    NEW,
    NO,
    THREAD,
    YES,
    State,
    World,
    builder,
    chain,
    payer,
    sqlite,
)
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, StreamWriter, interrupt
from pydantic import BaseModel

import resumable

EDIT = "update the state"
MODES = ["values", "updates", "custom", "messages", "tasks"]


class Model(BaseModel):
    log: list[str] = []


@dataclass
class Data:
    log: list = field(default_factory=list)


def loop(saver, w):
    graph = builder(a=w.node("a"))
    graph.add_conditional_edges("a", lambda state: "a" if len(state["log"]) % 3 else END)
    return graph.compile(saver), [NEW, NEW]


def send(saver, w):
    graph = StateGraph(State).add_node("b", w.node("b")).add_node("c", w.node("c"), defer=True)
    graph.add_conditional_edges(START, lambda state: [Send("b", {})] * 3).add_edge("b", "c")
    return graph.compile(saver), [NEW]


def jump(saver, w):
    sub = chain(None, up=lambda s: Command(graph=Command.PARENT, goto="b", update={"log": ["up"]}))
    return builder(sub=sub).add_node("b", w.node("b")).compile(saver), [NEW, Command(goto="b")]


def custom(saver, w):
    def talk(state, writer: StreamWriter):
        writer("working")

    return chain(saver, talk=talk, b=w.node("b")), [NEW, None]


def retried(saver, w):
    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    graph = StateGraph(State).add_node("a", w.flaky("a"), retry_policy=policy)
    return graph.add_edge(START, "a").compile(saver), [NEW]


def cached(saver, w):
    graph = StateGraph(State).add_node(
        "a", w.node("a"), cache_policy=CachePolicy(key_func=lambda s: "k")
    )
    return graph.add_edge(START, "a").compile(saver, cache=InMemoryCache()), [NEW, NEW]


def functional(saver, w):
    @task
    def step(name):
        return w.do(name)

    @entrypoint(saver)
    def flow(input, *, previous=None):
        done = [step("a").result(), step(interrupt("b?")).result()]
        return entrypoint.final(value=[previous, done], save=len(done))

    return flow, [NEW, YES, NEW, NO]


def agent(saver, w):
    @tool
    def pay(to: str) -> str:
        """Pay someone."""
        return w.do(to)

    review = HumanInTheLoopMiddleware({"pay": True})
    answers = [Command(resume={"decisions": [{"type": kind}]}) for kind in ("approve", "reject")]
    graph = create_agent(payer(), [pay], middleware=[review], checkpointer=saver)
    return graph, [CHAT, answers[0], CHAT, answers[1]]


def breakpoints(saver, w):
    graph = builder(a=w.node("a"), b=w.node("b"), g=w.gate("g"))
    return graph.compile(saver, interrupt_before=["b", "g"]), [NEW, EDIT, None, YES]


def edited(saver, w):
    return chain(saver, a=w.node("a"), g=w.gate("g")), [NEW, EDIT, YES, NEW, NEW, NO]


def nested(saver, w):
    return chain(saver, sub=chain(None, a=w.node("a"), g=w.gate("g"))), [NEW, YES, NEW, NO]


def remembering(saver, w):
    return chain(saver, sub=chain(True, a=w.node("a"), g=w.gate("g"))), [NEW, YES, NEW, NO]


def asking_until_valid(saver, w):
    def ask(state):
        while (answer := interrupt("yes?")) != "yes":
            pass
        return {"log": [answer]}

    return chain(saver, ask=ask), [NEW, NO, NO, YES]


def model(saver, w):
    return chain(saver, Model, a=w.node("a"), b=lambda state: Model(log=["b"])), [NEW]


def data(saver, w):
    return chain(saver, Data, a=w.node("a"), g=w.gate("g")), [Data(), YES]


APPS = [loop, send, jump, custom, retried, cached, functional, agent, breakpoints, edited]
APPS += [nested, remembering, asking_until_valid, model, data]


def without_ids(value):
    return re.sub(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|0x[0-9a-f]+", "ID", repr(value))


def observe(app, saver, how):
    world = World()
    graph, inputs = app(saver, world)

    async def astream(input):
        return [c async for c in graph.astream(input, THREAD, stream_mode=MODES, subgraphs=True)]

    async def events(input):
        stream = graph.astream_events(input, THREAD, version="v2")
        return [(e["event"], e["name"], e["tags"], e["data"].get("output")) async for e in stream]

    seen = []
    for input in inputs:
        if input == EDIT:
            graph.update_state(THREAD, {"log": ["edit"]})
        elif how in ("sync", "exit"):
            seen.append(graph.invoke(input, THREAD, durability=how))
        elif how == "stream":
            seen.append(list(graph.stream(input, THREAD, stream_mode=MODES, subgraphs=True)))
        else:
            seen.append(asyncio.run({"astream": astream, "events": events}[how](input)))
    if how not in ("sync", "exit") and app in (send, functional):  # tasks finish in any order
        seen = [sorted(map(without_ids, chunks)) for chunks in seen]
    history = [
        (s.values, s.next, s.metadata, s.interrupts, [(t.name, t.result, t.error) for t in s.tasks])
        for s in graph.get_state_history(THREAD)
    ]
    return [without_ids(one) for one in (*seen, *history, world)]


@pytest.mark.parametrize("how", ["sync", "exit", "stream", "astream", "events"])
@pytest.mark.parametrize("app", APPS)
def test_results_chunks_and_history_are_the_same(app, how, request):
    def saver():
        return sqlite(":memory:") if how in ("sync", "exit") else InMemorySaver()

    stock = observe(app, saver(), how)
    request.getfixturevalue("patched")
    assert observe(app, saver(), how) == stock
    assert resumable.history("t")


def test_a_batch_runs_each_thread(patched):
    world = World()
    graph = chain(a=world.node("a"), g=world.gate("g"))
    configs = [{"configurable": {"thread_id": n}} for n in range(4)]
    graph.batch([NEW] * 4, configs)
    results = asyncio.run(graph.abatch([YES, NO] * 2, configs))
    assert [result["log"] for result in results] == [["a", "g=yes"], ["a", "g=no"]] * 2
