"""The journal in use."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._format.rows import Durability, Row, Write
from .._stores import holders, location
from .._stores.group_commit import GroupCommitter
from .._stores.store import Store
from .encryption import EncryptionGuard

let_go = holders.let_go

_OPEN_FILES_CANNOT_BE_DELETED = sys.platform == "win32"


class Journal:
    """A store that is opened on first use."""

    def __init__(self, url: str, *, create: bool = True, announce: bool = False) -> None:
        self.url = url
        self.pid = os.getpid()
        self.names: dict[tuple[str, str], Hashable] = {}  # default name -> who uses it
        self.is_default = announce
        self.ambient: dict[str, Any] = {}  # RESUMABLE_RUN_ID -> its scope in this process
        self.opened: Store | None = None
        self.process: str | None = None
        # For a local store. Reads have their own, so that they never wait for an fsync.
        self.writer: GroupCommitter | None = None
        self.reader: GroupCommitter | None = None
        self.last_key_was_new = False  # if so, the next probably is too
        self.guard = EncryptionGuard()
        self._options = {"create": create, "announce": announce}

    @property
    def store(self) -> Store:
        if self.opened is None:
            # Made only now: gevent patches a worker after the fork, and an older lock would
            # block all its greenlets, including the one that holds it.
            with vars(self).setdefault("_opening", threading.Lock()):
                if self.opened is None:
                    store = (_stand_in or location.open_store)(self.url, **self._options)
                    if store.is_local:
                        self.writer, self.reader = GroupCommitter(store), GroupCommitter(store)
                    self.opened = store
        return self.opened

    def commit(self, writes: Sequence[Write], durability: Durability) -> bool:
        committer = self.writer or self.store
        return self.admit(writes, durability, None) and committer.commit(writes, durability)

    def admit(self, writes: Sequence[Write], durability: Durability, unread: str | None) -> bool:
        """Whether to try a commit. `unread` is an id that it inserts, and nobody has looked for."""
        if unread is not None and self.peek(unread) is not None:
            return False  # a replay, which the guard must not refuse
        if self.guard.is_due(writes, durability):
            self.guard.check(self.store)
        return True

    def peek(self, id: str) -> Row | None:
        row = self.store.read(id)
        self.last_key_was_new = row is None
        return row

    def hold(self) -> str:
        """Return an owner token that is alive until `let_go`, or until this process dies."""
        self.process = self.store.process()  # it changes when a lease has lapsed
        return holders.hold(self.process)

    def alive(self, owner: str | None) -> bool:
        if not owner:
            return False
        here = holders.holds(owner)
        return self.store.holds(owner) if here is None else here

    def reopened(self) -> "Journal":
        """The same journal for a forked child, which must not use its parent's connections."""
        journal = Journal(self.url, **self._options)
        journal.names = self.names
        return journal


_stand_in: Callable[..., Store] | None = None
_configured: Journal | None = None
_implied: dict[str, Journal] = {}  # by the value of RESUMABLE_URL


def configure(url: str | os.PathLike[str] | None) -> None:
    """Choose the journal for this process. It is opened on first use.

    `None` goes back to `RESUMABLE_URL`, or else `.resumable/journal.db` in the project root.
    A run that has started keeps its journal, whose files close once nothing uses it. Each call
    with `memory://` starts an empty one.
    """
    global _configured
    was_open = any(journal and journal.opened for journal in (_configured, *_implied.values()))
    _configured = None if url is None else Journal(location.normalize(url))
    _implied.clear()
    if was_open and _OPEN_FILES_CANNOT_BE_DELETED:
        gc.collect()  # the traceback of a handled error may be all that still holds it


def stand_in(open_store: Callable[..., Store]) -> None:
    """From now on, open every journal of this process with this, even after `configure`."""
    global _stand_in
    _stand_in = open_store
    _reopen()


def is_located() -> bool:
    """Whether `current` can answer without reading the file system."""
    return _configured is not None or os.environ.get("RESUMABLE_URL", "") in _implied


def current() -> Journal:
    if _configured is not None:
        return _configured
    url = os.environ.get("RESUMABLE_URL")
    journal = _implied.get(url or "")
    if journal is None:
        found = location.normalize(url) if url else location.default_url()
        journal = _implied.setdefault(url or "", Journal(found, announce=not url))
    return journal


def _reopen() -> None:
    global _configured
    _configured = _configured and _configured.reopened()
    _implied.update({url: journal.reopened() for url, journal in _implied.items()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen)
