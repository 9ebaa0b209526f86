"""The store of a fleet: all that PostgreSQL and Redis have in common."""

import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from .._errors import Unavailable
from .._protocol.rows import Row, Write
from . import holders
from .address import Address
from .heartbeat import Heartbeat
from .server import FORMAT, PATIENCE, TIMEOUT, Batch, Link, Server, Term, Verdict
from .store import Store

_LEAST_RESULT_PATIENCE = 10.0
_SLOWEST_ROW, _SLOWEST_CHARACTER = 1e-3, 1e-6  # seconds that a commit may take for each


class _Claim(NamedTuple):
    """A version of a row that names one of our callers as its owner."""

    owner: str
    term: int
    is_intent: bool


_Claims = dict[tuple[str, int], _Claim]  # by id and version


class FleetStore(Store):
    """Rows on a server, under a lease.

    A commit that claims a row for one of our callers, or is guarded by a row so claimed, needs
    that caller's lease. One that only lets go of a row does not: its version check is enough.
    """

    def __init__(
        self, address: Address, connect: Callable[[Address, float], Link], *, create: bool
    ) -> None:
        self._server = Server(address, connect)
        self._claims: _Claims = {}
        self._heartbeat = Heartbeat(self._server, partial(_forget_abandoned, self._claims))
        self._senders: list[tuple[str, Iterator[int]]] = []  # those with no commit under way
        self._owner = re.compile(f'"owner":"({self._heartbeat.process}([0-9a-f]+)/[0-9a-f]+)"')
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

        found = self._server.ask(identify, patience=0)
        if found is None:
            raise self._server.unavailable("it does not exist. Check the URL and its namespace=")
        if found[0] != FORMAT:
            raise self._server.unavailable(
                f"it has format {found[0]}, which is newer than this version's. Upgrade resumable"
            )
        self._server.journal = found[1]
        if create:
            self._heartbeat.establish()

    def read(self, id: str) -> Row | None:
        return self._server.ask(lambda link: link.read(id))

    def scan(
        self, *, parent: str | None = None, flag: str | None = None, after: str = "", limit: int
    ) -> list[Row]:
        return self._server.ask(lambda link: link.scan(parent, flag, after, limit))

    def commit(self, writes: Sequence[Write], *, sync: bool) -> bool:
        merged = _one_for_each_id(writes)
        if merged is None:
            return False
        made, guards, ended = self._claims_in(merged, sync)
        term = min((claim.term for claim in (*made.values(), *guards)), default=None)
        if term is not None:
            self._heartbeat.establish()
        is_result = len(merged) == 1 and not made and any(one.is_intent for one in ended.values())
        # We outlive a crash of the server, and would build on what it lost. So a result may wait
        # for the next sync only while we hold nothing else, such as a run that would go on from it.
        may_wait = is_result and len(self._claims) == 1
        verdict = self._send(merged, term, sync=sync or not may_wait, is_result=is_result)
        if verdict is Verdict.STALE:
            return False
        # The answer may have been long in coming, and others may have acted on our silence.
        if term is not None and (verdict is Verdict.LAPSED or self._heartbeat.has_lapsed(term)):
            self._heartbeat.end(term)
            raise self._lapsed()
        self._claims.update(made)
        for place in ended:
            self._claims.pop(place, None)
        return True

    def _claims_in(self, writes: list[Write], sync: bool) -> tuple[_Claims, list[_Claim], _Claims]:
        """Our claims that the writes make, are guarded by, and end."""
        made: _Claims = {}
        ended: _Claims = {}
        guards = []
        for id, expected, row in writes:
            if claim := self._claims.get((id, expected)):
                if row is None:
                    guards.append(claim)
                else:
                    ended[id, expected] = claim
            if row is not None:
                header_end = row.data.find("\n", row.data.find("\n") + 1)  # see records.seal
                if named := self._owner.search(row.data, 0, header_end):
                    made[id, row.version] = _Claim(named[1], int(named[2], 16), sync)
        return made, guards, ended

    def _send(
        self, writes: list[Write], term: int | None, *, sync: bool, is_result: bool
    ) -> Verdict:
        try:
            sender, serials = self._senders.pop()
        except IndexError:
            sender, serials = os.urandom(8).hex(), itertools.count(1)
        needed = None if term is None else Term(self._heartbeat.process, term)
        batch = Batch(sender, next(serials), writes, needed, sync)
        size = sum(len(write.row.data) for write in writes if write.row)
        lease = self._server.address.lease
        try:
            return self._server.ask(
                lambda link: link.commit(batch),
                patience=max(lease, _LEAST_RESULT_PATIENCE) if is_result else PATIENCE,
                timeout=TIMEOUT + len(writes) * _SLOWEST_ROW + size * _SLOWEST_CHARACTER,
            )
        finally:
            self._senders.append((sender, serials))

    def _lapsed(self) -> Unavailable:
        address = self._server.address
        return Unavailable(
            f"This caller's lease on the journal {address.label} lapsed: the server did not hear "
            f"from its process for {address.lease:g} seconds. Another may have taken over, so it "
            "starts nothing new. Call it again, from the start of its run if it is in one."
        )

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


def _one_for_each_id(writes: Sequence[Write]) -> list[Write] | None:
    """The same batch with no id twice, or None if it contradicts itself."""
    merged: dict[str, Write] = {}
    for write in writes:
        if earlier := merged.get(write.id):
            if write.expected != (earlier.row.version if earlier.row else earlier.expected):
                return None
            write = Write(write.id, earlier.expected, write.row or earlier.row)
        merged[write.id] = write
    return list(merged.values())


def _forget_abandoned(claims: _Claims) -> None:
    for place, claim in claims.copy().items():
        if not holders.holds(claim.owner) and claims.get(place) is claim:
            claims.pop(place, None)
