"""Which method changed what, so that a record leaves out the writes of unfinished ones.

Methods share one state object, as on stock, and this only watches it. A change belongs to the
method that has just read `self.state`, or else to the next one that reads it or ends. If
none does so soon, it was made through a reference, and could be that of any method that has one.
"""

import asyncio
import contextlib
import copy
import dataclasses
import itertools
import threading
import time
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from ._flows_state import Image, difference, image_of, same

_JUST_NOW = 0.02  # seconds
_WATCH = 0.05  # seconds between looks for a change that nobody has claimed
_ABSENT = object()


class Writes:
    def __init__(self, flow: Any) -> None:
        self._flow, self._loop = flow, asyncio.get_running_loop()
        self._lock = threading.RLock()
        self._seen: Image = {}
        self._changes: list[tuple[set[object], Image, Image]] = []  # with who may have made each
        self._running: set[object] = set()
        self._readers: dict[object, None] = {}  # the running ones, latest last
        self._writer: object = None
        self._reads = 0
        self._timed = self._watching = False
        # The unfinished methods, and fields, whose changes may be in the image that `end` gave.
        self.doubts: dict[Any, str] = {}

    def start(self, method: object) -> None:
        with self._lock:
            if not self._running:
                self._seen = image_of(self._flow, self._seen)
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
            if len(self._readers) > 1 and not self._watching:
                self._watching = True
                self._later(_WATCH, self._watch, None)

    def end(self, method: object, *, returned: bool) -> Image:
        """The state without the writes of the methods that have not returned."""
        with self._lock:
            self._look(method)
            self._running.discard(method)
            self._readers.pop(method, None)
            if self._writer is method:
                self._writer = None
            if returned:
                self.doubts = {
                    other: ", ".join(map(str, itertools.chain(*difference(before, after))))
                    for makers, before, after in self._changes
                    if method in makers
                    for other in makers - {method}
                }
                self._changes = [one for one in self._changes if method not in one[0]]
            image = self._seen
            for _, before, after in reversed(self._changes):
                image = _undo(image, before, after)
            return image

    def _look(self, method: object) -> None:
        before, self._seen = self._seen, image_of(self._flow, self._seen)
        if not same(before, self._seen):
            known = self._writer or (method in self._readers and method)
            makers = {known} if known else set(self._readers) or {method}
            self._changes.append((makers, before, self._seen))

    def _watch(self, suspect: Image | None) -> None:
        """`suspect` is the image from which the state already differed at the last look."""
        with self._lock:
            self._watching = len(self._readers) > 1
            if not self._watching:
                return
            began, idle = time.monotonic(), self._writer is None
            if idle and suspect is self._seen:
                self._look(None)
            differs = idle and not same(self._seen, image_of(self._flow, self._seen))
            pause = max(_WATCH, 20 * (time.monotonic() - began))  # a large state is slow to copy
            self._later(pause, self._watch, self._seen if differs else None)

    def _later(self, *call: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the thread has outlived its loop
            self._loop.call_soon_threadsafe(lambda: self._loop.call_later(*call))

    def _start_timer(self) -> None:
        if not self._timed:
            self._timed = True
            self._later(_JUST_NOW, self._settle, self._reads)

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
