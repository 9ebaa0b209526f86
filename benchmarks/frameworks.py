"""What a patch adds to each step of a framework.

To add a case, write a function that builds an app and returns how to invoke it, and list it in
`CASES`. An invocation takes `STEPS` steps, and each calls `receipt` once.
"""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypedDict

import resumable

from .harness import Clock
from .report import TIMES, Report
from .workload import expect_fired, receipt

TITLE = "A step of a framework"
STEPS = 20

Invoke = Callable[[str], object]  # takes an id that is new each time
App = Callable[[bool], Invoke]  # is told whether its framework is patched


def langgraph_nodes(patched: bool, messages: int = 0) -> Invoke:
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.graph import END, START, StateGraph, add_messages

    class State(TypedDict):
        count: int
        receipt: dict[str, Any]
        messages: Annotated[list[Any], add_messages]

    def node(state: State) -> dict[str, Any]:
        reply = {"messages": [AIMessage("Charged.")]} if messages else {}
        return {"count": state["count"] + 1, "receipt": receipt(state["count"]), **reply}

    builder = StateGraph(State).add_node(node).add_edge(START, "node")
    builder.add_conditional_edges("node", lambda state: "node" if state["count"] < STEPS else END)
    graph: Any = builder.compile(checkpointer=_saver())
    chat = [HumanMessage("Where is my order? " * 10, id=str(n)) for n in range(messages)]
    return lambda id: graph.invoke({"count": 0, "messages": chat}, _thread(id))


def langgraph_tasks(patched: bool) -> Invoke:
    from langgraph.func import entrypoint, task

    step = task(receipt)

    @entrypoint(checkpointer=_saver())
    def orders(count: int) -> None:
        for order in range(count):
            step(order).result()

    return lambda id: orders.invoke(STEPS, _thread(id))


def _saver() -> Any:
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(sqlite3.connect(f"saver-{os.getpid()}.db", check_same_thread=False))


def _thread(id: str) -> Any:
    return {"configurable": {"thread_id": id}}


def crewai_flow(patched: bool) -> Invoke:
    os.environ["CREWAI_STORAGE_DIR"] = os.getcwd()
    from crewai.flow import Flow, router, start
    from crewai.flow.persistence import SQLiteFlowPersistence, persist

    @persist(SQLiteFlowPersistence(f"flows-{os.getpid()}.db"))
    class Orders(Flow):  # type: ignore[type-arg]
        _skip_auto_memory: bool = True

        @start("again")
        def charge(self) -> None:
            self.step()

        @router(charge)
        def route(self) -> str:
            self.step()
            return "again" if self.state["count"] < STEPS else "done"

        def step(self) -> None:
            self.state["count"] = self.state.get("count", 0) + 1
            self.state["receipt"] = receipt(self.state["count"])

    return lambda id: Orders().kickoff(inputs={"id": id})


def llamaindex_workflow(patched: bool) -> Invoke:
    from workflows import Workflow, step
    from workflows.events import Event, StartEvent, StopEvent

    class Charged(Event):
        number: int
        receipt: dict[str, Any]

    class Orders(Workflow):
        @step
        async def charge(self, event: StartEvent | Charged) -> Charged | StopEvent:
            number = event.number + 1
            charged = Charged(number=number, receipt=receipt(number))
            return charged if number < STEPS else StopEvent(charged.receipt)

    async def invoke(id: str) -> None:
        async with resumable.run(id) if patched else contextlib.nullcontext():
            await Orders().run(number=0)

    runner = asyncio.Runner()
    return lambda id: runner.run(invoke(id))


# Name: the integration, the package that it needs, the app, and the target.
CASES: dict[str, tuple[str, str, App, str]] = {
    "LangGraph node": ("langgraph", "langgraph", langgraph_nodes, "≤ 1.2"),
    "LangGraph node, 500 messages": (
        "langgraph",
        "langgraph",
        partial(langgraph_nodes, messages=500),
        "≤ 1.2",
    ),
    "LangGraph `@task`": ("langgraph", "langgraph", langgraph_tasks, ""),
    "CrewAI flow method": ("crewai", "crewai", crewai_flow, ""),
    "LlamaIndex step": ("llamaindex", "workflows", llamaindex_workflow, ""),
}


def run(report: Report) -> None:
    for name, (integration, package, build, target) in CASES.items():
        if report.has(package):
            stock, patched = f"{name}, stock", f"{name}, patched"
            report.race(
                {stock: partial(steps, build, None), patched: partial(steps, build, integration)}
            )
            before, after = (report.timings[side]["median"] for side in (stock, patched))
            report.check(f"{name}: patched ÷ stock", after / before, TIMES, target)
            report.check(f"{name}: added by the patch", (after - before) * 1e6, "{:,.0f} µs")


def steps(build: App, integration: str | None, clock: Clock) -> None:
    """Each sample is a whole invocation, divided by its steps."""
    if integration:
        resumable.configure(f"journal-{os.getpid()}.db")
        resumable.patch(integration)
    invoke = build(bool(integration))
    invoke("warm-up")
    expect_fired(STEPS)
    for turn in clock.turns(max(2, clock.size.rounds // 3)):
        start = time.perf_counter()
        invoke(f"order-{turn}")
        clock.seconds.append((time.perf_counter() - start) / STEPS)
        expect_fired(STEPS)
    if integration and len(resumable.history("order-0")) < STEPS:
        raise AssertionError("the patch did not record every step")
