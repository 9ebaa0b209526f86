"""A connection to PostgreSQL. The tables, and the functions that it calls, are in postgres.sql."""

import selectors
import struct
import time
import zlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from .._protocol.rows import Row, Write
from .address import Address
from .server import (
    ACCEPT,
    FORMAT,
    GONE,
    KEPT,
    REPLICA,
    Batch,
    Dropped,
    Lease,
    Link,
    Refused,
    Term,
    Verdict,
    raw,
    row_from,
)

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_BOOLEAN, _BYTEA, _BIGINT = 16, 17, 20  # type ids
_MOST_LOCKS = 32  # a larger batch locks the whole journal, since the server's lock table is small
_NO_ROW = Row("", 0, "", "", "")
_REFUSALS = {"25006": REPLICA, "3F000": GONE, "42P01": GONE, "42883": GONE}  # by SQLSTATE
_PASSING = ("08", "40", "53300", "55P03", "57")  # connection, rollback, crowd, lock, shutdown

_INSPECT = """
SELECT extract(epoch FROM clock_timestamp())::text, pg_is_in_recovery()::text,
    current_setting('fsync'), current_setting('transaction_isolation')
"""
_EXISTS = "SELECT FROM pg_catalog.pg_tables WHERE schemaname = '{name}' AND tablename = 'journal'"
_CREATE = """
DO $create$ BEGIN
    PERFORM pg_advisory_xact_lock({lock}), set_config('synchronous_commit', 'on', true);
    IF EXISTS ({exists}) THEN
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '{name}') THEN
        CREATE SCHEMA {ns};
    END IF;
    {definitions}
    INSERT INTO {ns}.journal VALUES ({format}, '{journal}');
END $create$
"""


