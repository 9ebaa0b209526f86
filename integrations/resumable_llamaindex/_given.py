"""The memories and indexes that an invocation was given, which can outlive a kill.

Each state that the invocation takes one to is recorded before the write. A retry that finds one
of those states is looking at its own writes.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from resumable import Mismatch
from resumable import _integration as kit

from . import _memory, _sessions
from ._inputs import Inputs, documents_of
from ._log import Log, Omitted
from ._values import Codec
from ._work import current

_STATE, _FOLLOWS = "state", "llamaindex.follows"
_KEPT_STATES = 16  # in the note that maps an invocation's first state to its later ones


def _sum(hashes: Any) -> int:
    """A digest of a set that can be added to."""
    return sum(int(kit.checksum(one.encode()), 16) for one in hashes)


def _has_gaps(messages: list[Any]) -> bool:
    return any(isinstance(one, Omitted) for one in messages)


class Stores:
    def __init__(self, inputs: Inputs, *, is_history_given: bool) -> None:
        # A Context holds a copy of its memory, which only a database of its own outlives.
        self._memories = {
            label: memory
            for label, memory in inputs.memories.items()
            if not label.startswith("ctx.store.") or _memory.database_of(memory)
        }
        self._inputs = inputs
        self._replaced = "memory.history" if is_history_given else None  # by `chat_history=`
        self._documents: dict[str, set[str]] = {}
        self._sums: dict[str, int] = {}
        self._states: dict[str, list[str]] = {}  # since the start
        self._recorded: dict[str, str] = {}
        self.found: dict[str, str] = {}  # as this call of `run()` found them

    async def read(self) -> dict[str, str]:
        """Their part of the invocation's data."""
        for label, memory in self._inputs.memories.items():
            self.found[label] = _memory.digest_of(await _memory.messages_of(memory))
        for label, docstore in self._inputs.docstores.items():
            self._documents[label] = documents_of(docstore)
            self._sums[label] = _sum(self._documents[label])
            self.found[label] = f"{self._sums[label]:x}"
        return {label: state for label, state in self.found.items() if label != self._replaced}

    async def conversations(self) -> list[list[Any]]:
        memories = self._inputs.memories.items()
        return [await _memory.messages_of(one) for k, one in memories if k != self._replaced]

    async def is_own_write(self, earlier: Any, run: str | None, label: str) -> bool:
        """Whether `earlier` left a store as it is, or the turns that followed it in its run did."""
        if (found := self.found.get(label)) is None:
            return False
        states = [one for name, one in await _sessions.series(earlier, _STATE) if name == label]
        if found in states:
            return True
        if not states and label in self._memories and not _memory.session_of(self._memories[label]):
            return False  # nothing shows that it had this memory, and not one that began alike
        state, passed = states[-1] if states else earlier.data.get(label, ""), set()
        while state not in passed:
            passed.add(state)
            if found in (states := await kit.note(_FOLLOWS, f"{run} {state}") or [state]):
                return True
            state = states[-1]
        return False

    async def attach(self, session: kit.Session, codec: Codec, first: dict[str, str]) -> None:
        """`first` is how the invocation found them when it began."""
        self._session, self._codec, self._first = session, codec, first
        past = await _sessions.series(session, _STATE) if self.found and not session.is_new else []
        self._numbers = itertools.count(len(past))
        self._states = {label: [first.get(label, state)] for label, state in self.found.items()}
        for label, state in past:
            self._states.setdefault(label, []).append(state)

    async def _reach(self, label: str, state: str) -> None:
        states = self._states[label]
        if state != states[-1]:
            states.append(state)
            await self._session.put_metadata(_STATE, str(next(self._numbers)), [label, state])
            await kit.put_note(_FOLLOWS, f"{self._session.run} {states[0]}", states[-_KEPT_STATES:])

    async def before_messages(self, memory: Any, messages: list[Any], *, adds: bool) -> None:
        for label, own in self._memories.items():
            if _memory.primary(own) is memory:
                read = memory.get_all if kit.is_blocking() else memory.aget_all
                held = await kit.call(read) if adds else []
                await self._reach(label, _memory.digest_of([*held, *messages]))

    async def before_documents(self, docstore: Any, hashes: list[str]) -> None:
        for label, own in self._inputs.docstores.items():
            if own is docstore:
                new = {*hashes} - self._documents[label]
                self._documents[label] |= new
                self._sums[label] += _sum(new)
                await self._reach(label, f"{self._sums[label]:x}")

    async def changes(self, in_store: list[Any], *, is_last: bool) -> dict[str, Any]:
        """What to record of the memories that `ctx.store` does not hold."""
        changed = {}
        for label, memory in self._memories.items():
            messages = await _memory.messages_of(memory)
            await self._reach(label, state := _memory.digest_of(messages))
            is_changed = state != self._recorded.get(label, self.found[label])
            if is_changed and not any(memory is one for one in in_store):
                changed[label], self._recorded[label] = self._codec.pack(messages), state
        for label, docstore in self._inputs.docstores.items() if is_last else ():
            await self._reach(label, f"{_sum(documents_of(docstore)):x}")
        return {"memories": changed} if changed else {}

    async def extend_as_failed(self, earlier: Any, codec: Codec) -> None:
        """Add what an invocation had added when it failed, where only its failure is replayed."""
        recorded = {}
        for entry in await Log(earlier).entries() if self._memories else ():
            for packed in filter(_memory.is_packed, entry.get("store", {}).values()):
                if packed[1][0] == "given":
                    recorded[f"{packed[1][1]}.history"] = packed[2]
            recorded |= entry.get("memories", {})
        for label in recorded.keys() & self._memories.keys():
            if not _has_gaps(messages := codec.unpack(recorded[label])):
                await _memory.extend(self._memories[label], messages)

    async def restore_all(self, entries: list[Any]) -> None:
        recorded = {k: v for entry in entries for k, v in entry.get("memories", {}).items()}
        for label in recorded.keys() & self._memories.keys():
            await self.restore(self._memories[label], self._codec.unpack(recorded[label]))

    async def restore(self, memory: Any, recorded: list[Any]) -> None:
        """Bring a memory up to its record. Messages that are not the invocation's own stay."""
        if _has_gaps(recorded):  # a later turn has rewritten it, or it is another memory
            if self._session.is_reworded:
                kit.warn(
                    f"The memory given in run {self._session.run!r} does not begin with the "
                    "messages that this call first had, so the replay adds nothing to it."
                )
            return
        if await _memory.extend(memory, recorded):
            return
        label = next((k for k, one in self._memories.items() if one is memory), None)
        is_local = _memory.database_of(memory) is None
        is_untouched = label is not None and self.found[label] == self._first.get(label)
        is_asked_for = label is not None and label == self._replaced
        # The invocation itself rewrote these very messages, as a summarizing memory does.
        if (is_local and label is None) or (is_untouched and (is_local or is_asked_for)):
            await memory.aset(recorded)
        elif is_untouched or (self._session.is_unchecked and not is_asked_for):
            raise Mismatch(
                f"The memory given in run {self._session.run!r} holds other messages than the "
                "record of this call, and is never overwritten. Give this work its own run id.",
                id=self._session.id,
            )


