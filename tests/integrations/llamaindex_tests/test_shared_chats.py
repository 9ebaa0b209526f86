"""Many users' memories can share one chat store. A run records and restores only its own chat."""

import base64
import json
from pathlib import Path
from typing import Any

import pytest
from integrations.growth import copies
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import (
    ChatMemoryBuffer,
    ChatSummaryMemoryBuffer,
    Memory,
    SimpleComposableMemory,
)
from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel, Field
from resumable_llamaindex._values import Codec
from workflows import Context, Workflow, step
from workflows.context.serializers import JsonSerializer, PickleSerializer
from workflows.events import StartEvent, StopEvent

import resumable

from .apps import Job, act, acts, killed, play, point, within

CHATS = SimpleChatStore()


class OwnBuffer(ChatMemoryBuffer):
    pass


class OwnStore(SimpleChatStore):
    pass


class Recalled(BaseModel):
    memory: Any = Field(repr=False)  # or the tool's text would show the whole store


@pytest.fixture(autouse=True)
def chats():
    CHATS.store = {user: [ChatMessage(f"<{user}>")] for user in ("ann", "bob")}


def memory_of(user, kind=ChatMemoryBuffer, store=CHATS):
    return kind.from_defaults(chat_store=store, chat_store_key=user)


def texts(store):
    return {user: [one.content for one in chat] for user, chat in store.store.items() if chat}


KINDS = {
    "buffer": lambda: memory_of("ann"),
    "summary": lambda: memory_of("ann", ChatSummaryMemoryBuffer),
    "subclass": lambda: memory_of("ann", OwnBuffer),
    "store subclass": lambda: memory_of("ann", store=OwnStore(store=CHATS.store)),
    "composed": lambda: SimpleComposableMemory.from_defaults(memory_of("ann"), [memory_of("ann")]),
}


class Chat(Workflow):
    @step
    async def load(self, ctx: Context, ev: StartEvent) -> Job:
        act("load")
        memory = KINDS[ev.kind]()
        await memory.aput(ChatMessage("hello"))
        await ctx.store.set("memory", memory)
        await ctx.store.set("nested", {"memories": [memory]})
        await FunctionTool.from_defaults(lambda: Recalled(memory=memory), name="recall").acall()
        ctx.write_event_to_stream(Job(memory=memory))
        return Job(memory=memory)

    @step
    async def answer(self, ctx: Context, ev: Job) -> StopEvent:
        point("answer")
        nested = await ctx.store.get("nested")
        return StopEvent([ev.memory, await ctx.store.get("memory"), *nested["memories"]])


@pytest.mark.parametrize("kind", KINDS)
def test_no_other_chat_is_recorded_and_the_live_store_is_untouched(kind):
    play(Chat(), kind=kind)
    assert copies("<ann>") > 0 and copies("<bob>") == 0
    assert texts(CHATS)["bob"] == ["<bob>"] and CHATS.get_keys() == ["ann", "bob"]


@pytest.mark.parametrize("kind", ["buffer", "summary", "subclass", "store subclass"])
def test_a_restart_gets_its_own_chat_and_no_other(kind):
    killed("answer", play, Chat(), kind=kind)
    CHATS.add_message("bob", ChatMessage("later"))
    memories = play(Chat(), kind=kind)
    assert [texts(one.chat_store) for one in memories] == [{"ann": ["<ann>", "hello"]}] * 3
    assert texts(CHATS)["bob"] == ["<bob>", "later"] and acts() == ["load"]


def test_a_pickled_memory_holds_no_other_chat():
    memory, unusual = memory_of("ann"), ChatMessage("<ann>", additional_kwargs={"a": {1}})
    memory.chat_store = OwnStore(store={**CHATS.store, "ann": [unusual]})
    pickled = base64.b64decode(Codec(PickleSerializer(), {}).pack(memory)[1], validate=True)
    assert b"<ann>" in pickled and b"<bob>" not in pickled


def test_an_older_record_of_the_whole_store_gives_back_only_its_own_chat():
    serializer = JsonSerializer()
    recorded = ["serialized", serializer.serialize(memory_of("ann")), "ChatMemoryBuffer"]
    assert "<bob>" in recorded[1]
    assert texts(Codec(serializer, {}).unpack(recorded).chat_store) == {"ann": ["<ann>"]}


def test_a_restored_chat_is_never_saved_over_the_whole_store():
    killed("answer", play, Chat(), kind="buffer")
    CHATS.persist("chats.json")
    for memory in play(Chat(), kind="buffer"):
        with pytest.raises(resumable.Invalid, match="other chats"):
            memory.chat_store.persist("chats.json")
    assert list(json.loads(Path("chats.json").read_text())["store"]) == ["ann", "bob"]


def test_a_restored_store_that_had_one_chat_can_be_saved():
    CHATS.delete_messages("bob")
    killed("answer", play, Chat(), kind="buffer")
    for memory in play(Chat(), kind="buffer"):
        memory.chat_store.persist("chats.json")
        assert texts(SimpleChatStore.from_persist_path("chats.json")) == {"ann": ["<ann>", "hello"]}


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
    assert switch("bob")[0] == {"bob": ["<bob>", "hello"]} and acts() == ["hello"]


def test_nor_if_the_new_memory_could_not_be_stored():
    killed("answer", switch, "bob", "Memory")
    with pytest.raises(resumable.Invalid, match="the Memory that it made"):
        switch("bob", "Memory")
    assert acts() == ["hello"]


def test_a_replay_brings_the_live_memory_of_the_same_chat_up_to_date():
    killed("answer", switch, "ann")
    assert switch("ann", token_limit=50) == [{"ann": ["<ann>", "hello"]}, 50]
    assert acts() == ["hello"]
