"""A graph killed half way and an agent waiting for approval. It prints what it fires and returns.

`python stored_app.py write`, then `resumable export`, made format-1.jsonl. The first also wrote
format-1-history.json. Neither is ever made again: every later release must carry on from them.
"""

import os
import signal
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pydantic_ai as ai
from pydantic_ai.models.function import FunctionModel
from pydantic_graph import GraphBuilder, reduce_list_append

import resumable

resumable.patch("pydantic")
HISTORY = Path(__file__).with_name("format-1-history.json")
WRITING = sys.argv[1] == "write"


@dataclass
class Order:
    customer: str
    done: list = field(default_factory=list)


@resumable.effect
def charge(customer):
    print("fired charge")


g = GraphBuilder(name="shop", state_type=Order, input_type=list, output_type=list)
packed = g.join(reduce_list_append, initial_factory=list)


@g.step
async def pack(ctx):
    print("fired pack")
    ctx.state.done.append(ctx.inputs)
    return ctx.inputs.upper()


@g.step
async def ship(ctx):
    charge(ctx.state.customer)
    if WRITING:
        os.kill(os.getpid(), signal.SIGKILL)
    print("fired ship")
    return sorted(ctx.inputs + ctx.state.done)


g.add_mapping_edge(g.start_node, pack)
for source, target in (pack, packed), (packed, ship), (ship, g.end_node):
    g.add_edge(source, target)


def model(messages, info):
    turn = sum(message.kind == "response" for message in messages)
    print("fired model", turn)
    if turn > 2:
        return ai.ModelResponse([ai.TextPart("refunded")])
    return ai.ModelResponse([ai.ToolCallPart("refund" if turn == 2 else "look", {}, f"c{turn}")])


agent = ai.Agent(FunctionModel(model), name="clerk", output_type=[str, ai.DeferredToolRequests])


@agent.tool
def look(ctx: ai.RunContext[Order]):
    print("fired look")
    ctx.deps.done.append("look")


@agent.tool_plain(requires_approval=True)
def refund():
    print("fired refund")


if not WRITING:
    history = ai.ModelMessagesTypeAdapter.validate_json(HISTORY.read_bytes())
    approval = ai.DeferredToolResults(approvals={"c2": True})
    print(agent.run_sync(message_history=history, deferred_tool_results=approval).output)
    print("pending", len(resumable.pending()))
with resumable.run("ticket"):
    earlier = [ai.ModelRequest([ai.UserPromptPart("Hi")]), ai.ModelResponse([ai.TextPart("Hello")])]
    paused = agent.run_sync("Refund it", message_history=earlier, deps=(order := Order("c-1")))
    print(order.done, [call.tool_name for call in paused.output.approvals])
if WRITING:
    HISTORY.write_bytes(paused.all_messages_json())
with resumable.run("order"):
    print(g.build().run_sync(state=Order("c-1"), inputs=["ink", "pen"]))
