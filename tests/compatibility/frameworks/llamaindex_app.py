"""An agent with a long memory on a shared chat store, and a workflow that asks a person.

Their logs refer to lists that they already hold. A finished turn drops its earlier messages.
"""

import json
from pathlib import Path

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.storage.chat_store import SimpleChatStore
from workflows import Context, Workflow, step
from workflows.events import Event, HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

import resumable

from .stored import crash, fire, long


@resumable.effect
def send(what):
    return fire(what)


def pay():
    """Pay."""
    return fire("pay")


def mail():
    """Mail."""
    sent = send("receipt")
    crash()
    return sent + fire("mailed")


def model(messages, **_):
    """Calls the tools that the last prompt names, and then repeats their results."""
    asked = max(at for at, message in enumerate(messages) if message.role == "user")
    seen = [message.content for message in messages[asked:] if message.role == "tool"]
    if left := messages[asked].content.split()[len(seen) :]:
        fire(f"plan {left[0]}")
        call = ToolCallBlock(tool_call_id=left[0], tool_name=left[0], tool_kwargs={})
        return ChatMessage(role="assistant", blocks=[call])
    return ChatMessage(role="assistant", content=" ".join([fire("report"), str(asked), *seen]))


def memory_with(messages):
    chats = SimpleChatStore(store={"ann": messages, "bob": [ChatMessage("Hello")]})
    return ChatMemoryBuffer(chat_store=chats, chat_store_key="ann", token_limit=10**6)


async def turn(id, prompt):
    """Gives the reply and everybody's chat."""
    earlier = [ChatMessage(long(n, 1000), role=("user", "assistant")[n % 2]) for n in range(8)]
    memory = memory_with(earlier)
    llm = MockFunctionCallingLLM(response_generator=model, is_chat_model=True)
    agent = FunctionAgent(tools=[pay, mail], llm=llm, system_prompt="Help.", streaming=False)
    async with resumable.run(id):
        reply = await agent.run(prompt, memory=memory)
    chats = memory.chat_store.store
    return str(reply), {user: [one.content for one in chat] for user, chat in chats.items()}


async def chat(id):
    return await turn(id, "pay")


async def order(id):
    return await turn(id, "mail")


class Drafted(Event):
    pages: list[str]


class Approval(Workflow):
    @step
    async def draft(self, ctx: Context, ev: StartEvent) -> Drafted:
        pages = [long(n, 550) for n in range(8)]
        await ctx.store.set("order", {"id": ev.order, "pages": pages})
        await ctx.store.set("memory", memory_with([ChatMessage("Order it")]))
        return Drafted(pages=[*pages, fire("draft")])

    @step
    async def ask(self, ctx: Context, ev: Drafted) -> StopEvent:
        send("quote")
        answer = await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(prefix="Pay?"))
        said = [one.content for one in (await ctx.store.get("memory")).get_all()]
        return StopEvent([ev.pages, said, fire(answer.response), await ctx.store.get("order")])


async def ask(id):
    async with resumable.run(id):
        handler = Approval().run(order=7)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                break
        Path(f"{id}.json").write_text(json.dumps(handler.ctx.to_dict()) + "\n")
        await handler.cancel_run()


async def answer(id):
    saved, workflow = json.loads(Path(f"{id}.json").read_text()), Approval()
    handler = workflow.run(ctx=Context.from_dict(workflow, saved))
    handler.ctx.send_event(HumanResponseEvent(response="yes"))
    return await handler


SCENARIOS = {"finished": (chat, chat), "paused": (ask, answer), "killed": (order, order)}
