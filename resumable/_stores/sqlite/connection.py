"""SQLite connections that are never carried across fork(), and what their errors mean."""

import contextlib
import io
import os
import sqlite3
import sys
import threading
import time
import weakref
from pathlib import Path

from ..._errors import Corrupt, Invalid, ResumableError, Unavailable
from .. import forking
from . import locks

# Decoding fails when SQLite quotes a damaged schema in its message.
FAILURES = (sqlite3.Error, OSError, UnicodeError)

_sync_data = getattr(os, "fdatasync", os.fsync)

_DAMAGE = {
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,  # our statements are fixed, so the schema is not what we wrote
    sqlite3.SQLITE_NOTADB,
}


def damaged(path: str, how: object) -> Corrupt:
    return Corrupt(
        f"The journal {path} is damaged ({how}). Restore it from a backup; starting an empty "
        "one would let finished effects fire again."
    )


def explain(path: str, error: Exception) -> ResumableError:
    """Turn one of FAILURES into an error of ours."""
    if isinstance(error, UnicodeEncodeError):
        return Invalid("The journal cannot hold text with a lone surrogate. Remove or escape it.")
    if isinstance(error, UnicodeDecodeError) or str(error).startswith("Could not decode"):
        return damaged(path, "it holds text that is not UTF-8")
    if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
        return damaged(path, error)
    return Unavailable(
        f"The journal {path} cannot be used ({error}). Check that it is on a local disk with "
        "free space, that this user can write to it and its folder, and that no other program "
        "holds it locked."
    )


class Connection:
    """A connection that is opened on demand and used only under `lock`.

    SQLite tracks file locks per process, so a child that inherits an open connection believes
    it holds locks that it does not. All connections are therefore closed just before a fork.
    """

    def __init__(self, path: str, options: str = "mode=rw") -> None:
        self._path = path
        self._uri = f"{Path(path).as_uri()}?{options}"
        if not self._uri.startswith("file:///"):  # SQLite wants a UNC host as part of the path
            self._uri = self._uri.replace("file://", "file:////", 1)
        self.lock = threading.RLock()
        self.db: sqlite3.Connection | None = None
        self.log: io.FileIO | None = None  # its write-ahead log, on which SQLite keeps no locks
        self.ready: sqlite3.Connection | None = None  # `db`, once it has been checked
        with _forking:
            _connections.add(self)

    def open(self) -> sqlite3.Connection:
        self.close()
        self._check_side_files()
        self.db = sqlite3.connect(
            self._uri,
            timeout=locks.LOCK_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        return self.db

    def finish_opening(self) -> sqlite3.Connection:
        assert self.db is not None
        self.log = io.FileIO(self._path + "-wal", "r+")  # Windows syncs only what it may write
        self.ready = self.db
        return self.db

    def sync_log(self) -> None:
        assert self.log is not None
        if sys.platform == "darwin":
            import fcntl

            with contextlib.suppress(OSError):  # a plain fsync stops at the drive's cache
                fcntl.fcntl(self.log, fcntl.F_FULLFSYNC)
                return
        _sync_data(self.log)

    def _check_side_files(self) -> None:
        """Refuse a journal whose log or index is missing while someone has it open.

        SQLite would make new ones, and neither user would see the other's commits.
        """
        deadline = time.monotonic() + locks.LOCK_TIMEOUT
        while not all(os.path.exists(self._path + suffix) for suffix in ("-wal", "-shm")):
            if not self._is_open_elsewhere():
                return
            if time.monotonic() > deadline:  # opening and closing look the same, but briefly
                raise Unavailable(
                    f"The -wal or -shm file of {self._path} was deleted while the journal was in "
                    "use, or another program holds it locked. Let every process that uses it "
                    "exit, without killing it, and start them again."
                )
            time.sleep(0.001 + os.urandom(1)[0] / 50_000)  # so that racing openers fall out of step

    def _is_open_elsewhere(self) -> bool:
        with contextlib.closing(sqlite3.connect(self._uri, timeout=0, uri=True)) as probe:
            try:
                probe.execute("PRAGMA locking_mode = EXCLUSIVE")  # needs no index
                probe.execute("PRAGMA schema_version")
            except sqlite3.Error as error:  # any other trouble is for the real connection to tell
                return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
        return False

    def log_is_in_place(self) -> bool:
        return self.log is not None and locks.is_in_place(self.log.fileno(), self.log.name)

    def close(self, *, wait: bool = True) -> None:
        if wait:
            with self.lock:
                self.ready, db, log, self.db, self.log = None, self.db, self.log, None, None
                if log is not None:
                    log.close()
                if db is not None:
                    db.close()
        elif self.lock.acquire(blocking=False):
            try:
                self.close()
            finally:
                self.lock.release()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_held: list[Connection] = []
_forking = threading.RLock()


def _before_fork() -> None:
    _forking.acquire()
    for connection in list(_connections):
        connection.lock.acquire()  # waits for a commit in another thread
        _held.append(connection)
        connection.close()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _forking.release()


def _in_child() -> None:
    global _forking
    _forking = threading.RLock()
    _held.clear()
    for connection in list(_connections):
        connection.lock = threading.RLock()
        connection.close()  # still open only if a server written in C skipped _before_fork


forking.register(before=_before_fork, in_parent=_after_fork, in_child=_in_child)
