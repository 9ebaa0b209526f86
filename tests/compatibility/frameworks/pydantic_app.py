"""An agent that changes its deps, and a graph with a fan-out."""

from dataclasses import dataclass, field
from pathlib import Path

import pydantic_ai as ai
from pydantic_ai.models.function import FunctionModel
from pydantic_graph import GraphBuilder, reduce_list_append

import resumable

from .stored import crash, fire


@dataclass
class Order:
    customer: str
    done: list = field(default_factory=list)


@resumable.effect
def send(what):
    return fire(what)


def model(messages, info):
    """Calls the tools that the last prompt names, and then repeats their results."""
    parts = [part for message in messages for part in message.parts]
    asked = max(at for at, part in enumerate(parts) if part.part_kind == "user-prompt")
    seen = [part.content for part in parts[asked:] if part.part_kind == "tool-return"]
    if left := parts[asked].content.split()[len(seen) :]:
        fire(f"plan {left[0]}")
        return ai.ModelResponse([ai.ToolCallPart(left[0], {}, left[0])])
    return ai.ModelResponse([ai.TextPart(" ".join([fire("report"), *seen]))])


agent = ai.Agent(
    FunctionModel(model),
    name="clerk",
    instructions="Help.",
    output_type=[str, ai.DeferredToolRequests],
)


@agent.tool
def pay(ctx: ai.RunContext[Order]):
    ctx.deps.done.append("pay")
    return fire("pay")


@agent.tool_plain
def mail():
    sent = send("receipt")
    crash()
    return sent + fire("mailed")


@agent.tool_plain(requires_approval=True)
def refund():
    return fire("refund")


def chat(id):
    with resumable.run(id):
        first = agent.run_sync("pay", deps=(deps := Order("c-1")))
        second = agent.run_sync("pay", deps=deps, message_history=first.all_messages())
    return first.output, second.output, len(second.all_messages()), deps


def ask(id):
    with resumable.run(id):
        paused = agent.run_sync("pay refund", deps=Order("c-1"))
    Path(f"{id}.json").write_bytes(paused.all_messages_json() + b"\n")


def answer(id):
    history = ai.ModelMessagesTypeAdapter.validate_json(Path(f"{id}.json").read_bytes())
    approval = ai.DeferredToolResults(approvals={"refund": True})
    deps = Order("c-1", ["pay"])
    return agent.run_sync(message_history=history, deferred_tool_results=approval, deps=deps).output


builder = GraphBuilder(name="shop", state_type=Order, input_type=list, output_type=tuple)
packed = builder.join(reduce_list_append, initial_factory=list)


@builder.step
async def pack(ctx):
    ctx.state.done.append(fire("pack"))
    return ctx.inputs.upper()


@builder.step
async def bill(ctx):
    billed = await agent.run("pay mail", deps=(deps := Order(ctx.state.customer)))
    return sorted(ctx.inputs), ctx.state.done, billed.output, deps


builder.add_mapping_edge(builder.start_node, pack)
for source, target in (pack, packed), (packed, bill), (bill, builder.end_node):
    builder.add_edge(source, target)


def order(id):
    with resumable.run(id):
        return builder.build().run_sync(state=Order("c-1"), inputs=["ink", "pen"])


SCENARIOS = {"finished": (chat, chat), "paused": (ask, answer), "killed": (order, order)}
