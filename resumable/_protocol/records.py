"""The one record, its life cycle, and its stored form."""

import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Final, NamedTuple

from .._errors import Corrupt
from .._values import digest
from .rows import ABSENT, Row, Write

EFFECT: Final = "effect"
CHOICE: Final = "choice"
QUESTION: Final = "question"
STEP: Final = "step"
RUN: Final = "run"
SESSION: Final = "session"  # a framework's hold on one thread or invocation
NOTE: Final = "note"  # an integration's bookkeeping
FAILURE: Final = "failure"  # an exception that a run caught and moved on from

NEW: Final = ""  # not stored yet
RUNNING: Final = "running"
DONE: Final = "done"
FAILED: Final = "failed"
IN_DOUBT: Final = "in_doubt"
WAITING: Final = "waiting"
LINKED: Final = "linked"  # holds a place in a run for `target`, which is stored elsewhere

RUNS: Final = "runs"  # the parent of every run
PENDING: Final = "pending"  # flags what may need a person
UNFINISHED: Final = "unfinished"  # flags runs that are not done

_REPEATABLE = {
    NEW: {RUNNING, DONE},
    RUNNING: {RUNNING, DONE, FAILED, WAITING},
    FAILED: {RUNNING, DONE, FAILED, WAITING},
    WAITING: {RUNNING, DONE, FAILED, WAITING},
    DONE: {DONE},
}
TRANSITIONS: Final[Mapping[str, Mapping[str, set[str]]]] = {
    EFFECT: {
        NEW: {RUNNING},
        RUNNING: {RUNNING, DONE, FAILED, IN_DOUBT, WAITING},
        IN_DOUBT: {RUNNING, DONE, FAILED},
        FAILED: {RUNNING, DONE, FAILED},
        WAITING: {RUNNING, DONE, FAILED},
        DONE: {DONE},
    },
    CHOICE: _REPEATABLE,
    STEP: _REPEATABLE,
    QUESTION: {NEW: {WAITING, DONE}, WAITING: {DONE, FAILED}, DONE: {DONE, WAITING, FAILED}},
    RUN: {**_REPEATABLE, NEW: {RUNNING, WAITING}, DONE: {RUNNING, DONE}},
    SESSION: {**_REPEATABLE, NEW: {RUNNING}, DONE: {RUNNING}},
    NOTE: {NEW: {DONE}, DONE: {DONE}},
    FAILURE: {NEW: {DONE}, DONE: {DONE, FAILED}},
}

_EVENTS_KEPT = 20
_EVENT_LENGTH = 300


