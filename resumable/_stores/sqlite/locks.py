"""The lock file beside a journal, and the write lock that its users take turns at."""

import _thread
import contextlib
import errno
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..._errors import Unavailable
from .. import forking

T = TypeVar("T")

LOCK_TIMEOUT = 30.0  # seconds to wait for a writer that does not let go

# Seconds between a writer's tries before it joins the queue. Turns taken in strict order cost
# a switch of process each, so the queue is only there to see that nobody starves.
_BACKOFF = (0, 0, 0.0001, 0.0005, 0.001, 0.002, 0.004, 0.004, 0.004, 0.004)

STAMP_SIZE = 16
_ROWS_SYNCED, _SYNC_FAILED = STAMP_SIZE, STAMP_SIZE + 8  # where the file keeps them
_HAS_LOSS, _LOSSES_ACCEPTED = 32, 33

# Locked bytes lie past the file's content, because Windows forbids reading them. Every release
# must agree on these offsets.
_QUEUE, _WRITE, PROBE, FIRST_PROCESS = range(1024, 1028)

if sys.platform == "win32":
    import msvcrt

    _POLL = 0.001

    def try_lock(fd: int, offset: int, *, shared: bool = False) -> bool:
        os.lseek(fd, offset, os.SEEK_SET)
        try:
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

    def unlock(fd: int, offset: int) -> None:
        os.lseek(fd, offset, os.SEEK_SET)
        with contextlib.suppress(PermissionError):  # it was not locked
            msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

    def _try_queue_and_write(fd: int) -> bool:
        return try_lock(fd, _QUEUE) and try_lock(fd, _WRITE)

    def _unlock_queue_and_write(fd: int) -> None:
        unlock(fd, _WRITE)
        unlock(fd, _QUEUE)

    def _read_at(file: "LockFile", offset: int, size: int) -> bytes:
        with file.mutex:
            os.lseek(file.fd, offset, os.SEEK_SET)
            return os.read(file.fd, size)

    def _write_at(file: "LockFile", data: bytes, offset: int) -> None:
        with file.mutex:
            os.lseek(file.fd, offset, os.SEEK_SET)
            os.write(file.fd, data)

else:
    import fcntl

    _POLL = 0.02

    def try_lock(fd: int, offset: int, size: int = 1, *, shared: bool = False) -> bool:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.lockf(fd, mode | fcntl.LOCK_NB, size, offset)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        return True

    def unlock(fd: int, offset: int) -> None:
        fcntl.lockf(fd, fcntl.LOCK_UN, 1, offset)

    def _try_queue_and_write(fd: int) -> bool:
        return try_lock(fd, _QUEUE, 2)  # they are neighbours, so one system call does

    def _unlock_queue_and_write(fd: int) -> None:
        fcntl.lockf(fd, fcntl.LOCK_UN, 2, _QUEUE)

    def _read_at(file: "LockFile", offset: int, size: int) -> bytes:
        return os.pread(file.fd, size, offset)

    def _write_at(file: "LockFile", data: bytes, offset: int) -> None:
        os.pwrite(file.fd, data, offset)


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def is_in_place(fd: int, path: str) -> bool:
    """Whether an open file is still the one that other processes would find at `path`."""
    try:
        # On Linux a stat makes the next write update the file's times. On ext4 without a journal
        # that adds a write to the next sync of any file whose inode is in the same block.
        if sys.platform == "linux" and os.readlink(f"/proc/self/fd/{fd}") == path:
            return True
    except OSError:
        pass
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


