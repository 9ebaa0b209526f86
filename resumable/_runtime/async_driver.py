"""Performing the protocol's operations without blocking the event loop."""

import asyncio
import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from .._engine import ops
from .._engine.context import Halt, Pause
from .._engine.ops import Steps
from .._errors import Invalid
from .._format.rows import ABSENT, Row
from .._stores.group_commit import Job
from . import concurrency
from .driver import Driver, duration, is_async, unwrap
from .journal import Journal
from .scope import SCOPE, Scope, running_loop

T = TypeVar("T")

_LOOP_TURNS = 12  # waking a task takes about two, for each task that awaits another
_NEVER_BLOCK = frozenset((ops.Alone, ops.Cancelling, ops.Exiting, ops.Handling))
_BLOCK_ONLY_AT_FIRST = frozenset((ops.Now, ops.Own))  # until the process has its token


@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Our own pool, since the loop's may be full of user code that waits for us."""
    return ThreadPoolExecutor(8, thread_name_prefix="resumable")


def _retrieve_pause(task: Any) -> None:
    if isinstance(task._exception, Pause | Halt):
        task.exception()


def require_asyncio() -> None:
    if running_loop() is None:
        raise Invalid(
            "resumable's async calls need asyncio, and no asyncio loop is running here, as "
            "under trio. Nothing was run. Use asyncio (with AnyIO, backend='asyncio'), or "
            "make the function sync and call it with trio.to_thread.run_sync."
        )


class AsyncDriver(Driver):
    """Journal operations are never abandoned half way: a cancellation waits for the next
    point at which the protocol sleeps or runs user code."""

    _cancelled: BaseException | None = None
    _unread: str | None = None  # the id of a Peek that is left to the next commit

    def __init__(self, journal: Journal | None = None, scope: Scope | None = None) -> None:
        require_asyncio()
        super().__init__(journal, scope)

    async def run_async(self, steps: Steps[T]) -> T:
        """Perform operations until `steps` returns or raises."""
        reply, error = None, None
        try:
            while not isinstance(op := self._advance(steps, reply, error), ops.Outcome):
                try:
                    reply, error = await self._perform(op), None
                except GeneratorExit:
                    raise
                except BaseException as raised:
                    error = raised
            return unwrap(op)  # type: ignore[no-any-return]
        except (Pause, Halt):
            # The run's boundary reports it, so asyncio need not log a task that nobody awaits.
            if self.scope and self.scope.lane.name != "" and (task := asyncio.current_task()):
                task.add_done_callback(_retrieve_pause)
            raise
        finally:
            self._heed_cancellation()

    def _heed_cancellation(self) -> None:
        cancelled, self._cancelled = self._cancelled, None
        if cancelled is not None:
            raise cancelled

    async def _perform(self, op: Any) -> Any:
        kind = type(op)
        if kind in _NEVER_BLOCK or (kind in _BLOCK_ONLY_AT_FIRST and self.journal.process):
            return self._PERFORM[kind](self, op)
        match op:
            case ops.Commit():
                return await self._in_thread(lambda: self.journal.commit(*op), op)
            case ops.Invoke():
                return await self._invoke_async(op)
            case ops.Peek():
                return await self._peek_async(op)
            case ops.Sleep():
                self._heed_cancellation()
                return await asyncio.sleep(duration(op)) if op.seconds else None
            case ops.ReadToEnd():
                self._heed_cancellation()
                return await op.source.read_to_end_async()
            case ops.MayWait() | ops.InTask():
                return True
            case ops.YieldToLoop():
                return await self._yield_to_loop()
            case ops.Idle():
                for _ in range(2):  # a task that is about to be woken looks blocked
                    await self._yield_to_loop()
                    if not concurrency.is_idle(self.scope, op.blocked):
                        return False
                return True
        return await self._in_thread(lambda: self._PERFORM[kind](self, op))

    async def _peek_async(self, op: ops.Peek) -> Row | None:
        """A trip to a thread costs more than a read, so a new key makes one for read and commit.

        Only while the writer is idle, since a replay should not queue behind commits.
        """
        journal = self.journal
        if journal.opened and not journal.opened.is_local:
            return None
        if journal.last_key_was_new and journal.writer and journal.writer.is_idle:
            self._unread = op.id
            return None
        row: Row | None = await self._in_thread(lambda: self._peek(op))
        return row

    def _take_unread(self, op: ops.Commit) -> str | None:
        unread, self._unread = self._unread, None
        # The call may have been refused before it got to insert that row.
        return unread if unread and (unread, ABSENT) in [w[:2] for w in op.writes] else None

    async def _yield_to_loop(self) -> None:
        self._heed_cancellation()
        for _ in range(_LOOP_TURNS):
            await asyncio.sleep(0)

    async def _in_thread(self, work: Callable[[], Any], commit: ops.Commit | None = None) -> Any:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        job = Job(work, done.set, loop)
        committer = self.journal.reader
        if commit is not None:
            committer = self.journal.writer
            job.writes, job.durability = commit.writes, commit.durability
            job.admit = functools.partial(self.journal.admit, *commit, self._take_unread(commit))
        if committer is None:
            _threads(os.getpid()).submit(job.run_and_deliver)
        else:
            committer.submit(job)
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError as cancelled:
                self._cancelled = cancelled
        return job.result()

    async def _invoke_async(self, op: ops.Invoke) -> ops.Outcome:
        if self._cancelled is not None:
            cancelled, self._cancelled = self._cancelled, None
            return ops.Outcome(error=cancelled, started=False)
        outer, span = SCOPE.get(), op.context and op.context.span
        traced = span and span.enter()
        SCOPE.set(self._scope_for(op))
        try:
            if is_async(op.function):
                outcome = ops.Outcome(await op.function(*op.args, **op.kwargs))
            else:
                outcome = await asyncio.to_thread(self._invoke, op)
                if inspect.isawaitable(outcome.value):
                    outcome = ops.Outcome(await outcome.value)
        except GeneratorExit:  # we are being collected, in someone else's context
            raise
        except BaseException as error:
            outcome = ops.Outcome(error=error)
        SCOPE.set(outer)
        if span:
            span.switch(traced)
        return outcome