class Record(NamedTuple):
    """An effect, choice, question, step or run. Fields at their default are not stored."""

    id: str
    version: int = ABSENT
    parent: str = ""  # the run or call it was made in; empty for a keyed call

    kind: str = ""
    name: str = ""
    state: str = NEW
    run: str | None = None
    key: str | None = None
    prints: Mapping[str, str] = MappingProxyType({})  # parameter -> fingerprint
    omitted: tuple[str, ...] = ()  # parameters whose values are not stored
    created: float = 0
    updated: float = 0
    events: tuple[tuple[float, str], ...] = ()  # whatever departed from the plain path
    pruned: bool = False

    # Its place among its parent's calls.
    slot: str = ""
    position: int = 0
    strand: str = ""  # the task or thread that made it; empty for the parent's own
    addressed: bool = False  # a framework says which call it is, so it cannot drift
    siblings: int = 0  # rows its parent held when it was stored, so that a loss shows
    children: int = 0  # rows it held when its body last ended, for the same reason
    parent_round: int = 0
    horizon: int | None = None  # the first position that can depend on its value
    target: str | None = None  # what it links to, was replaced by, or failed on
    origin: str | None = None  # what it is a fork of

    # Attempts.
    owner: str | None = None
    attempts: int = 0
    generation: int = 0  # of the idempotency key
    round: int = 0  # goes up when its body may rightly make other calls than it did before
    key_used: float | None = None
    doubt: bool = False  # an earlier attempt may have happened
    ended: float | None = None  # when the doubted attempt was last possibly alive
    resolutions: int = 0

    # Questions.
    expects: str | None = None
    deadline: float | None = None
    by: str | None = None

    # Runs.
    awaits: tuple[str, ...] = ()  # the questions that paused it, or the doubt that stopped it
    recoveries: int = 0  # times that `recover` has taken it since it last got anywhere
    refused: bool = False  # it ended with an effect's `fail_on`

    # Failures.
    then: tuple[str, int] | None = None  # the slot called next, and its failures until then
    elapsed: float = 0  # since its run or body was entered
    tentative: bool = False  # void if this very exception goes on to end the run

    # Encoded values, one line each.
    args: str | None = None
    result: str | None = None
    prompt: str | None = None

    def to(self, state: str, now: float, event: str = "", **changes: Any) -> "Record":
        """The next version of this record."""
        if state not in TRANSITIONS[self.kind].get(self.state, ()):
            raise AssertionError(f"{self.kind} {self.id} cannot go from {self.state} to {state}")
        now = round(now, 3)
        if event:
            changes["events"] = (*self.events[1 - _EVENTS_KEPT :], (now, event[:_EVENT_LENGTH]))
        if state != RUNNING:
            changes["owner"] = None
        return self._replace(
            version=self.version + 1,
            state=state,
            created=self.created or now,
            updated=now,
            **changes,
        )

    def is_overdue(self, now: float) -> bool:
        return self.state == WAITING and self.deadline is not None and now >= self.deadline

    @property
    def label(self) -> str:
        """How messages name it."""
        if self.kind == RUN:
            return f"run {self.run!r}"
        key = "" if self.key is None else f" for key {self.key!r}"
        return f"{self.kind} {self.name}{key} ({self.id})"

    @property
    def flag(self) -> str:
        if self.state == LINKED:
            return ""
        if self.kind in (RUN, SESSION):
            return "" if self.state == DONE else UNFINISHED
        doubtful = self.kind == EFFECT and self.state in (RUNNING, IN_DOUBT)
        return PENDING if doubtful or (self.kind, self.state) == (QUESTION, WAITING) else ""


_HEADER_FIELDS = Record._fields[3:-3]
_HEADER_DEFAULTS = Record("")[3:-3]
_dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _checksum(id: str, version: int, parent: str, flag: str, body: str) -> str:
    return digest(f"{id}\n{version}\n{parent}\n{flag}\n{body}")


def seal(record: Record) -> Row:
    """Five lines: checksum, header, arguments, result, prompt."""
    fields = zip(_HEADER_FIELDS, record[3:-3], _HEADER_DEFAULTS, strict=True)
    header = _dump({name: value for name, value, default in fields if value != default})
    body = f"{header}\n{record.args or ''}\n{record.result or ''}\n{record.prompt or ''}"
    place = record.id, record.version, record.parent, record.flag
    return Row(*place, f"{_checksum(*place, body)}\n{body}")


def unseal(row: Row) -> Record:
    """The record in a row, or Corrupt."""
    try:
        checksum, body = row.data.split("\n", 1)
        if checksum != _checksum(row.id, row.version, row.parent, row.flag, body):
            raise ValueError("its checksum does not match")
        header, args, result, prompt = body.split("\n")
        fields = json.loads(header)
        for name in ("omitted", "awaits", "then"):
            if name in fields:
                fields[name] = tuple(fields[name])
        if "events" in fields:
            fields["events"] = tuple(map(tuple, fields["events"]))
        fields.update(args=args or None, result=result or None, prompt=prompt or None)
        return Record(row.id, row.version, row.parent, **fields)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(row.id, f"cannot be read: {error}") from None


def put(record: Record) -> Write:
    """The write that replaces the version before this one."""
    return Write(record.id, record.version - 1, seal(record))


def damaged(id: str, how: str) -> Corrupt:
    return Corrupt(
        f"Entry {id} {how}. Nothing was run in its place. Run `resumable verify` to see the "
        "extent of the damage, and restore the journal from a backup.",
        id=id,
    )
