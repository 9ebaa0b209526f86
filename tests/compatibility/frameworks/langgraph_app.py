"""Chats whose subgraph returns the whole conversation, which is stored as a chain of parts."""

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

import resumable

from .stored import crash, fire, long, prune


@resumable.effect
def send(what):
    return fire(what)


def chain(saver, **nodes):
    graph = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile(saver)


def reply(state):
    return {"messages": [AIMessage(fire(f"reply {len(state['messages'])}"))]}


def said(*labels):
    return {"messages": [HumanMessage(long(label), id=str(label)) for label in labels]}


def thread(id):
    return {"configurable": {"thread_id": id}}


def texts(state):
    return [message.content for message in state["messages"]]


def chat(id):
    """The checkpoints are lost, so every turn comes from the journal."""
    graph = chain(InMemorySaver(), inner=chain(None, reply=reply))
    with resumable.run(id):
        turns = said(*range(7)), said(7, 8, 9)
        return [texts(graph.invoke(turn, thread(id))) for turn in turns]


def gated(saver):
    def gate(state):
        if len(state["messages"]) < 10:
            return {}
        return {"messages": [AIMessage(send("quote") + fire(interrupt("Pay?")))]}

    return chain(saver, inner=chain(None, reply=reply), gate=gate)


def ask(id):
    """The open turn builds on parts of a turn that has been pruned."""
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        for turn in said(*range(7)), said(7, 8, 9):
            gated(saver).invoke(turn, thread(id), durability="exit")
    prune()


def answer(id):
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        return texts(gated(saver).invoke(Command(resume="yes"), thread(id)))


@tool
def pay():
    """Pay."""
    return fire("pay")


@tool
def mail():
    """Mail."""
    sent = send("receipt")
    crash()
    return sent + fire("mailed")


def order(id):
    """It is killed before its first checkpoint, so the journal is ahead of the checkpointer."""

    def plan(name):
        call = {"name": name, "args": {}, "id": name}
        return lambda _: {"messages": [AIMessage(fire(f"plan {name}"), tool_calls=[call])]}

    nodes = {"inner": chain(None, reply=reply), "first": plan("pay"), "pay": ToolNode([pay])}
    nodes |= {"second": plan("mail"), "mail": ToolNode([mail])}
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as saver, resumable.run(id):
        return texts(chain(saver, **nodes).invoke(said(*range(8)), thread(id), durability="exit"))


SCENARIOS = {"finished": (chat, chat), "paused": (ask, answer), "killed": (order, order)}
