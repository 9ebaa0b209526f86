"""A LangGraph agent asks for approval, pays a refund, and is killed before it hears back.

Started again, it finishes without paying twice. Each step runs in a process of its own, in a
temporary folder. The model is scripted, and the provider is a file.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

import resumable

resumable.patch("langgraph")

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
REFUNDS = Path("provider.txt")  # the provider pays whatever it is asked to, even twice


def find_refund(order, dollars):
    """Asks the provider, when a crash has left it unknown whether the payment went out."""
    paid = f"Refunded ${dollars} for order {order}."
    return paid if paid in REFUNDS.read_text().splitlines() else resumable.NOT_DONE


# The patch alone keeps finished nodes and tools from running again. One that dies half way starts
# over, so the payment in it is marked as an effect.
@resumable.effect(key="{order}", reconcile=find_refund)
def pay(order, dollars):
    paid = f"Refunded ${dollars} for order {order}."
    with REFUNDS.open("a") as provider:
        print(paid, file=provider)
    if sys.argv[1] == "approve":  # the worst moment: the money is gone, and nothing has noted it
        os.kill(os.getpid(), KILL)
    return paid


@tool
def refund(order: str, dollars: int) -> str:
    """Refund an order, if a person approves."""
    if not interrupt(f"Refund ${dollars} for order {order}?"):
        return "The refund was declined."
    return pay(order, dollars)


def model(state):
    last = state["messages"][-1]
    if last.type == "tool":
        return {"messages": AIMessage(last.content)}
    call = {"name": "refund", "args": {"order": "1001", "dollars": 40}, "id": "call-1"}
    return {"messages": AIMessage("", tool_calls=[call])}


builder = StateGraph(MessagesState)
builder.add_node("model", model).add_node("tools", ToolNode([refund]))
builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")

STEPS = {
    "ask": {"messages": [("user", "Order 1001 arrived broken.")]},
    "approve": Command(resume=True),
    "retry": Command(resume=True),  # nothing came back, so the approval is sent again
}


def take(step):
    with SqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
        graph = builder.compile(checkpointer=checkpointer)
        config = {"configurable": {"thread_id": "ticket-7"}}
        state = graph.invoke(STEPS[step], config, durability="sync")
    pauses = state.get("__interrupt__")
    print(pauses[0].value if pauses else state["messages"][-1].content)


def main():
    env = os.environ | {"RESUMABLE_URL": "journal.db", "LANGSMITH_TRACING_V2": "false"}
    with tempfile.TemporaryDirectory() as folder:
        (refunds := folder / REFUNDS).touch()
        for step in STEPS:
            command = [sys.executable, Path(__file__).resolve(), step]
            ran = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
            if ran.returncode not in ((KILL, -KILL) if step == "approve" else (0,)):
                sys.exit(f"The step {step!r} ended with status {ran.returncode}.")
            print(f"{step}: {ran.stdout.strip() or 'killed just after paying'}")
        count = len(refunds.read_text().splitlines())
    print(f"The provider counts {count} refund{'s' * (count != 1)}.")
    sys.exit(count != 1)


if __name__ == "__main__":
    take(sys.argv[1]) if sys.argv[1:] else main()
