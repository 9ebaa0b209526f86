"""Workflows that release 0.1.0 left half done carry on, and nothing fires again."""

import json
from pathlib import Path

from integrations.llamaindex_tests.apps import (
    Job,
    act,
    acts,
    killed,
    model,
    play,
    point,
    reply,
    within,
)
from llama_index.core.agent.workflow import FunctionAgent
from workflows import Context, Workflow, step
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

import resumable
from integrations import stored


@resumable.effect
def send(what):
    return act(what)


class Approval(Workflow):
    @step
    async def draft(self, ctx: Context, ev: StartEvent) -> Job:
        await ctx.store.set("order", ev.order)
        return Job(text=act("draft"))

    @step
    async def ask(self, ctx: Context, ev: Job) -> StopEvent:
        send("quote")
        answer = await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(prefix="Pay?"))
        return StopEvent([ev.text, act(answer.response), await ctx.store.get("order")])


def pay(amount: int):
    """Pay."""
    return act(f"pay-{amount}")


def mail(to: str):
    """Mail."""
    sent = send(to)
    point("mail")
    return f"{sent} {act('mailed')}"


def chat():
    llm = model([("pay", {"amount": 5})], [("mail", {"to": "receipt"})])
    return play(FunctionAgent(tools=[pay, mail], llm=llm, streaming=False), run="b", user_msg="Go")


def write():
    async def pause():
        handler = Approval().run(order=7)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                break
        Path("context.json").write_text(json.dumps(handler.ctx.to_dict()) + "\n")
        await handler.cancel_run()

    killed("mail", chat)
    within("a", pause)


def test_a_stored_context_and_a_killed_agent_carry_on():
    async def resume():
        saved, workflow = json.loads(Path("context.json").read_text()), Approval()
        reply(handler := workflow.run(ctx=Context.from_dict(workflow, saved)), "yes")
        return await handler

    stored.restore("llamaindex")
    assert within(None, resume) == play(Approval(), order=7) == ["draft", "yes", 7]
    assert str(chat()) == "pay-5 receipt mailed"
    assert (acts(), resumable.pending()) == (["yes", "mailed"], [])
