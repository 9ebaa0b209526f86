"""What a procedure asks of the server and of its own process, and repeating a lost request."""

import enum
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from ..._format.rows import Write

T = TypeVar("T")
Steps = Generator[Any, Any, T]

Witness = tuple[str, int]  # the sender and serial of a synced batch that has applied

RESEND_FOR = 5.0  # seconds
RETENTION = 7 * 86_400  # seconds for which unused leases and receipts stay on the server
_LONGEST_BACKOFF = 0.25


class Dropped(Exception):
    """A request got no answer, or one that may soon change. It may have been carried out."""


class Refused(Exception):
    """Asking again would not help."""


class Verdict(enum.IntEnum):
    STALE = 0  # an expected version differed
    APPLIED = 1
    LAPSED = 2  # its term is over
    PREDECESSOR_LOST = 3  # the batch that it comes after is gone
    MARKED = 4  # it heeds the mark, and the journal has it
    WITNESS_LOST = 5  # the server did nothing and kept no receipt, so the batch may be sent again


class Mark(enum.IntEnum):
    """What a batch does about the mark of a journal that has lost commits."""

    IGNORE = 0
    HEED = 1
    SET = 2
    CLEAR = 3


class Term(NamedTuple):
    """One unbroken stretch of a process's lease. A later one has a higher number."""

    process: str
    number: int


class Batch(NamedTuple):
    """A commit that is safe to send again. Gives a Verdict.

    The server keeps a receipt for each sender: its last serial, with the verdict. It answers a
    repeat from that receipt, and ignores a lower serial.
    """

    sender: str
    serial: int
    writes: Sequence[Write]  # one for each id
    term: Term | None  # must not have lapsed
    sync: bool
    after: tuple[str, int] | None = None  # an unsynced batch that must still be there
    mark: Mark = Mark.IGNORE
    witnesses: Sequence[Witness] = ()  # each must have its receipt, or a later one of its sender


class Audit(NamedTuple):
    """Gives Findings."""

    witnesses: Sequence[Witness]


class Findings(NamedTuple):
    missing: Sequence[Witness] = ()
    is_marked: bool = False
    accepted_ago: float | None = None  # seconds since the mark was last cleared


class Fetch(NamedTuple):
    """Gives the server's Row, or None."""

    id: str


class Renew(NamedTuple):
    """Gives whether the server extended the term. Only with `first` may it begin one."""

    term: Term
    first: bool


Request = Batch | Audit | Fetch | Renew  # for the server; the process answers those below


class IsHeld(NamedTuple):
    """Gives whether that caller of this process is still at work."""

    owner: str


class HasCallers(NamedTuple):
    """Gives whether any caller with a token of that process is at work."""

    process: str


class Clock(NamedTuple):
    """Gives seconds on this process's monotonic clock."""


class Pause(NamedTuple):
    seconds: float


def ask(request: object) -> Steps[Any]:
    return (yield request)


def resending(attempt: Callable[[], Steps[T]], seconds: float) -> Steps[T]:
    """Repeat an attempt whose request is dropped, for `seconds` from the first loss."""
    deadline, delay = None, 0.0
    while True:
        try:
            return (yield from attempt())
        except Dropped:
            now = yield Clock()
            if deadline is None:
                deadline = now + seconds
            if now + delay >= deadline:
                raise
        yield Pause(delay)
        delay = min(delay * 2 + 0.01, _LONGEST_BACKOFF)
