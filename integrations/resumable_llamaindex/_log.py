"""An invocation's log. It holds each item of a long list once, however many ticks repeat it.

The conversation that an invocation begins with is kept beside the log. When the invocation has
finished, that copy goes: a retry brings the same messages, and other runs' records are not needed.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from resumable import Corrupt, Invalid
from resumable import _integration as kit

from . import _memory, _sessions
from ._agents import is_a
from ._values import Packed, checksum

_ENTRY, _EARLIER, _SHORT = "tick", "earlier messages", "short"
_FEWEST_BYTES = 8192  # a shorter conversation stays in the log


@dataclasses.dataclass
class Omitted:
    """Stands for an earlier message that the journal has dropped and the retry did not bring."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise omitted_error()

    def __getitem__(self, key: Any) -> Any:
        raise omitted_error()

    def __str__(self) -> str:
        raise omitted_error()


def omitted_error() -> Invalid:
    return Invalid(
        "This call finished before, and its record leaves out the conversation that it began "
        "with. Give it the same memory, Context or chat_history as then, or use a new run id."
    )


def is_conversation(value: Any) -> bool:
    return type(value) is list and all(
        _is_message(one) or (type(one) is dict and "role" in one) for one in value
    )


def _is_message(value: Any) -> bool:
    return is_a(value, "base.llms.types", "ChatMessage")


def _name_of(messages: list[Any]) -> str:
    """It covers what a retry is compared by."""
    return _memory.digest_of(messages) if all(map(_is_message, messages)) else checksum(messages)


def _find(name: str, count: int, conversations: Iterable[list[Any]]) -> list[Any] | None:
    starts = (one[:count] for one in conversations if len(one) >= count)
    return next((one for one in starts if _name_of(one) == name), None)


class Log:
    """`session` may also be a `kit.Recorded`, for `entries` alone."""

    is_partial = False  # some earlier messages read as `Omitted`

    def __init__(self, session: Any) -> None:
        self._session = session
        self._repeats = kit.Repeats()
        self._earlier: list[list[Any]] = []  # of each conversation: its name, length and text

    async def read(self, conversations: Sequence[list[Any]] = ()) -> list[dict[str, Any]]:
        """All entries, checked for a gap. `conversations` are those that the caller brought."""
        if self._session.is_new:
            return []
        entries = await self.entries(conversations)
        if await self._session.recorded(_ENTRY, str(len(entries) + 1)) is not None:
            raise self.lost(len(entries))
        return entries

    async def entries(self, conversations: Sequence[list[Any]] = ()) -> list[dict[str, Any]]:
        self._earlier = await self._session.recorded(_EARLIER, "", [])
        for name, count, text in self._earlier:
            if text is None:
                found = await self._find_dropped(name, count, conversations)
                if found is None or not kit.is_storable(found):
                    self.is_partial, found = True, [Omitted()] * count
                text = kit.encode(found)
            self._repeats.add(name, text)
        stored = await _sessions.series(self._session, _ENTRY)
        return [self._repeats.expand(one[_SHORT]) if _SHORT in one else one for one in stored]

    async def _find_dropped(
        self, name: str, count: int, brought: Sequence[list[Any]]
    ) -> list[Any] | None:
        """A later turn may have rewritten the memory. It then kept the copy that it began with."""
        if (found := _find(name, count, brought)) is not None or not brought:
            return found
        for later in await self._session.later_sessions():
            kept = [
                kit.decode(text) for _, _, text in await later.recorded(_EARLIER, "", []) if text
            ]
            if (found := _find(name, count, kept)) is not None:
                return found
        return None

    def warn_if_omitted(self, packed: list[Packed]) -> None:
        """The caller may save these values without looking at each message."""
        if f"{__name__}:{Omitted.__name__}" in str(packed):
            kit.warn(
                f"A call in run {self._session.run!r} is replayed without the conversation that it "
                "began with, so its result or ctx.store has placeholders for those messages. Do "
                "not save them. Give it the same memory as then, or use a new run id.",
                error=Invalid,
            )

    def lost(self, position: int) -> Corrupt:
        return Corrupt(
            f"The workflow in run {self._session.run!r} has lost tick {position} of its record. "
            "Restore the journal from a backup.",
            id=self._session.id,
        )

    async def begin_with(self, conversations: Iterable[list[Any]]) -> None:
        """Before the first entry. An attempt that was cut short may have done this already."""
        if self._earlier:
            return
        found = {}
        for messages in conversations:
            if kit.is_storable(messages) and len(text := kit.encode(messages)) >= _FEWEST_BYTES:
                found[_name_of(messages)] = len(messages), text
        self._earlier = [[name, *rest] for name, rest in found.items()]
        if self._earlier:
            await self._session.put_metadata(_EARLIER, "", self._earlier)
        for name, _, text in self._earlier:
            self._repeats.add(name, text)

    async def write(self, position: int, entry: dict[str, Any]) -> None:
        try:
            short = self._repeats.shorten(entry)
            stored = entry if short is None else {_SHORT: short}
            await self._session.put_outcome(_ENTRY, str(position), stored)
        except BaseException:
            self._repeats = kit.Repeats()  # no later entry may build on this one
            raise

    @property
    def has_earlier_messages(self) -> bool:
        return any(text for _, _, text in self._earlier)

    async def drop_earlier_messages(self, conversations: list[list[Any]]) -> None:
        """After the last entry. Those that the invocation has rewritten stay."""
        self._earlier = [
            [name, count, text if _find(name, count, conversations) is None else None]
            for name, count, text in self._earlier
        ]
        await kit.replace_metadata(self._session, _EARLIER, "", self._earlier)
