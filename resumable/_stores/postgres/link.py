"""A journal's requests to PostgreSQL. The tables, and the functions that it calls, are in *.sql."""

import os
import zlib
from collections.abc import Callable, Sequence
from importlib import resources
from typing import Any

from ..._engine.remote.leases import LeaseRecord
from ..._engine.remote.requests import (
    RETENTION,
    Batch,
    Dropped,
    Findings,
    Refused,
    Term,
    Verdict,
    Witness,
)
from ..._format.rows import Row, Write
from ..address import Address
from ..remote.link import ACCEPT, GONE, REPLICA, Link, findings, raw
from ..upgrade import FORMAT
from .binary import BYTEA, FALSE, TEXT, TRUE, bigint, bigints, float8, strings
from .connection import Connection, Failed

_MOST_LOCKS = 32  # a larger batch locks the whole journal, since the server's lock table is small
_VERDICTS = {verdict.to_bytes(4): verdict for verdict in Verdict}
_NO_ROW = Row("", 0, "", "", "")
_REFUSALS = {"25006": REPLICA, "3F000": GONE, "42P01": GONE, "42883": GONE}  # by SQLSTATE
# Connection, prepared statement gone, rollback, too many clients, lock, shutdown.
_TRANSIENT = ("08", "26000", "40", "53300", "55P03", "57")
_NO_FSYNC = (
    f"the server has fsync = off and may forget. Set fsync = on, {ACCEPT}. On Neon, whose storage "
    "keeps commits safe without that setting, trust_server=true is the right choice"
)

# What the functions need. SET clauses of their own would be applied and undone in every call.
_SETTINGS = {
    "client_min_messages": "warning",  # only a warning tells that a standby was not waited for
    "lock_timeout": "10s",
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",  # a plan may be cached while the tables are tiny
    "jit": "off",
}
_SET = ", ".join(f"set_config('{name}', '{value}', {{local}})" for name, value in _SETTINGS.items())
_SET_FOR_SESSION = f"SELECT {_SET.format(local='false')}"
# This is $1, and as an argument it is evaluated before the function starts.
_OURS_AFTER_SETTING = f"(ARRAY[$1, {_SET.format(local='true')}])[1]"

_ROWS = "SELECT id, version::text, parent, flag, data, {keys} FROM "
_READ = _ROWS + "{ns}.read({ours}, $2)"
_SCAN = _ROWS + "{ns}.scan({ours}, $2, $3, $4, $5)"
_RANGE = _ROWS + "{ns}.range({ours}, $2, $3, $4)"
_COMMIT = "SELECT {ns}.commit({ours}, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)"
_COMMIT_IN_FORMAT_1 = "SELECT {ns}.commit({ours}, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
_AUDIT = "SELECT is_marked, accepted_ago, serials FROM {ns}.audit({ours}, $2)"
_RENEW = "SELECT {ns}.renew({ours}, $2, $3, $4, $5, $6)"
_LEASE = "SELECT term, lapsed, note FROM {ns}.lease({ours}, $2)"
_INSPECT = """
SELECT extract(epoch FROM clock_timestamp())::text, pg_is_in_recovery()::text,
    current_setting('fsync'), current_setting('transaction_isolation'), pg_backend_pid()::text
"""
_EXISTS = "SELECT FROM pg_catalog.pg_tables WHERE schemaname = '{name}' AND tablename = 'journal'"
_CREATE = """
DO $create$ BEGIN
    PERFORM pg_advisory_xact_lock({lock}), set_config('synchronous_commit', 'on', true);
    SET LOCAL client_min_messages = warning;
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
_RECEIPTS = """
SELECT md5(coalesce(string_agg(sender || ':' || serial, ' ' ORDER BY sender), ''))
FROM {ns}.receipts
"""
# Every request reads the table `journal` first. So this waits for those under way, and holds back
# the others until the upgrade has ended. The timeouts free them if we stall.
_LOCK_OUT = """
DO $$ BEGIN
    SET LOCAL lock_timeout = '5s';
    SET LOCAL idle_in_transaction_session_timeout = '60s';
    SET LOCAL synchronous_commit = on;
    SET LOCAL client_min_messages = warning;
    LOCK {ns}.journal;
