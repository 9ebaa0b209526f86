"""Slots: the addresses of the calls made directly in one run or body.

An unkeyed call's slot is a digest of its *signature* (kind, name and argument fingerprints) and of
how many calls with that signature came before it. A keyed call's slot is its id.
"""

import sys
from collections.abc import Collection
from typing import NamedTuple

from ..._entries import (
    DONE,
    LINKED,
    UNDONE,
    CallRecord,
    Choice,
    Link,
    Question,
    Record,
    Session,
    Timer,
    Wait,
)
from ..._format import identity

_ROOM_FOR_RESULTS, _RECORD_SIZE = 16 * 1024 * 1024, 1500  # bytes of memory


class Expected(NamedTuple):
    """A recorded unkeyed call that replay has not reached."""

    position: int
    kind: str
    name: str
    lane: str
    module: str | None
    is_local: bool


class Unreached(NamedTuple):
    """A recorded wait, or an unfinished call that may hold one, that this execution has left."""

    id: str
    is_question: bool
    lane: str


class Slots:
    """Which slots earlier executions recorded, and which this one has taken."""

    def __init__(self) -> None:
        self.recorded: dict[str, str] = {}  # slot -> entry id
        self.expected: dict[str, Expected] = {}
        self.unreached: dict[str, Unreached] = {}
        self.waits: dict[str, tuple[str, str]] = {}  # slot -> id and lane
        self.has_concurrent_waits = False
        self.first_timers: dict[str, int] = {}  # slot -> position, of each that began its task
        self.outrun_by: dict[str, str] = {}  # slot -> that of the last wait to end while it ran
        self.unmarked: set[str] = set()  # slots of calls that neither acted nor gave a value
        self.by_key: dict[str, list[tuple[str, str]]] = {}  # key -> (name, slot)
        self.sessions: list[Record] = []
        self.results: dict[str, Record] = {}  # by id: some finished calls, so replay need not read
        self.taken: set[str] = set()
        self._next: dict[str, int] = {}  # signature -> the lowest occurrence that may be free
        self._outrun_order: dict[str, int] = {}
        self._room = _ROOM_FOR_RESULTS

    def add_recorded(self, record: Record, *, is_expected: bool) -> None:
        slot, name = record.slot, sys.intern(record.name)
        self.recorded[slot] = record.target if isinstance(record, Link) else record.id
        if record.kind == Session.kind:
            self.sessions.append(record)
        elif isinstance(record, Wait):
            if not record.addressed:
                self.unreached[slot] = Unreached(record.id, type(record) is Question, record.lane)
                self._add_wait(record)
            # The loser of a race may be cancelled before it gets to its call.
            may_be_skipped = record.may_reopen or (record.lane and type(record) is not Question)
            is_expected = is_expected and not may_be_skipped
        elif record.state not in (DONE, LINKED):
            self.unreached[slot] = Unreached(record.id, False, record.lane)
        elif record.result and self._room > 0:
            self.results[record.id] = record
            self._room -= _RECORD_SIZE + len(record.result) + len(record.args or "")
        if record.left_no_mark or (isinstance(record, Wait) and record.may_reopen):
            self.unmarked.add(slot)
        if record.key is not None:
            self.by_key.setdefault(record.key, []).append((name, slot))
        elif (
            is_expected
            and not record.addressed
            and (record.state != UNDONE or record.kind != Choice.kind)
        ):
            module, is_local = None, False
            if isinstance(record, CallRecord) and record.module:
                module, is_local = sys.intern(record.module), record.is_local
            place = record.position, sys.intern(record.kind), name, record.lane
            self.expected[slot] = Expected(*place, module, is_local)

    def _add_wait(self, wait: Wait) -> None:
        self.waits[wait.slot] = wait.id, wait.lane
        self.has_concurrent_waits = self.has_concurrent_waits or bool(wait.lane)
        if isinstance(wait, Timer) and wait.lane == wait.slot[:8] and not wait.may_reopen:
            self.first_timers[wait.slot] = wait.position
        for slot in wait.outran:
            if self._outrun_order.get(slot, -1) < (wait.use_order or 0):
                self.outrun_by[slot], self._outrun_order[slot] = wait.slot, wait.use_order or 0

    def first_free(self, signature: str, passing: set[str] | None = None) -> tuple[str, int]:
        """The first slot of a signature that is neither taken nor in `passing`, and its number."""
        occurrence = self._next.get(signature, 0)
        slot = identity.of_occurrence(signature, occurrence)
        while slot in self.taken or (passing and slot in passing):
            occurrence += 1
            slot = identity.of_occurrence(signature, occurrence)
        self._next[signature] = occurrence
        return slot, occurrence

    def next_recorded(self, signature: str) -> tuple[bool, int]:
        """Sorts first the signature whose next slot was recorded earliest."""
        slot = self.first_free(signature)[0]
        expected = self.expected.get(slot)
        return slot not in self.recorded, expected.position if expected else 0

    def take(self, slot: str) -> None:
        self.taken.add(slot)
        self.expected.pop(slot, None)
        self.unreached.pop(slot, None)

    def release(self, slot: str, signature: str, occurrence: int) -> None:
        """Free a slot, so that trying again is the same call."""
        self.taken.discard(slot)
        if signature in self._next:
            self._next[signature] = min(self._next[signature], occurrence)

    def has_more_to_replay(self, failed: Collection[str]) -> bool:
        passed = self.taken | self.unmarked
        return bool(self.expected) or any(
            s not in passed and s not in failed for s in self.recorded
        )

    def stop_expecting(self, after: int, before: int, kind: str | None = None) -> None:
        for slot, expected in list(self.expected.items()):
            if after < expected.position < before and kind in (None, expected.kind):
                del self.expected[slot]
