"""Many users' memories can share one chat store."""

import pytest
from integrations.growth import copies
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import (
    ChatMemoryBuffer,
    Memory,
)
from llama_index.core.storage.chat_store import SimpleChatStore
from workflows import Context, Workflow, step
from workflows.events import StartEvent, StopEvent

import resumable

from .apps import Job, act, acts, killed, play, point, within

CHATS = SimpleChatStore()


@pytest.fixture(autouse=True)
def chats():
    CHATS.store = {user: [ChatMessage(f"<{user}>")] for user in ("ann", "bob")}


def memory_of(user, store=CHATS):
    return ChatMemoryBuffer.from_defaults(chat_store=store, chat_store_key=user)


def texts(store):
    return {user: [one.content for one in chat] for user, chat in store.store.items() if chat}


class Chat(Workflow):
    @step
    async def load(self, ctx: Context, ev: StartEvent) -> Job:
        memory = ev.get("memory") or memory_of("ann")
        await memory.aput(ChatMessage(act("hello")))
        await ctx.store.set("memory", memory)
        return Job()

    @step
    async def answer(self, ctx: Context, ev: Job) -> StopEvent:
        point("answer")
        return StopEvent(sorted((await ctx.store.get("memory")).chat_store.get_keys()))


def test_a_memory_that_is_passed_in_has_only_its_own_chat_recorded():
    killed("answer", lambda: play(Chat(), memory=memory_of("ann")))
    CHATS.add_message("bob", ChatMessage("later"))
    assert play(Chat(), memory=memory_of("ann")) == ["ann", "bob"]
    assert texts(CHATS) == {"ann": ["<ann>", "hello"], "bob": ["<bob>", "later"]}
    assert copies("<ann>") > 0 and copies("<bob>") == 0 and acts() == ["hello"]


def test_a_memory_that_a_step_built_comes_back_with_its_whole_store():
    killed("answer", play, Chat())
    assert play(Chat()) == ["ann", "bob"] and acts() == ["hello"]


class Switch(Workflow):
    @step
    async def switch(self, ctx: Context, ev: StartEvent) -> Job:
        memory = memory_of(ev.to) if ev.kind == "buffer" else Memory.from_defaults(ev.to)
        await memory.aput(ChatMessage(act("hello")))
        await ctx.store.set("memory", memory)
        return Job()

    @step
    async def answer(self, ctx: Context, ev: Job) -> StopEvent:
        point("answer")
        memory = await ctx.store.get("memory")
        return StopEvent([texts(memory.chat_store), memory.token_limit])


def switch(to, kind="buffer", token_limit=100):
    ctx, memory = Context(workflow := Switch()), memory_of("ann", store=SimpleChatStore())
    memory.token_limit = token_limit
    within(None, lambda: ctx.store.set("memory", memory))
    return play(workflow, ctx=ctx, to=to, kind=kind)


def test_a_replay_never_puts_one_chat_in_the_memory_that_it_replaced():
    killed("answer", switch, "bob")
    assert switch("bob")[0] == {"ann": ["<ann>"], "bob": ["<bob>", "hello"]}
    assert acts() == ["hello"]


def test_nor_if_the_new_memory_could_not_be_stored():
    killed("answer", switch, "bob", "Memory")
    with pytest.raises(resumable.Invalid, match="the Memory that it made"):
        switch("bob", "Memory")
    assert acts() == ["hello"]


def test_a_replay_brings_the_live_memory_of_the_same_chat_up_to_date():
    killed("answer", switch, "ann")
    assert switch("ann", token_limit=50) == [{"ann": ["<ann>", "hello"]}, 50]
    assert acts() == ["hello"]