END $$
"""
_SET_KEYS = """
WITH changed AS (
    UPDATE {ns}.entries SET keys = given.keys FROM unnest($1::bytea[], $2::bytea[]) given (id, keys)
    WHERE entries.id = given.id RETURNING given.*
) SELECT {ns}.reindex(id, '', keys) FROM changed
"""
_KEYS_AT_ONCE = 5000


class PostgresLink(Link):
    def __init__(self, address: Address, timeout: float) -> None:
        self.timeout = timeout
        self._address = address
        self._schema = f'"{address.namespace}"'
        self._journal_lock = zlib.crc32(raw(address.namespace)) << 31
        self._is_direct = False
        self._prepared: dict[tuple[str, int], bytes] = {}  # statement and format -> name
        self._connection = Connection(address, timeout)
        self._pq = self._connection.pq

    def inspect(self) -> float:
        [(now, replica, fsync, isolation, pid)] = self._query(_INSPECT)
        # A pooler, which may swap the session at any time, greets us with a made-up process id.
        self._is_direct = int(pid) == self._pq.backend_pid
        if replica == b"true":
            raise Refused(REPLICA)
        if fsync != b"on" and not self._address.trusted:
            raise Refused(_NO_FSYNC)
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
        self._query(
            _CREATE.format(
                lock=self._journal_lock,
                exists=_EXISTS.format(**names),
                definitions=self._script(1) + self._script(2),
                journal=journal,
                **names,
            )
        )

    def _script(self, format: int) -> str:
        source = resources.files(__package__).joinpath(f"format-{format}.sql").read_text("utf-8")
        return source.format(ns=self._schema, retention=RETENTION)

    def digest_receipts(self) -> str:
        return str(self._query(_RECEIPTS.format(ns=self._schema))[0][0].decode())

    def upgrade(self, receipts: str, keys: dict[str, tuple[str, ...]]) -> bool:
        self._query("BEGIN")
        try:
            upgraded = self._upgrade(receipts, keys)
        except Refused:  # after any other error the link is closed
            self._query("ROLLBACK")
            raise
        self._query("COMMIT")
        return upgraded

    def _upgrade(self, receipts: str, keys: dict[str, tuple[str, ...]]) -> bool:
        self._query(_LOCK_OUT.format(ns=self._schema))
        found = self.identify()
        if found is None or found[1] != self.journal:
            raise Refused(GONE)
        if found[0] >= FORMAT:
            return True
        if self.digest_receipts() != receipts:
            return False
        self._query(f"DO $upgrade$ BEGIN {self._script(2)} END $upgrade$")
        self._set_keys(keys)
        self._query(f"UPDATE {self._schema}.journal SET format = {FORMAT}")
        return True

    def _set_keys(self, keys: dict[str, tuple[str, ...]]) -> None:
        ids, joined = list(map(raw, keys)), [raw(" ".join(some)) for some in keys.values()]
        for start in range(0, len(ids), _KEYS_AT_ONCE):
            pages = (column[start : start + _KEYS_AT_ONCE] for column in (ids, joined))
            self._query(_SET_KEYS.format(ns=self._schema), *(strings(BYTEA, one) for one in pages))

    def read(self, id: str) -> Row | None:
        found = self._call(_READ, raw(id))
        return self._row_from(*found[0]) if found else None

    def scan(self, parent: str | None, flag: str | None, after: str, limit: int) -> list[Row]:
        filters = [None if one is None else raw(one) for one in (parent, flag)]
        found = self._call(_SCAN, *filters, raw(after), bigint(limit))
        return [self._row_from(*fields) for fields in found]

    def range(self, after: str, before: str, limit: int) -> list[Row]:
        found = self._call(_RANGE, raw(after), raw(before), bigint(limit))
        return [self._row_from(*fields) for fields in found]

    def commit(self, batch: Batch) -> Verdict:
        sender, serial, writes, term, sync, after, mark, witnesses = batch
        versions: list[int] = []
        texts: list[bytes] = []
        for id, expected, row, _ in writes:
            _, version, parent, flag, data, keys = row or _NO_ROW
            versions += expected, version
            texts += raw(id), raw(parent), raw(flag), raw(data), raw(" ".join(keys))
        earlier_sender, earlier_serial = after or ("", 0)
        process, term_number = term or ("", 0)
        arguments = [
            sender.encode(),
            bigint(serial),
            earlier_sender.encode(),
            bigint(earlier_serial),
            process.encode(),
            bigint(term_number),
            TRUE if sync else FALSE,
            bigints(self._locks(writes)),
            bigints(versions, columns=2),
            strings(BYTEA, texts, columns=5),
        ]
        if self.format == FORMAT:
            arguments += bigint(mark), _senders(witnesses), bigints([one[1] for one in witnesses])
        statement = _COMMIT if self.format == FORMAT else _COMMIT_IN_FORMAT_1
        [(verdict,)] = self._call(statement, *arguments)
        return _VERDICTS[verdict]

    def audit(self, witnesses: Sequence[Witness]) -> Findings:
        if self.format < FORMAT:
            return Findings()
        [(marked, accepted_ago, serials)] = self._call(_AUDIT, _senders(witnesses))
        return findings(witnesses, serials.split(), marked == TRUE, accepted_ago)

    def _locks(self, writes: Sequence[Write]) -> list[int]:
        """The keys to lock in order, inverted where shared. The whole journal's is the lowest."""
        journal = self._journal_lock
        if len(writes) > _MOST_LOCKS:
            return [journal]
        exclusive = {journal: False}
        for id, _, row, _ in writes:
            key = journal | zlib.crc32(raw(id)) >> 1 | 1
            exclusive[key] = exclusive.get(key) or row is not None
        return [key if exclusive[key] else ~key for key in sorted(exclusive)]

    def renew(self, term: Term, seconds: float, note: str, *, first: bool) -> bool:
        granted = self._call(
            _RENEW,
            term.process.encode(),
            bigint(term.number),
            float8(seconds),
            note.encode(),
            TRUE if first else FALSE,
        )
        return granted == [[TRUE]]

    def lease(self, process: str) -> LeaseRecord | None:
        for term, lapsed, note in self._call(_LEASE, process.encode()):
            return LeaseRecord(int.from_bytes(term), lapsed == FALSE, note.decode())
        return None

    def release(self, process: str) -> None:
        self._query(f"DELETE FROM {self._schema}.leases WHERE process = $1", process.encode())

    def close(self) -> None:
        self._connection.close()

    def _call(self, statement: str, *arguments: bytes | None) -> list[list[Any]]:
        """Call a function of format-2.sql, with a prepared statement if the session is ours."""
        ours = self.journal if self.format == 1 else f"{self.format}:{self.journal}"
        values = [raw(ours), *arguments]
        if not self._is_direct:
            return self._query(self._filled(statement, _OURS_AFTER_SETTING), *values)
        name = self._prepared.get((statement, self.format)) or self._prepare(statement)
        return self._exchange(self._pq.send_query_prepared, name, values, [1] * len(values), 1)

    def _prepare(self, statement: str) -> bytes:
        """A session that lost the settings would lack the statement too, so its call would fail."""
        if not self._prepared:
            self._query(_SET_FOR_SESSION)
        name = os.urandom(8).hex().encode()
        self._exchange(self._pq.send_prepare, name, raw(self._filled(statement, "$1")))
        self._prepared[statement, self.format] = name
        return name

    def _filled(self, statement: str, ours: str) -> str:
        keys = "''::bytea" if self.format == 1 else "keys"
        return statement.format(ns=self._schema, ours=ours, keys=keys)

    def _query(self, statement: str, *values: bytes | None) -> list[list[Any]]:
        request = raw(statement), list(values), None, [1] * len(values), 1
        return self._exchange(self._pq.send_query_params, *request)

    def _exchange(self, send: Callable[..., None], *request: object) -> list[list[Any]]:
        """One round trip. Arguments and columns are in PostgreSQL's binary form."""
        try:
            return self._connection.exchange(self.timeout, send, *request)
        except Failed as failure:
            if failure.sqlstate.startswith(_TRANSIENT):
                raise Dropped(str(failure)) from None
            known = _REFUSALS.get(failure.sqlstate) if self.journal else None
            advice = f"{failure}. Put that right on the server, then try again"
            raise Refused(known or advice) from None


def _senders(witnesses: Sequence[Witness]) -> bytes:
    return strings(TEXT, [sender.encode() for sender, _ in witnesses])
