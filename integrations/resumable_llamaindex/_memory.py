"""A chat memory, which may live in this process or in a database of its own."""

import re
from typing import Any

from resumable import _integration as kit

from ._agents import is_a
from ._values import Codec, Packed, checksum

RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_DEFAULT_KEY = "chat_history"


def is_memory(value: Any) -> bool:
    return is_a(value, "memory.types", "BaseMemory")


def primary(memory: Any) -> Any:
    """The memory that holds the messages of one that is made of several."""
    return getattr(memory, "primary_memory", memory)


def database_of(memory: Any) -> str | None:
    """Where the messages are kept, with no credential. None if that is this process."""
    memory = primary(memory)
    store: Any = getattr(memory, "sql_store", None) or getattr(memory, "chat_store", None)
    if is_a(store, "storage.chat_store.simple_chat_store", "SimpleChatStore"):
        return None
    if not is_a(store, "storage.chat_store.sql", "SQLAlchemyChatStore"):
        return type(store or memory).__name__
    from sqlalchemy import make_url

    url = store._async_engine.url if store._async_engine else make_url(store.async_database_uri)
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        return None
    return f"{url.host} {url.database} {store.db_schema} {store.table_name}"


def session_of(memory: Any) -> str | None:
    """Its name, unless that is the default, or random and gone with this process."""
    memory = primary(memory)
    name = str(getattr(memory, "session_id", None) or getattr(memory, "chat_store_key", ""))
    if database_of(memory) is None and (name == _DEFAULT_KEY or RANDOM_ID.fullmatch(name)):
        return None
    return name


async def messages_of(memory: Any) -> list[Any]:
    if is_a(memory, "memory.vector_memory", "VectorMemory"):  # which cannot list them
        return []
    return list(await memory.aget_all())


def digest_of(messages: list[Any]) -> str:
    return kit.digest(*map(_message_digest, messages))


def _message_digest(message: Any) -> str:
    blocks = [one.model_dump(mode="json", exclude={"tool_call_id"}) for one in message.blocks]
    return checksum(message.role.value, blocks)


def is_packed(packed: Packed) -> bool:
    return isinstance(packed, list) and packed[0] == "memory"


async def pack(codec: Codec, memory: Any) -> Packed:
    """A replay builds it from a shell, unless it is given, and adds the messages that it lacks."""
    store: Any = getattr(memory, "chat_store", None)
    is_simple = type(store).__name__ == "SimpleChatStore" and not codec.is_given(memory)

    def holding(chats: dict[str, Any]) -> Packed:
        emptied = store.model_copy(update={"store": chats})
        return codec.pack(memory.model_copy(update={"chat_store": emptied}))

    if is_simple and type(memory).__module__.startswith("llama_index."):
        shell = holding({k: one for k, one in store.store.items() if k != memory.chat_store_key})
    else:
        shell = codec.pack(memory)
    if is_simple and shell[0] == "lost":
        shell = holding({})  # with pydantic 2.14, LlamaIndex can serialize only an empty one
    return ["memory", shell, codec.pack(await messages_of(memory)), session_of(memory)]


def is_record_of(packed: Packed, live: Any) -> bool:
    """False if a step had put another chat's memory in its place. 0.1.0 recorded no name."""
    return is_memory(live) and packed[3:] in ([], [session_of(live)])


async def extend(memory: Any, recorded: list[Any]) -> bool:
    """Add the messages that it lacks. False if it holds others in their place."""
    held = await messages_of(memory)
    shared = min(len(held), len(recorded))
    if digest_of(held[:shared]) != digest_of(recorded[:shared]):
        return False
    if recorded[shared:]:
        await memory.aput_messages(recorded[shared:])
    return True
