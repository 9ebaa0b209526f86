"""A thread that works through a local store's waiting jobs, so that they share one fsync."""

from __future__ import annotations

import contextlib
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .._format.rows import Durability, Write
from .store import Store

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_IDLE = 1.0  # seconds after which the thread ends
_LARGEST_GROUP = 256  # other processes wait for a group to be written
_WAKING = 0.02  # seconds in which a group's threads usually wake each other


class Job:
    """Work for another thread. `wake` is called once it is done, on `loop` if there is one."""

    value: Any = None
    error: BaseException | None = None
    writes: Sequence[Write] | None = None  # set if it is a commit, which may join others
    durability = Durability.ORDERED
    admit: Callable[[], bool] | None = None  # if it gives False, the commit fails without a try
    wake_next: Callable[[], object] | None = None  # for its thread to call, once that is awake

    def __init__(
        self,
        work: Callable[[], Any],
        wake: Callable[[], object],
        loop: AbstractEventLoop | None = None,
    ) -> None:
        self._work, self.wake, self.loop = work, wake, loop
        self._claimed = threading.Lock()

    def claim(self) -> bool:
        """Take the job, to run it or to withdraw it. Only the first to ask gets it."""
        return self._claimed.acquire(blocking=False)

    def run(self) -> None:
        try:
            self.value = self._work()
        except BaseException as error:
            self.error = error

    def forget_work(self) -> None:
        """The thread holds its last jobs while it idles, and their work holds the journal."""
        del self._work
        self.admit = None

    def run_and_deliver(self) -> None:
        self.run()
        _deliver([self])

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class _Signal:
    """Wakes one thread. An Event is slower, and gevent may put in a queue that only wakes
    greenlets, even where threads are real."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def send(self) -> None:
        with contextlib.suppress(RuntimeError):  # it was sent before
            self._lock.release()

    def wait(self, timeout: float = -1) -> bool:
        return self._lock.acquire(timeout=timeout)


def _deliver(jobs: list[Job]) -> None:
    """Waking an event loop is slow, so each is woken once."""
    by_loop: dict[AbstractEventLoop | None, list[Job]] = {}
    for job in jobs:
        job.forget_work()
        by_loop.setdefault(job.loop, []).append(job)
    for loop, waiting in by_loop.items():
        if loop is None:
            _wake_in_turn(waiting)
        else:
            with contextlib.suppress(RuntimeError):  # it was closed, so nobody waits
                loop.call_soon_threadsafe(_wake, waiting)


def _wake(jobs: list[Job]) -> None:
    for job in jobs:
        job.wake()


def _wake_in_turn(jobs: list[Job]) -> None:
    """Each thread wakes the next. Woken at once, they would only fight over the interpreter."""
    *others, last = jobs
    for job, following in zip(others, jobs[1:], strict=True):
        job.wake_next = following.wake
    all_awake = _Signal()
    last.wake_next = all_awake.send
    jobs[0].wake()
    if not all_awake.wait(_WAKING):  # one was interrupted, or is slow
        _wake(jobs)


class GroupCommitter:
    """Runs jobs in order of arrival, on a thread that no signal handler can interrupt."""

    def __init__(self, store: Store) -> None:
        # An idle thread must not keep the files open. No proxy: a dead one breaks `isinstance`
        # for whoever goes through `gc.get_objects()`.
        self._reference = weakref.ref(store)
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._serving = threading.Lock()
        self._thread: int | None = None
        self._writers: set[int] = set()  # threads that are committing; the store has its own locks

    def commit(self, writes: Sequence[Write], durability: Durability) -> bool:
        """Commit on this thread, or together with those waiting if that would save time."""
        me = threading.get_ident()
        if me in self._writers or me == self._thread:  # in a signal handler or a finalizer
            return self._store.commit(writes, durability)
        if not self._writers or (durability is not Durability.SYNCED and self._has_one_caller):
            try:
                self._writers.add(me)
                return self._store.commit(writes, durability)
            finally:
                self._writers.discard(me)
        done = _Signal()
        job = Job(partial(self._store.commit, writes, durability), done.send)
        job.writes, job.durability = writes, durability
        try:
            self.submit(job)
            done.wait()
        except BaseException:
            if not job.claim():  # it is being written, and our caller will read it next
                done.wait(_IDLE)
            raise
        if job.wake_next is not None:
            job.wake_next()
        return bool(job.result())

    @property
    def _store(self) -> Store:
        store = self._reference()
        assert store is not None  # each caller holds it until its commit has ended
        return store

    @property
    def _has_one_caller(self) -> bool:
        """With no sync to share, waiting for that one beats a trip to a third thread."""
        return len(self._writers) == 1 and self._thread not in self._writers

    @property
    def is_idle(self) -> bool:
        return not self._writers and self._jobs.empty()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)
        if self._thread is None:
            try:
                threading.Thread(target=self._serve, name="resumable", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting, or has no thread to give
                self._drain()

    def _serve(self) -> None:
        # A job submitted while this thread ends is seen by this check, or starts a new thread.
        while not self._jobs.empty() and self._serving.acquire(blocking=False):
            self._thread = threading.get_ident()
            try:
                self._drain(_IDLE)
            finally:
                self._thread = None
                self._serving.release()

    def _drain(self, timeout: float = 0) -> None:
        me = threading.get_ident()
        while taken := self._take(timeout):
            jobs = [job for job in taken if job.claim()]
            self._writers.add(me)
            due = [job for job in jobs if _is_admitted(job)]
            if len(due) < 2 or not self._commit_together(due):
                for job in due:
                    job.run()
            if len(jobs) < 2:  # or else those that wake first would each commit alone
                self._writers.discard(me)
            _deliver(jobs)
            self._writers.discard(me)

    def _take(self, timeout: float) -> list[Job]:
        jobs: list[Job] = []
        with contextlib.suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=timeout))
            while len(jobs) < _LARGEST_GROUP and not self._jobs.empty():
                jobs.append(self._jobs.get_nowait())
        return jobs

    def _commit_together(self, jobs: list[Job]) -> bool:
        batches = [job.writes for job in jobs if job.writes is not None]
        if len(batches) < len(jobs):
            return False
        try:
            outcomes = self._store.commit_each(batches, [job.durability for job in jobs])
        except BaseException as error:
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                job.error = _copy(outcome)
            else:
                job.value = outcome
        return True


def _is_admitted(job: Job) -> bool:
    """Whether to run a job. If not, it has its outcome."""
    try:
        if job.admit is None or job.admit():
            return True
        job.value = False
    except BaseException as error:
        job.error = error
    return False


def _copy(error: BaseException) -> BaseException:
    """Callers add notes and tracebacks to what they catch, so each gets its own."""
    copy = type(error).__new__(type(error), *error.args)
    copy.args, copy.__cause__ = error.args, error.__cause__
    vars(copy).update(vars(error))
    return copy
