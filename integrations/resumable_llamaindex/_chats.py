"""A `SimpleChatStore` can hold many users' chats. A run's record holds only its memory's own."""

from typing import Any

from resumable import Invalid

from ._agents import is_a

# An empty chat that stands for the others. It is a key, so that it outlasts any serializer.
_LEFT_OUT = "resumable: other chats left out"


def has_simple_store(memory: Any) -> bool:
    store = getattr(memory, "chat_store", None)
    is_simple = is_a(store, "storage.chat_store.simple_chat_store", "SimpleChatStore")
    return is_simple and hasattr(memory, "chat_store_key")


def without_other_chats(value: Any) -> Any:
    """A copy of a memory, and of the memories that it is made of. Any other value as it is."""
    if type(value) is list:
        return [without_other_chats(one) for one in value]
    if not is_a(value, "memory.types", "BaseMemory"):
        return value
    memory = value.model_copy(update={k: without_other_chats(v) for k, v in vars(value).items()})
    return _cut(memory, keeps_own=True) if has_simple_store(memory) else memory


def without_chats(memory: Any) -> Any:
    return _cut(memory, keeps_own=False)


def _cut(memory: Any, *, keeps_own: bool) -> Any:
    chats, own = memory.chat_store.store, memory.chat_store_key
    kept = {own: chats[own]} if keeps_own and own in chats else {}
    if len(chats) > (own in chats):
        kept[_LEFT_OUT] = []
    store = memory.chat_store.model_copy(update={"store": kept})
    return memory.model_copy(update={"chat_store": store})


def persist(wrapped: Any, store: Any, args: Any, kwargs: Any) -> Any:
    """Saving such a copy over the store's file would erase everyone else's chat."""
    if _LEFT_OUT in store.store:
        raise Invalid(
            "This chat store was restored from a run's record, without its other chats, so it was "
            "not saved. Save your own store, and pass the memory to run() so that it stays in it."
        )
    return wrapped(*args, **kwargs)
