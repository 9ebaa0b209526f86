"""A connection to Redis. Each request is one script, so it is atomic and one round trip."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import redis
from redis.connection import parse_url

from .._engine.remote.leases import LeaseRecord
from .._engine.remote.requests import Batch, Dropped, Findings, Refused, Term, Verdict, Witness
from .._format.rows import Row
from . import redis_scripts as scripts
from .address import Address
from .remote.link import ACCEPT, GONE, REPLICA, Link, damaged, findings, raw

_SAFE_SETTINGS = {
    "maxmemory-policy": "noeviction",
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
}
_NO_ROW = Row("", 0, "", "", "")


class RedisLink(Link):
    def __init__(self, address: Address, timeout: float) -> None:
        self.timeout = timeout
        self._address = address
        self._prefix = f"{address.namespace}:"
        options: dict[str, Any] = {"socket_connect_timeout": timeout, "socket_timeout": timeout}
        try:
            options |= parse_url(address.for_driver)  # type: ignore[no-untyped-call]
            options.update(decode_responses=False, encoding="utf-8")
            self._connection = options.pop("connection_class", redis.Connection)(**options)
            return
        except (TypeError, ValueError, redis.RedisError) as error:
            reason = str(error)
        raise address.rejected(reason)

    def inspect(self) -> float:
        if b"role:slave" in (self._unless_hidden("INFO", "replication") or b""):
            raise Refused(REPLICA)
        if not self._address.trusted:
            self._check_settings()
        seconds, microseconds = self._command("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def _check_settings(self) -> None:
        for name, safe in _SAFE_SETTINGS.items():
            reply = self._unless_hidden("CONFIG", "GET", name)
            if not reply:
                raise Refused(
                    f"the server hides its setting {name}. If you know that it has "
                    f"{', '.join(map(' '.join, _SAFE_SETTINGS.items()))}, add trust_server=true "
                    "to the URL"
                )
            value = (reply[raw(name)] if isinstance(reply, dict) else reply[1]).decode()
            if value != safe:
                raise Refused(
                    f"the server has {name} {value} and may forget. Set {name} {safe}, {ACCEPT}"
                )

    def _unless_hidden(self, *command: str) -> Any:
        try:
            return self._command(*command)
        except Refused:
            return None

    def identify(self) -> tuple[int, str] | None:
        format, id = self._command("HMGET", self._prefix + "journal", "format", "id")
        return (int(format), id.decode()) if format and id else None

    def create(self, journal: str) -> None:
        self._run(scripts.CREATE, journal, prelude="")

    def read(self, id: str) -> Row | None:
        found = self._run(scripts.READ, raw(id))
        return self._row_from(*found) if found else None

    def scan(self, parent: str | None, flag: str | None, after: str, limit: int) -> list[Row]:
        listing = "all" if parent is None else f"parent:{parent}"
        listing = listing if flag is None else f"flag:{flag}"
        return [
            self._row_from(*found)
            for found in self._run(scripts.SCAN, raw(listing), raw(after), limit)
        ]

    def range(self, after: str, before: str, limit: int) -> list[Row]:
        found = self._run(scripts.RANGE, raw(after), raw(before), limit)
        return [self._row_from(*fields) for fields in found]

    def digest_receipts(self) -> str:
        return str(self._run(scripts.DIGEST_RECEIPTS + "return receipts").decode())

    def upgrade(self, receipts: str, keys: dict[str, tuple[str, ...]]) -> bool:
        fields = [raw(text) for id, some in keys.items() for text in (id, " ".join(some))]
        return bool(self._run(scripts.UPGRADE, receipts, *fields))

    def commit(self, batch: Batch) -> Verdict:
        fields: list[object] = []
        for id, expected, row, _ in batch.writes:
            _, version, parent, flag, data, keys = row or _NO_ROW
            fields += raw(id), expected, version, raw(parent), raw(flag), raw(data), " ".join(keys)
        witnesses = " ".join([f"{sender} {serial}" for sender, serial in batch.witnesses])
        checks = *(batch.term or ("", 0)), *(batch.after or ("", 0)), int(batch.mark), witnesses
        verdict = self._run(scripts.COMMIT, batch.sender, batch.serial, *checks, *fields)
        if isinstance(verdict, bytes):
            raise damaged(verdict)
        return Verdict(verdict)

    def audit(self, witnesses: Sequence[Witness]) -> Findings:
        serials, marked, accepted_ago = self._run(
            scripts.AUDIT, *(sender for sender, _ in witnesses)
        )
        return findings(witnesses, serials, marked == b"1", accepted_ago)

    def renew(self, term: Term, seconds: float, note: str, *, first: bool) -> bool:
        return bool(self._run(scripts.RENEW, *term, seconds, note, int(first)))

    def lease(self, process: str) -> LeaseRecord | None:
        found = self._run(scripts.LEASE, process)
        return LeaseRecord(found[0], bool(found[1]), found[2].decode()) if found else None

    def release(self, process: str) -> None:
        self._command("DEL", f"{self._prefix}lease:{process}")

    def close(self) -> None:
        self._connection.disconnect()

    def _run(self, body: str, *arguments: object, prelude: str = scripts.PRELUDE) -> Any:
        script, sha = _script(prelude, body)
        ours = f"{self.format}:{self.journal}"
        given = (1, self._prefix + "journal", self._prefix, ours, *arguments)
        try:
            return self._command("EVALSHA", sha, *given)
        except redis.exceptions.NoScriptError:
            return self._command("EVAL", script, *given)

    def _command(self, *command: object) -> Any:
        try:
            self._connection.send_command(*command)
            if not self._connection.can_read(self.timeout):
                raise Dropped(f"no answer came in {self.timeout:.0f} seconds")
            return self._connection.read_response()
        except redis.exceptions.NoScriptError:
            raise
        except (redis.RedisError, OSError, ValueError) as error:
            raise _failure(error) from None


@functools.cache
def _script(prelude: str, body: str) -> tuple[str, str]:
    return prelude + body, hashlib.sha1(raw(prelude + body), usedforsecurity=False).hexdigest()


def _failure(error: Exception) -> Exception:
    message = str(error)
    if isinstance(error, redis.ReadOnlyError):
        return Refused(REPLICA)
    if message.startswith("GONE"):
        return Refused(GONE)
    if isinstance(error, redis.ResponseError) and not message.startswith(("BUSY", "UNBLOCKED")):
        return Refused(f"{message.rstrip('. ')}. Put that right on the server, then try again")
    return Dropped(message)
