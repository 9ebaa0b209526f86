"""The default journal: one SQLite file, shared by the processes of one host."""

import io
import os
import sqlite3
import weakref
from collections.abc import Sequence

from .._errors import Corrupt, Unavailable
from .._protocol.rows import ABSENT, Row, Write
from . import liveness, schema
from .connection import FAILURES, Connection, damaged, explain
from .locks import identity
from .store import Store

_PRAGMAS = (
    "fullfsync = ON",  # a plain fsync on macOS stops at the drive's cache
    "cell_size_check = ON",
    "mmap_size = 0",  # a mapped file that is truncated kills the process
    "journal_size_limit = 16777216",  # give back the space that a huge commit took
)
_COLUMN_TYPES = (str, int, str, str, str)


class SQLiteStore(Store):
    def __init__(
        self,
        path: str,
        *,
        create: bool = True,
        announce: bool = False,
        layout: schema.Layout = schema.ROWS,
    ) -> None:
        self._path = path = os.path.realpath(path)  # every alias must find the same lock file
        self._layout = layout
        table, id, data = layout.table, layout.id, layout.data
        columns = f"{id}, version, parent, flag, {data}"
        names = "".join(f", {name}" for name, _ in layout.constants)
        values = "".join(f", {value}" for _, value in layout.constants)
        self._select = f"SELECT {columns} FROM {table} WHERE "
        self._read = f"{self._select}{id} = ?"
        self._version = f"SELECT version FROM {table} WHERE {id} = ?"
        self._insert = f"INSERT INTO {table} ({columns}{names}) VALUES (?, ?, ?, ?, ?{values})"
        self._update = (
            f"UPDATE {table} SET version = ?, flag = ?, {data} = ? WHERE {id} = ? AND version = ?"
        )
        # Reads share the writer's connection, whose cache is warm, unless a commit is using it.
        self._main, self._spare = Connection(path), Connection(path)
        self._committing = self._closed = False
        self._inserted = 0  # the number of the last row that this transaction added
        for connection in (self._main, self._spare):
            weakref.finalize(self, connection.close, wait=False)
        try:
            self._lock = schema.prepare(path, layout, create=create, announce=announce)
            self._stamp = self._lock.stamp()
            self._identity = identity(os.stat(path))
            with self._main.lock:
                self._connect(self._main)
        except FAILURES as error:
            raise explain(path, error) from error

    def read(self, id: str) -> Row | None:
        rows = self._query(self._read, (id,))
        return rows[0] if rows else None

    def scan(
        self, *, parent: str | None = None, flag: str | None = None, after: str = "", limit: int
    ) -> list[Row]:
        id = self._layout.id
        page = f"{id} > ? ORDER BY {id} LIMIT ?"
        if flag is not None:  # repeating the index's condition lets SQLite use it
            page = f"flag = ? AND flag != '' AND {page}"
            return self._query(self._select + page, (flag, after, limit))
        if parent is not None:
            return self._query(f"{self._select}parent = ? AND {page}", (parent, after, limit))
        return self._query(self._select + page, (after, limit))

    def commit(self, writes: Sequence[Write], *, sync: bool) -> bool:
        try:
            # SQLite checkpoints inside COMMIT, so the lock covers that too. Before 3.51.3 a
            # checkpoint that races a writer can lose commits.
            return self._lock.exclusively(self._transact, writes, sync)
        except FAILURES as error:
            raise explain(self._path, error) from error

    def process(self) -> str:
        try:
            return self._lock.token or liveness.process(self._lock)
        except OSError as error:
            raise explain(self._path, error) from error

    def alive(self, process: str) -> bool:
        try:
            self._check_file(self._lock.path, self._lock.identity)
            return liveness.alive(self._lock, process)
        except OSError as error:
            raise explain(self._path, error) from error

    def close(self) -> None:
        self._closed = True
        self._spare.close()
        self._main.close()

    def _connect(self, connection: Connection) -> sqlite3.Connection:
        if connection.db is not None and connection.log is not None:
            return connection.db
        if self._closed:
            raise Unavailable(f"The journal {self._path} was closed. Open it again.")
        self._check_journal()
        if self._lock.stamp() != self._stamp:  # a new file can reuse the old one's inode
            raise self._replaced(self._path)
        db = connection.open()
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}").fetchall()
        schema.use_wal(self._path, db)
        self._check_version(db)
        self._check_nothing_lost(db)
        connection.log = io.FileIO(self._path + "-wal")
        return db

    def _query(self, sql: str, parameters: tuple[object, ...]) -> list[Row]:
        connection = self._spare if self._committing else self._main
        try:
            with connection.lock:
                cursor = self._connect(connection).cursor()
                try:
                    rows = cursor.execute(sql, parameters).fetchall()
                finally:
                    cursor.close()  # or a traceback could keep an old snapshot open
        except FAILURES as error:
            raise explain(self._path, error) from error
        for row in rows:
            if tuple(map(type, row)) != _COLUMN_TYPES:
                raise damaged(self._path, "a row holds a value of the wrong type")
        return list(map(Row._make, rows))

    def _transact(self, writes: Sequence[Write], sync: bool) -> bool:
        main = self._main
        with main.lock:
            db = self._connect(main)
            self._check_journal()
            if not main.log_is_in_place():
                raise self._replaced(self._path + "-wal")
            if main.sync != sync:
                main.sync = None
                db.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
                main.sync = sync
            try:
                self._committing, self._inserted = True, 0
                db.execute("BEGIN IMMEDIATE")
                version = self._check_version(db)
                # No loop statement here: Python 3.13.0 skips `finally` and `with` if a signal
                # arrives as a loop jumps back.
                if not all(self._apply(db, write) for write in writes):
                    return False
                if sync and not any(row and row.version != old for _, old, row in writes):
                    # SQLite syncs only if something changed, but earlier commits count on it.
                    db.execute(f"PRAGMA user_version = {version}")
                db.execute("COMMIT")
                if sync and self._inserted:
                    self._lock.set_rows_synced(self._inserted)
                return True
            finally:
                self._committing = False
                db.rollback()  # does nothing after COMMIT

    def _apply(self, db: sqlite3.Connection, write: Write) -> bool:
        id, expected, row = write
        if row is None:
            return self._stored_version(db, id) == expected
        if expected != ABSENT:
            change = (row.version, row.flag, row.data, id, expected)
            return db.execute(self._update, change).rowcount == 1
        try:
            self._inserted = db.execute(self._insert, row).lastrowid or 0
        except sqlite3.IntegrityError:
            if self._stored_version(db, id) == ABSENT:
                raise damaged(self._path, f"row {id} exists but cannot be read") from None
            return False
        return True

    def _stored_version(self, db: sqlite3.Connection, id: str) -> object:
        found = db.execute(self._version, (id,)).fetchall()
        return found[0][0] if found else ABSENT

    def _check_version(self, db: sqlite3.Connection) -> int:
        """A newer release may upgrade the journal while we have it open."""
        version: int = db.execute("PRAGMA user_version").fetchall()[0][0]
        schema.check_version(self._path, self._layout, version)
        return version

    def _check_nothing_lost(self, db: sqlite3.Connection) -> None:
        """SQLite takes a damaged frame for the end of its log, and drops the rest in silence."""
        expected = self._lock.rows_synced()
        found = db.execute(f"SELECT max(rowid) FROM {self._layout.table}").fetchall()[0][0] or 0
        if found < expected:
            raise Corrupt(
                f"The journal {self._path} is damaged or out of date: it has lost its last "
                f"{expected - found} entries or more, whose effects could fire again. Put back its "
                "-wal file if that was removed. Otherwise check with your providers what fired, "
                f"stop every program that uses it, and delete {self._lock.path} to go on."
            )

    def _check_journal(self) -> None:
        """Writing to a deleted file succeeds, and nobody would ever read it."""
        if not self._check_file(self._path, self._identity).st_size:
            raise damaged(self._path, "it held records and is now empty")
        self._check_file(self._lock.path, self._lock.identity)

    def _check_file(self, path: str, expected: tuple[int, int]) -> os.stat_result:
        try:
            status = os.stat(path)
        except FileNotFoundError:
            raise self._replaced(path) from None
        if identity(status) != expected:
            raise self._replaced(path)
        return status

    def _replaced(self, path: str) -> Unavailable:
        return Unavailable(
            f"{path} was deleted or replaced while the journal was in use. Stop every process "
            "that uses the journal, restore it if it is gone, and start them again. (Copying or "
            "reading a journal's files from a process that uses it can also cause this.)"
        )
