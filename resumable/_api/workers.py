"""Continuing what is due, one at a time, on the caller's thread."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .. import _observers
from .._engine import listing, masking, notices, recovery, runs
from .._engine.context import Pause
from .._engine.ops import Steps
from .._engine.replay.failures import describe
from .._engine.storage import load_known
from .._entries import NEEDS_RECOVERY, Job, Record, Run
from .._entry import Entry
from .._errors import Cancelled, Invalid, Paused, ResumableError, Unavailable
from .._format.codec import Unreadable
from .._runtime import scope
from .._runtime.driver import drive
from .declare import find
from .run import declared_for

if TYPE_CHECKING:
    from asyncio import Runner

    from .._integration import Resumer

WATCH_INTERVAL = 0.25  # seconds between two sweeps

NOTIFIERS: dict[str, notices.Notifier] = {}


class Sweep(NamedTuple):
    """What was continued, and why others could not be."""

    continued: list[Entry]
    errors: list[ResumableError]

    def note(self, error: ResumableError) -> None:
        if isinstance(error, Unavailable) and not isinstance(error, Unreadable):
            raise error  # the others would fare no better
        self.errors.append(error)

    def raised(self) -> list[Entry]:
        if self.errors:
            self.errors[0].result = self.continued
            raise self.errors[0]
        return self.continued


class Continuation:
    """One try at a job. As a context manager, it keeps the job's own errors from the worker."""

    def __init__(self, job: Job, thread: Resumer | None = None) -> None:
        self._thread = thread
        self.job, self.attempt = job, runs.Recovering(job.version)
        self.is_workflow = job.flag != NEEDS_RECOVERY

    @classmethod
    def of(cls, job: Job, graphs: Mapping[str, Resumer]) -> Self | None:
        """None for a workflow that this process has not imported, or a thread of another graph."""
        if isinstance(job, Run) and job.graph and job.flag != NEEDS_RECOVERY:
            return cls(job, graphs[job.graph]) if job.graph in graphs else None
        return cls(job) if job.flag == NEEDS_RECOVERY or find(Run, job.name) else None

    @property
    def is_async(self) -> bool:
        return self.is_workflow and (self._thread or declared_for(self._run)).is_async

    @property
    def _run(self) -> Run:
        assert isinstance(self.job, Run)
        return self.job

    def resume(self) -> Any:
        """Call the workflow. For an async one, that gives a coroutine."""
        if self._thread is not None:
            from .._integration import blocking

            call = self._thread.resume(self._run.run or "", self.attempt)
            return call if self._thread.is_async else blocking(call)
        runs.require_rebuildable(self._run)
        workflow = declared_for(self._run)
        return workflow.complete(workflow.resumed, self._run, self.attempt)

    def finish_job(self) -> Steps[None]:
        from .undo import finish  # most programs never need it

        return finish(self.job, self.attempt)

    def result(self) -> Steps[list[Entry]]:
        """The job as it now stands, or nothing if another worker got there first."""
        if not self.attempt.claimed:
            return []
        record = yield from load_known(Record, self.job.id)
        return [(yield from listing.entry_of(record)) if self.is_workflow else record.view()]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or isinstance(error, KeyboardInterrupt | SystemExit):
            return False
        if isinstance(error, Paused | Pause | Cancelled | runs.Taken):
            return True
        if not self.attempt.claimed or (not isinstance(error, Exception) and scope.is_cancelling()):
            return False
        _log_failure(self.job, error)
        return True


def _log_failure(job: Job, error: BaseException) -> None:
    """Our errors say what to do. A traceback is for finding a line of the user's code."""
    is_ours = isinstance(error, ResumableError) and error.__cause__ is None
    if is_ours and not isinstance(error, Invalid):  # which is a mistake in some call
        _observers.error("Recovering the %s failed. %s", job.label, describe(error))
    else:
        _observers.error("Recovering the %s failed.", job.label, cause=masking.for_log(error))


def outside_any_run() -> contextvars.Context:
    """What a worker continues are no calls of a run that its caller may be in."""
    context = contextvars.copy_context()
    context.run(scope.SCOPE.set, None)
    return context


class Worker:
    """Keeps one event loop for all async workflows, whose clients may be bound to it."""

    _runner: Runner | None = None

    def __init__(self, graphs: Mapping[str, Resumer] | None = None) -> None:
        self._graphs = graphs or {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._runner is not None:
            self._runner.close()

    def sweep(self) -> Sweep:
        return outside_any_run().run(self._sweep)

    def _sweep(self) -> Sweep:
        sweep = Sweep([], [])
        for job in drive(recovery.due(sweep.errors.append, with_threads=bool(self._graphs))):
            try:
                if continuation := Continuation.of(job, self._graphs):
                    with continuation:
                        self._continue(continuation)
                    sweep.continued.extend(drive(continuation.result()))
            except ResumableError as error:
                sweep.note(error)
        if NOTIFIERS:
            try:
                self._drive(lambda: notices.send_due(list(NOTIFIERS.values())))
            except ResumableError as error:
                sweep.note(error)
        return sweep

    def _continue(self, continuation: Continuation) -> None:
        if not continuation.is_workflow:
            self._drive(continuation.finish_job)
        elif not continuation.is_async:
            continuation.resume()
        elif scope.running_loop() is None:
            self._loop().run(continuation.resume())
        else:
            job = continuation.job
            raise Invalid(
                f"recover() cannot run the async workflow {job.name or job.run} from inside an "
                "event loop. Use `await resumable.arecover()`, or "
                "`await asyncio.to_thread(resumable.recover)`."
            )

    def _drive(self, steps: Callable[[], Steps[None]]) -> None:
        from .._runtime.bridge import Bridge  # most programs never need it

        with Bridge(runner=self._loop) as driver:
            driver.run(steps())

    def _loop(self) -> Runner:
        if self._runner is None:
            import asyncio

            self._runner = asyncio.Runner()
        return self._runner