class PostgresLink(Link):
    """It uses psycopg's libpq layer, where a wait can have a deadline and nothing is prepared."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.timeout = timeout
        self._address = address
        self._schema = f'"{address.namespace}"'
        self._journal_lock = zlib.crc32(raw(address.namespace)) << 31
        options: dict[str, Any] = {
            "connect_timeout": max(round(timeout), 2),
            "fallback_application_name": "resumable",
        }
        reason = None
        try:
            options |= conninfo_to_dict(address.for_driver)
            self._connection = psycopg.connect(**options)
        except (psycopg.ProgrammingError, UnicodeError) as error:
            reason = str(error)
        except psycopg.Error as error:
            raise Dropped(str(error)) from None
        if reason is not None:
            raise address.rejected(reason)

    def inspect(self) -> float:
        [(now, replica, fsync, isolation)] = self._query(_INSPECT)
        if replica == b"true":
            raise Refused(REPLICA)
        if fsync != b"on" and not self._address.trusted:
            raise Refused(f"the server has fsync = off and may forget. Set fsync = on, {ACCEPT}")
        if isolation != b"read committed":  # a commit must see all that came before its locks
            raise Refused(
                "it needs default_transaction_isolation = 'read committed'. Set that for its "
                "user with ALTER ROLE"
            )
        return float(now)

    def identify(self) -> tuple[int, str] | None:
        if not self._query(_EXISTS.format(name=self._address.namespace)):
            return None
        found = self._query(f"SELECT format::text, id FROM {self._schema}.journal")
        if not found:
            raise Refused("its tables were emptied. Restore them, or drop the schema to start anew")
        return int(found[0][0]), found[0][1].decode()

    def create(self, journal: str) -> None:
        names = {"ns": self._schema, "name": self._address.namespace, "format": FORMAT}
        source = resources.files(__package__).joinpath("postgres.sql").read_text("utf-8")
        self._query(
            _CREATE.format(
                lock=self._journal_lock,
                exists=_EXISTS.format(**names),
                definitions=source.format(kept=KEPT, **names),
                journal=journal,
                **names,
            )
        )

    def read(self, id: str) -> Row | None:
        rows = self._rows("read", raw(id))
        return rows[0] if rows else None

    def scan(self, parent: str | None, flag: str | None, after: str, limit: int) -> list[Row]:
        filters = [None if one is None else raw(one) for one in (parent, flag)]
        return self._rows("scan", *filters, raw(after), limit)

    def commit(self, batch: Batch) -> Verdict:
        locks = sorted(self._locks(batch.writes).items())
        rows = [write.row or _NO_ROW for write in batch.writes]
        [(verdict,)] = self._call(
            "commit::text",
            "commit",
            batch.sender,
            batch.serial,
            *(batch.term or (None, None)),
            batch.sync,
            _numbers([key for key, _ in locks]),
            _array(_BOOLEAN, [bytes([exclusive]) for _, exclusive in locks]),
            _texts([write.id for write in batch.writes]),
            _numbers([write.expected for write in batch.writes]),
            _numbers([row.version for row in rows]),
            _texts([row.parent for row in rows]),
            _texts([row.flag for row in rows]),
            _texts([row.data for row in rows]),
        )
        return Verdict(int(verdict))

    def _locks(self, writes: Sequence[Write]) -> dict[int, bool]:
        """Whether each lock is exclusive, by key. The whole journal's has the lowest key."""
        locks = {self._journal_lock: len(writes) > _MOST_LOCKS}
        if len(writes) <= _MOST_LOCKS:
            for id, _, row in writes:
                key = self._journal_lock | zlib.crc32(raw(id)) >> 1 | 1
                locks[key] = locks.get(key) or row is not None
        return locks

    def renew(self, term: Term, seconds: float, note: str, *, first: bool) -> bool:
        return self._call("renew::text", "renew", *term, seconds, note, first) == [[b"true"]]

    def lease(self, process: str) -> Lease | None:
        for term, lapsed, note in self._call("term::text, lapsed::text, note", "lease", process):
            return Lease(int(term), lapsed == b"false", note.decode())
        return None

    def release(self, process: str) -> None:
        self._query(f"DELETE FROM {self._schema}.leases WHERE process = $1", process)

    def close(self) -> None:
        self._connection.close()

    def _rows(self, function: str, *arguments: object) -> list[Row]:
        found = self._call("id, version::text, parent, flag, data", function, *arguments)
        return [row_from(*fields) for fields in found]

    def _call(self, columns: str, function: str, *arguments: object) -> list[list[Any]]:
        places = ",".join([f"${n + 1}" for n in range(len(arguments) + 1)])
        statement = f"SELECT {columns} FROM {self._schema}.{function}({places})"
        return self._query(statement, self.journal, *arguments)

    def _query(self, statement: str, *arguments: object) -> list[list[Any]]:
        """Run a statement. Bytes go as they are and other arguments as text; columns are bytes."""
        values = [
            one if one is None or isinstance(one, bytes) else raw(str(one)) for one in arguments
        ]
        formats = [int(isinstance(one, bytes)) for one in arguments]
        try:
            self._connection.pgconn.send_query_params(raw(statement), values, None, formats, 1)
            results = self._results()
        except (psycopg.Error, OSError) as error:
            raise Dropped(str(error)) from None
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise self._failure(result)
        result, columns = results[0], range(results[0].nfields)
        return [[result.get_value(row, at) for at in columns] for row in range(result.ntuples)]

    def _results(self) -> list[pq.abc.PGresult]:
        """Wait until the server is ready again: only then has the statement committed."""
        connection = self._connection.pgconn
        results: list[pq.abc.PGresult] = []
        deadline = time.monotonic() + self.timeout
        while connection.flush():
            self._receive(selectors.EVENT_READ | selectors.EVENT_WRITE, deadline)
        while True:
            while connection.is_busy():
                self._receive(selectors.EVENT_READ, deadline)
            if (result := connection.get_result()) is None:
                return results
            results.append(result)

    def _receive(self, events: int, deadline: float) -> None:
        with _Selector() as selector:
            selector.register(self._connection.pgconn.socket, events)
            if not selector.select(deadline - time.monotonic()):
                raise Dropped(f"no answer came in {self.timeout:.0f} seconds")
        self._connection.pgconn.consume_input()

    def _failure(self, result: pq.abc.PGresult) -> Exception:
        state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
        words = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        message = words.decode(errors="replace")
        if state.startswith(_PASSING):
            return Dropped(message)
        known = _REFUSALS.get(state) if self.journal else None
        return Refused(known or f"{message}. Put that right on the server, then try again")


def _array(type: int, items: list[bytes]) -> bytes:
    """A one-dimensional array in PostgreSQL's binary form."""
    parts = [struct.pack("!5i", 1, 0, type, len(items), 1)]
    for item in items:
        parts += len(item).to_bytes(4), item
    return b"".join(parts)


def _numbers(numbers: list[int]) -> bytes:
    return _array(_BIGINT, [number.to_bytes(8, signed=True) for number in numbers])


def _texts(texts: list[str]) -> bytes:
    return _array(_BYTEA, [raw(text) for text in texts])
