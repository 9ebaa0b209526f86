"""What a backend provides: one connection to a server, and the requests that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ..._engine.remote.leases import LeaseRecord
from ..._engine.remote.requests import (
    Audit,
    Batch,
    Fetch,
    Findings,
    Renew,
    Request,
    Term,
    Verdict,
    Witness,
)
from ..._errors import Corrupt
from ..._format.rows import Row
from ..upgrade import FORMAT, with_keys

TIMEOUT = 10.0  # seconds for which one request may go unanswered

GONE = "it was erased or replaced while in use. Restore it, then restart this process"
REPLICA = "the server is a replica, which may be behind. Point the URL at the primary"
ACCEPT = "or add trust_server=true to the URL to accept that effects may then fire twice"


class Link(ABC):
    """One connection, for one thread at a time. Its methods raise Dropped, Refused or Corrupt.

    Once `journal` is set, every request checks that the server still holds that journal, and
    in that `format`.
    """

    journal = ""
    format = FORMAT
    timeout = TIMEOUT

    @abstractmethod
    def inspect(self) -> float:
        """Refuse a server that may forget. Return its time."""

    @abstractmethod
    def identify(self) -> tuple[int, str] | None:
        """The format and the id of the journal in our namespace, if there is one."""

    @abstractmethod
    def create(self, journal: str) -> None:
        """Set up the namespace, unless another process has."""

    @abstractmethod
    def read(self, id: str) -> Row | None: ...

    @abstractmethod
    def scan(self, parent: str | None, flag: str | None, after: str, limit: int) -> list[Row]: ...

    @abstractmethod
    def range(self, after: str, before: str, limit: int) -> list[Row]: ...

    @abstractmethod
    def commit(self, batch: Batch) -> Verdict: ...

    @abstractmethod
    def audit(self, witnesses: Sequence[Witness]) -> Findings: ...

    @abstractmethod
    def digest_receipts(self) -> str:
        """A digest of every sender's last serial. Each commit changes it."""

    @abstractmethod
    def upgrade(self, receipts: str, keys: dict[str, tuple[str, ...]]) -> bool:
        """Index these ids and set today's format, atomically, if `receipts` is still the digest.

        Return whether the journal is now in that format.
        """

    @abstractmethod
    def renew(self, term: Term, seconds: float, note: str, *, first: bool) -> bool:
        """Extend a term that has not lapsed. Only with `first` may this begin one."""

    @abstractmethod
    def lease(self, process: str) -> LeaseRecord | None:
        """Look a lease up. One that is seen to have lapsed stays so, whatever the clock does."""

    @abstractmethod
    def release(self, process: str) -> None:
        """Delete a lease."""

    @abstractmethod
    def close(self) -> None: ...

    def _row_from(self, id: bytes, version: bytes, *texts: bytes) -> Row:
        try:
            name, parent, flag, data, keys = (
                text.decode("utf-8", "surrogatepass") for text in (id, *texts)
            )
            row = Row(name, int(version), parent, flag, data, tuple(keys.split()))
        except (AttributeError, TypeError, ValueError):
            raise damaged(id) from None
        return row if self.format == FORMAT else with_keys(row)


def dispatch(request: Request, renew: Callable[[Link, Renew], bool], link: Link) -> object:
    """Make a procedure's request. A renewal also carries what only the heartbeat knows."""
    if isinstance(request, Batch):
        return link.commit(request)
    if isinstance(request, Audit):
        return link.audit(request.witnesses)
    if isinstance(request, Fetch):
        return link.read(request.id)
    return renew(link, request)


def raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def findings(
    witnesses: Sequence[Witness],
    serials: Sequence[bytes],
    is_marked: bool,
    accepted_ago: bytes | None,
) -> Findings:
    """An audit's result, given the last serial that the server has of each witness's sender."""
    missing = [one for one, last in zip(witnesses, serials, strict=True) if int(last) < one[1]]
    return Findings(missing, is_marked, float(accepted_ago) if accepted_ago else None)


def damaged(id: bytes) -> Corrupt:
    return Corrupt(
        f"Entry {id.decode(errors='replace')} is damaged or missing on the server. Nothing was "
        "run in its place. Restore the journal from a backup."
    )
