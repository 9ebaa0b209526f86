"""The short cuts that keep a long conversation cheap refuse and tell apart as much as ever."""

import enum
from decimal import Decimal
from typing import Annotated, TypedDict

import pytest
from integrations.langgraph_tests.graphs import CHAT, THREAD, builder, invoke
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, MessagesState
from langgraph.pregel import _messages
from resumable_langgraph._values import call_signature

import resumable

pytestmark = pytest.mark.usefixtures("patched")
routed = pytest.mark.parametrize("edge", [False, True])


def graph_of(schema, node, edge):
    graph = builder(schema, a=node)
    if edge:
        graph.add_conditional_edges("a", lambda state: END)
    return graph.compile(InMemorySaver())


def contents(state):
    return [message.content for message in state["messages"]]


@routed
@pytest.mark.parametrize(
    "bad",
    [RemoveMessage("unknown"), {"role": "nobody", "content": ""}, {"content": "no role"}],
    ids=["removal", "role", "shape"],
)
def test_a_message_that_cannot_be_added_is_refused(bad, edge):
    outputs = [[RemoveMessage("1"), {"role": "ai", "content": "good"}], [bad]]
    graph = graph_of(MessagesState, lambda state: {"messages": outputs.pop()}, edge)
    with pytest.raises(ValueError):
        invoke(graph, {"messages": [HumanMessage("hi", id="1")]})
    assert contents(graph.get_state(THREAD).values) == ["hi"]
    assert contents(invoke(graph, None)) == ["good"]


@pytest.mark.parametrize("extra", [None, lambda: None], ids=["plain", "unpicklable"])
def test_a_reducer_that_edits_messages_in_place_is_tried_on_a_copy(extra):
    def append_to_last(left, right):
        if left:
            left[-1].additional_kwargs["parts"].append(right[0].content)
        return left or right

    class Chat(TypedDict):
        messages: Annotated[list, append_to_last]

    def node(state):
        state["messages"][0].additional_kwargs["extra"] = extra
        return {"messages": [AIMessage("more")]}

    def clean(state):
        del state["messages"][0].additional_kwargs["extra"]

    graph = builder(Chat, a=node, b=clean).compile(InMemorySaver())
    first = AIMessage("", additional_kwargs={"parts": []})
    result = invoke(graph, {"messages": [first]}, durability="exit")
    assert result["messages"][0].additional_kwargs == {"parts": ["more"]}


def test_inputs_that_differ_are_told_apart():
    size = enum.StrEnum("Size", ["one"])
    inputs = [
        *(None, 1, 1.0, True, "1", b"1", Decimal(1), [1], {1}, 2**64, 10**5000),
        *("one", size.one, "\ud800", {1: 1}, {"1": 1}, {"": 1}),
        *(HumanMessage("1"), AIMessage("1"), AIMessage("2"), AIMessage("1", name="bot")),
    ]
    assert len(set(map(call_signature, inputs))) == len(inputs)


def test_an_input_is_the_same_whatever_its_message_ids_and_key_order():
    one = {"messages": [AIMessage("1", id="a")], "n": 1}
    assert call_signature(one) == call_signature({"n": 1, "messages": [AIMessage("1")]})


REPLIES = [lambda: AIMessage("draft")]
if hasattr(_messages, "ensure_message_ids"):  # older versions name these only in the reducer
    REPLIES += [lambda: ("ai", "draft"), lambda: {"role": "ai", "content": "draft"}]


@routed
@pytest.mark.parametrize("reply", REPLIES)
def test_a_replayed_message_keeps_the_id_that_a_later_node_used(reply, edge):
    def revise(state):
        return {"messages": [AIMessage("final", id=state["messages"][-1].id)]}

    graph = builder(MessagesState, write=lambda state: {"messages": [reply()]}, revise=revise)
    if edge:
        graph.add_conditional_edges("write", lambda state: "revise")
    for _ in range(2):
        with resumable.run("r"):
            assert contents(graph.compile().invoke(CHAT)) == ["go", "final"]