class LockFile:
    """This process's one handle on a lock file. Get it from `lock_file`.

    Closing any descriptor of a file drops the process's POSIX locks on it, so all stores share
    this one, and it stays open until the last of them calls `release`.
    """

    fd = -1

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        self.identity = identity(os.fstat(self.fd))
        self.users = 0  # guarded by `_opening`
        self.token: str | None = None  # set by liveness
        self.mutex = threading.RLock()  # guards the descriptor; never held while waiting to write
        self._turn = threading.RLock()  # among our threads, each of which has its own deadline
        self._woken = threading.Lock()
        self._wanted = self._queued = self._sync_failed = False
        self._last_write = 0.0

    def close(self, close: Callable[[int], None] = os.close) -> None:  # `os` is gone at exit
        fd, self.fd = self.fd, -1
        if fd >= 0:
            close(fd)

    __del__ = close

    def release(self) -> None:
        """Undo one `lock_file`. The last one closes the file, which ends this process's token."""
        with _opening:
            self.users -= 1
            if not (self.users or self._sync_failed):  # a failed sync may be known only here
                self.close()
                if _files.get(self.identity) is self:  # a forked child has handles of its own
                    del _files[self.identity]

    def stamp(self) -> bytes:
        """Return the file's first bytes, which name the journal once it has been set up."""
        return _read_at(self, 0, STAMP_SIZE)

    def rows_synced(self) -> int:
        """Return how many rows the journal is known to have held on disk."""
        return int.from_bytes(_read_at(self, _ROWS_SYNCED, 8))

    def set_rows_synced(self, rows: int) -> None:
        """This is not synced itself: if it is lost, it is only too low."""
        try:  # noqa: SIM105, since every effect comes through here
            _write_at(self, rows.to_bytes(8), _ROWS_SYNCED)
        except OSError:
            pass

    def sync_failed(self) -> bool:
        """Return whether the journal's log may lack something on disk, for all it says now."""
        return self._sync_failed or _read_at(self, _SYNC_FAILED, 1) == b"!"

    def set_sync_failed(self, failed: bool) -> None:
        self._sync_failed = failed
        with contextlib.suppress(OSError):
            _write_at(self, b"!" if failed else b"\0", _SYNC_FAILED)

    def has_loss(self) -> bool:
        """Return whether the journal was seen to lose commits, and nobody has accepted that."""
        return _read_at(self, _HAS_LOSS, 1) == b"!"

    def losses_accepted(self) -> int:
        return int.from_bytes(_read_at(self, _LOSSES_ACCEPTED, 8))

    def set_loss(self, has_loss: bool, accepted: int) -> None:
        _write_at(self, (b"!" if has_loss else b"\0") + accepted.to_bytes(8), _HAS_LOSS)
        os.fsync(self.fd)

    def set_stamp(self, stamp: bytes) -> None:
        with self.mutex:
            os.ftruncate(self.fd, 0)
            os.lseek(self.fd, 0, os.SEEK_SET)
            os.write(self.fd, stamp)
            os.fsync(self.fd)

    def exclusively(self, action: Callable[..., T], *args: object) -> T:
        """Call `action` under the write lock.

        Not a context manager: one written in Python can be interrupted before it cleans up.
        """
        arrived = time.monotonic()
        with self._turn:
            if self._wanted:
                raise Unavailable(
                    "The journal was written to from a signal handler or finalizer in the middle "
                    "of another write. Make that call from ordinary code."
                )
            try:
                if not self._try_in_turn():
                    self._wait(max(arrived, self._last_write) + LOCK_TIMEOUT)
                self._last_write = time.monotonic()
                return action(*args)
            finally:
                try:
                    self._release()
                except BaseException:
                    self._release()
                    raise

    def _try_in_turn(self) -> bool:
        """Whoever is next in line holds _QUEUE, so a busy writer cannot keep jumping ahead."""
        with self.mutex:
            self._wanted = True
            if self._queued:
                return False
            try:
                return _try_queue_and_write(self.fd)
            finally:
                unlock(self.fd, _QUEUE)

    def _wait(self, deadline: float) -> None:
        for delay in _BACKOFF:
            time.sleep(delay)
            if self._try_in_turn():
                return
        while True:
            self._join_queue()
            self._woken.acquire(timeout=_POLL)
            with self.mutex:
                # Trying out of turn gets us past a process that was stopped while in line.
                if try_lock(self.fd, _WRITE):
                    return
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Another process has held {self.path} for {LOCK_TIMEOUT:g} seconds. It may be "
                    "suspended or in a debugger: continue or end it, then try again."
                )

    def _release(self) -> None:
        """Starting over after an interruption is harmless."""
        with self.mutex:
            self._wanted = False
            if self._queued:
                unlock(self.fd, _WRITE)
            else:
                _unlock_queue_and_write(self.fd)

    def _join_queue(self) -> None:
        """The kernel's wait is prompt and fair but has no timeout, so a thread does it for us."""
        with self.mutex:
            if not self._queued and sys.platform != "win32":
                self._woken.acquire(blocking=False)
                with _opening:
                    self.users += 1  # the thread may outlast the store that it waits for
                try:
                    _thread.start_new_thread(self._stand_in_line, ())
                    self._queued = True
                except RuntimeError:  # with no thread to be had, we poll
                    self.release()

    def _stand_in_line(self) -> None:
        if sys.platform != "win32":
            try:
                fcntl.lockf(self.fd, fcntl.LOCK_EX, 1, _QUEUE)
                fcntl.lockf(self.fd, fcntl.LOCK_EX, 1, _WRITE)
            except OSError:  # the kernel takes threads on two journals for a deadlock
                time.sleep(_POLL)
        with self.mutex:
            self._queued = False
            unlock(self.fd, _QUEUE)
            if not self._wanted:
                unlock(self.fd, _WRITE)
            elif self._woken.locked():
                self._woken.release()
        self.release()


_files: dict[tuple[int, int], LockFile] = {}
_opening = threading.RLock()


def lock_file(path: str) -> LockFile:
    """Return this process's handle on the lock file at `path`, creating the file if need be."""
    with _opening:
        try:
            file = _files[identity(os.stat(path))]
        except (FileNotFoundError, KeyError):
            file = LockFile(path)
            file = _files.setdefault(file.identity, file)
        file.users += 1
        # A finalizer on this thread may have closed it since the look-up.
        return file if file.fd >= 0 else lock_file(path)


def close_all_in(folder: Path) -> None:
    """Close the lock files below a folder that is about to be deleted, whoever still has them."""
    with _opening:
        for file in list(_files.values()):
            if Path(file.path).is_relative_to(folder):
                _files.pop(file.identity, None)
                file.close()


def _forget_inherited() -> None:
    """A child must not keep its parent looking alive, nor share its token."""
    global _opening
    _opening = threading.RLock()
    for file in list(_files.values()):
        file.close()
    _files.clear()


forking.register(
    before=lambda: _opening.acquire(),
    in_parent=lambda: _opening.release(),
    in_child=_forget_inherited,
)
