"""Which method changed what, so that a record leaves out the writes of unfinished ones.

Methods share one state object, as on stock, and this only watches it. A change belongs to the
method that has just read `self.state`, or else to the next one that reads it or ends.
"""

import asyncio
import contextlib
import copy
import dataclasses
import threading
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from ._flows_state import Image, image_of, same

_JUST_NOW = 0.02  # seconds
_ABSENT = object()


class Writes:
    def __init__(self, flow: Any) -> None:
        self._flow, self._loop = flow, asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._seen: Image = {}
        self._changes: list[tuple[object, Image, Image]] = []
        self._running: set[object] = set()
        self._readers: dict[object, None] = {}  # the running ones, latest last
        self._writer: object = None
        self._reads = 0
        self._timed = False

    def start(self, method: object) -> None:
        with self._lock:
            if not self._running:
                self._seen = image_of(self._flow)
            elif self._writer is not None:
                self._start_timer()
            self._running.add(method)

    def read(self, method: object) -> None:
        with self._lock:
            if method not in self._running:
                return
            if method is not self._writer:
                if self._readers.keys() - {method}:
                    self._look(method)
                self._readers.pop(method, None)
                self._readers[method], self._writer = None, method
            self._reads += 1
            if len(self._running) > 1:
                self._start_timer()

    def end(self, method: object, *, returned: bool) -> Image:
        """The state without the writes of the methods that have not returned."""
        with self._lock:
            self._look(method)
            self._running.discard(method)
            self._readers.pop(method, None)
            if self._writer is method:
                self._writer = None
            if returned:
                self._changes = [one for one in self._changes if one[0] is not method]
            image = self._seen
            for _, before, after in reversed(self._changes):
                image = _undo(image, before, after)
            return image

    def _look(self, method: object) -> None:
        before, self._seen = self._seen, image_of(self._flow)
        if not same(before, self._seen):
            likely = method if method in self._readers else next(reversed(self._readers), method)
            self._changes.append((self._writer or likely, before, self._seen))

    def _start_timer(self) -> None:
        if not self._timed:
            self._timed = True
            with contextlib.suppress(RuntimeError):  # the thread has outlived its loop
                later = self._loop.call_later
                self._loop.call_soon_threadsafe(later, _JUST_NOW, self._settle, self._reads)

    def _settle(self, reads: int) -> None:
        with self._lock:
            self._timed = False
            if reads != self._reads:
                self._start_timer()
            elif self._writer is not None:
                self._look(self._writer)
                self._writer = None


def _undo(now: Any, before: Any, after: Any) -> Any:
    """Take one change out of a value that others may have changed since."""
    if same(before, after):
        return now
    if same(now, after):
        return before
    kind = type(now)
    if kind is type(after) and before is _ABSENT and kind in (int, float, list, dict, set):
        before = kind()
    if not (kind is type(before) is type(after)):
        return now
    if isinstance(now, dict):
        undone = {
            k: _undo(now.get(k, _ABSENT), before.get(k, _ABSENT), after.get(k, _ABSENT))
            for k in {**now, **before}
        }
        return {k: value for k, value in undone.items() if value is not _ABSENT}
    if isinstance(now, BaseModel) or (dataclasses.is_dataclass(now) and hasattr(now, "__dict__")):
        twin = copy.copy(now)
        vars(twin).update(_undo(vars(now), vars(before), vars(after)))
        return twin
    if kind in (int, float, Decimal):
        return now - (after - before)
    if kind is set:
        return now - (after - before) | (before - after)
    if kind in (list, str) and after[: len(before)] == before and now[: len(after)] == after:
        return before + now[len(after) :]
    if kind is list and len(now) == len(before) == len(after):
        return list(map(_undo, now, before, after))
    if kind is list:
        added = [item for item in after if item not in before]
        return [item for item in now if item not in added] + [i for i in before if i not in after]
    return now
