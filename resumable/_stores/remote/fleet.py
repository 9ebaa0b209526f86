"""The store of a fleet: all that PostgreSQL and Redis have in common.

`_engine.remote` makes the decisions. This performs its requests.
"""

import os
import weakref
from collections.abc import Callable, Sequence
from functools import partial

from ..._engine.remote.commits import Committer, LeaseLapsed
from ..._engine.remote.leases import PROCESS_LENGTH, Lease
from ..._engine.remote.requests import Batch, Request
from ..._errors import Unavailable
from ..._format.rows import Durability, Row, Write
from ..address import Address
from ..upgrade import FORMAT, UpgradableStore
from .heartbeat import Heartbeat
from .link import TIMEOUT, Link, dispatch
from .server import Server

_SLOWEST_ROW, _SLOWEST_CHARACTER = 1e-3, 1e-6  # seconds that a commit may take for each
_SLOWEST_UPGRADE = 600.0


class FleetStore(UpgradableStore):
    """Rows on a server, under a lease."""

    def __init__(
        self, address: Address, connect: Callable[[Address, float], Link], *, create: bool
    ) -> None:
        super().__init__(address.label)
        lease = Lease(os.urandom(PROCESS_LENGTH // 2).hex(), address.lease)
        self._server = Server(address, connect)
        self._committer = Committer(lease, is_trusted=address.trusted)
        self._heartbeat = Heartbeat(self._server, lease, self._committer)
        weakref.finalize(self, self._heartbeat.stop).atexit = False
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool) -> None:
        def identify(link: Link) -> tuple[int, str] | None:
            self._heartbeat.set_clock(link)
            if (found := link.identify()) or not create:
                return found
            link.create(os.urandom(8).hex())
            return link.identify()

        found = self._server.ask(identify, resend_for=0)
        if found is None:
            raise self._server.unavailable("it does not exist. Check the URL and its namespace=")
        if found[0] > FORMAT:
            raise self._server.unavailable(
                f"it has format {found[0]}, which is newer than this version's. Upgrade resumable"
            )
        self._server.format, self._server.journal = found
        if create:
            self._server.perform(self._heartbeat.lease.establish(), self._send)

    @property
    def format(self) -> int:
        return self._server.format

    def read(self, id: str) -> Row | None:
        return self._server.ask(lambda link: link.read(id))

    def scan(
        self, *, parent: str | None = None, flag: str | None = None, after: str = "", limit: int
    ) -> list[Row]:
        return self._server.ask(lambda link: link.scan(parent, flag, after, limit))

    def _indexed_range(self, after: str, before: str, limit: int) -> list[Row]:
        return self._server.ask(lambda link: link.range(after, before, limit))

    def commit(self, writes: Sequence[Write], durability: Durability) -> bool:
        if self.format < FORMAT:
            self._upgrade_for(writes)
        try:
            return self._server.perform(self._committer.commit(writes, durability), self._send)
        except LeaseLapsed:
            address = self._server.address
            raise Unavailable(
                f"This caller's lease on the journal {address.label} lapsed: the server did not "
                f"hear from its process for {address.lease:g} seconds. Another may have taken "
                "over, so it starts nothing new. Call it again, from the start of its run if it "
                "is in one."
            ) from None

    def has_lost_commits(self) -> bool:
        return self._server.ask(lambda link: link.audit(())).is_marked

    def accept_loss(self) -> None:
        if self.format == FORMAT:  # an older one has no mark
            self._server.perform(self._committer.accept_loss(), self._send)

    def _send(self, request: Request) -> object:
        timeout = TIMEOUT
        for write in request.writes if isinstance(request, Batch) else ():
            timeout += _SLOWEST_ROW + (len(write.row.data) * _SLOWEST_CHARACTER if write.row else 0)
        return self._server.send(partial(dispatch, request, self._heartbeat.renew), timeout)

    def _change_marker(self) -> str:
        return self._server.ask(lambda link: link.digest_receipts(), timeout=_SLOWEST_UPGRADE)

    def _switch_format(self, marker: object, keys: dict[str, tuple[str, ...]]) -> None:
        if self._server.ask(lambda link: link.upgrade(str(marker), keys), timeout=_SLOWEST_UPGRADE):
            self._server.format = FORMAT

    def process(self) -> str:
        return self._heartbeat.token()

    def alive(self, process: str) -> bool:
        return self._heartbeat.alive(process)

    def holds(self, owner: str) -> bool:
        return self._heartbeat.alive(owner)

    def now(self) -> float:
        return self._heartbeat.now()

    def close(self) -> None:
        self._heartbeat.stop(wait=True)
