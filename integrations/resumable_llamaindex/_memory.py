"""An agent's memory, which may live in this process or in a database of its own."""

import sys
from typing import Any

from ._values import Codec, Lost, Packed


def is_memory(value: Any) -> bool:
    module = sys.modules.get("llama_index.core.memory.types")
    return module is not None and module.BaseMemory in type(value).__mro__


def is_packed(packed: Packed) -> bool:
    return isinstance(packed, list) and packed[0] == "memory"


async def pack(codec: Codec, memory: Any) -> Packed:
    shell = codec.pack(memory)
    store: Any = getattr(memory, "chat_store", None)
    if shell[0] == "lost" and type(store).__name__ == "SimpleChatStore":
        # With pydantic 2.14, LlamaIndex can serialize one only while it is empty.
        emptied = store.model_copy(update={"store": {}})
        shell = codec.pack(memory.model_copy(update={"chat_store": emptied}))
    return ["memory", shell, codec.pack(await memory.aget_all())]


async def restore(codec: Codec, packed: Packed, live: Any) -> Any:
    """Add the messages that it lacks. A database that has moved on is left alone."""
    memory = live if is_memory(live) else codec.unpack(packed[1])
    if not isinstance(memory, Lost):
        recorded, held = codec.unpack(packed[2]), await memory.aget_all()
        if len(held) < len(recorded):
            if all(str(one) == str(other) for one, other in zip(held, recorded, strict=False)):
                await memory.aput_messages(recorded[len(held) :])
            else:
                await memory.aset(recorded)
    return memory
