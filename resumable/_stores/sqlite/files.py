"""Noticing that a journal's files were deleted or replaced while we have them open."""

import os

from ..._errors import Unavailable
from .connection import damaged
from .locks import LockFile, identity, is_in_place


class Files:
    """Which files the journal and its lock were when a store opened them."""

    def __init__(self, path: str, lock: LockFile) -> None:
        self._path, self._lock = path, lock
        self._stamp = lock.stamp()
        self._identity = identity(os.stat(path))

    def check(self) -> None:
        """Writing to a deleted file succeeds, and nobody would ever read it."""
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            raise replaced(self._path) from None
        if identity(status) != self._identity:
            raise replaced(self._path)
        if not status.st_size:
            raise damaged(self._path, "it held records and is now empty")
        self.check_lock()

    def check_lock(self) -> None:
        if not is_in_place(self._lock.fd, self._lock.path):
            raise replaced(self._lock.path)

    def check_stamp(self) -> None:
        """Like `check`, for a file that we may not have open: a new one can reuse its inode."""
        self.check()
        if self._lock.stamp() != self._stamp:
            raise replaced(self._path)


def replaced(path: str) -> Unavailable:
    return Unavailable(
        f"{path} was deleted or replaced while the journal was in use. Stop every process "
        "that uses the journal, restore it if it is gone, and start them again. (Copying or "
        "reading a journal's files from a process that uses it can also cause this.)"
    )