async def _write(tell: Callable[[Stores], Any], wrapped: Any, args: Any, kwargs: Any) -> Any:
    """A write in a nested workflow is also one of each workflow around it."""
    attempt = current()
    for run in attempt.run.enclosing() if attempt else ():
        await tell(run.stores)
    return await kit.call(wrapped, *args, **kwargs)


def _write_messages(wrapped: Any, memory: Any, args: Any, kwargs: Any, *, adds: bool) -> Any:
    given: Any = next(iter((*args, *kwargs.values())), [])
    messages = list(given) if isinstance(given, list | tuple) else [given]
    return _write(
        lambda one: one.before_messages(memory, messages, adds=adds), wrapped, args, kwargs
    )


put_messages = partial(_write_messages, adds=True)
set_messages = partial(_write_messages, adds=False)


def add_documents(wrapped: Any, docstore: Any, args: Any, kwargs: Any) -> Any:
    nodes = args[0] if args else kwargs["docs"]

    def tell(stores: Stores) -> Any:
        return stores.before_documents(docstore, [node.hash for node in nodes])

    return _write(tell, wrapped, args, kwargs)


def set_document_hash(wrapped: Any, docstore: Any, args: Any, kwargs: Any) -> Any:
    hashes = [args[1] if args[1:] else kwargs["doc_hash"]]
    return _write(lambda one: one.before_documents(docstore, hashes), wrapped, args, kwargs)
