"""Where in a run the caller is.

AutoGen's own code runs again on a replay, which rebuilds histories and events. Only what it calls
is recorded: models, tools, people and custom agents. Those steps lie side by side in one session,
and a frame gives each its address, a path such as team, turn, reply.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from resumable import Busy, Mismatch, Paused, ResumableError
from resumable import _seam as seam

Body = Callable[[], Coroutine[Any, Any, Any]]
Emit = Callable[[Any], Awaitable[None]]


class Work:
    """What the frames of one run share."""

    def __init__(self, session: seam.Session) -> None:
        self.session = session
        self.questions: dict[str, Any] = {}
        self.running: set[asyncio.Event] = set()
        self.acted = self.ended = False

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self.running.add(done := asyncio.Event())
        try:
            yield
        finally:
            self.running.remove(done)
            done.set()

    async def drain(self) -> None:
        """Wait for the steps beside a failed one, or a retry would run them a second time."""
        while self.running:
            await next(iter(self.running)).wait()


class Frame:
    """A stretch of AutoGen's code, whose steps come in the same order on a replay."""

    def __init__(self, work: Work, parent: Frame | None, address: str, runner: Any = None) -> None:
        self.work, self.session = work, work.session
        self.parent, self.address, self.runner = parent, address, runner
        self.counts: Counter[str] = Counter()
        self.stop: BaseException | None = None  # raised here or further in, even if swallowed
        # The agents and teams that a replay would run again, each with its state before.
        self.snapshots: list[tuple[Any, Any]] = parent.snapshots if parent else []

    def next(self, *label: object) -> str:
        """The address of the next step of this kind."""
        self.counts[repr(label)] += 1
        return seam.digest(repr((self.address, label, self.counts[repr(label)])))

    def halt(self, error: BaseException) -> None:
        if isinstance(error, Paused):
            self.work.questions.update((one.id, one) for one in error.questions)
        frame: Frame | None = self
        while frame is not None:
            if frame.stop is None or isinstance(frame.stop, Paused):  # an error outranks a pause
                frame.stop = error
            frame = frame.parent

    def notice(self, error: BaseException) -> None:
        """Halt if an error is ours. A pause goes on as `Paused`, which AutoGen can pass along."""
        if isinstance(error, BaseExceptionGroup):
            for one in error.exceptions:
                self.notice(one)
        elif isinstance(error, ResumableError | seam.Pause):
            self.halt(error.at_boundary() if isinstance(error, seam.Pause) else error)

    def check(self) -> None:
        if self.stop is not None:
            raise self.stop
        if self.work.ended:
            raise Busy("The AutoGen run around this step has stopped. Run that again.")

    async def run(self, body: Body) -> Any:
        """Whatever AutoGen makes of one of our errors in here, it leaves as that error."""
        self.check()
        try:
            with entered(self):
                result = await body()
        except (Exception, BaseExceptionGroup, seam.Pause) as error:
            self.notice(error)
            if self.stop is None:
                raise
        if self.stop is not None:
            raise self.stop
        return result

    async def recorded(self, name: str, address: str) -> Any:
        return None if self.session.is_new else await self.session.recorded(name, address)

    async def check_speaker(self, name: str, address: str, speaker: str) -> None:
        if (before := await self.recorded(name, address)) not in (None, speaker):
            raise Mismatch(
                f"This turn was {before}'s, and is now {speaker}'s. Continue with the team and "
                "state that the run began with, or use a new run id for new work.",
                id=self.session.id,
            )


class Step(Frame):
    """The app's code, which is recorded whole. Calls inside it have no fixed order."""

    def __init__(self, parent: Frame, address: str, runner: Any = None) -> None:
        super().__init__(parent.work, parent, address, runner)
        self.outer_snapshots, self.snapshots = self.snapshots, []

    async def once(self, name: str, body: Body, **codec: Any) -> Any:
        async def settled() -> Any:
            place = seam.current_place()
            assert place is not None
            try:
                result = await self.run(body)
            except Exception as error:
                if not isinstance(error, ResumableError):
                    await place.check_settled(deep=True)
                raise
            await place.check_settled(deep=True)  # its error may have become text by now
            return result

        self.work.acted = True
        try:
            with self.work.busy():
                return await self.run(
                    lambda: self.session.step(name, self.address, settled, **codec)
                )
        except BaseException:
            self.outer_snapshots += self.snapshots
            raise


CURRENT: ContextVar[Frame | None] = ContextVar("resumable.autogen.frame", default=None)


def replayed_frame() -> Frame | None:
    """The current frame, if the caller is code that runs again on a replay."""
    frame = CURRENT.get()
    return None if isinstance(frame, Step) else frame


@contextlib.contextmanager
def entered(frame: Frame | None) -> Iterator[None]:
    token = CURRENT.set(frame)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the collector closes us in another context
            CURRENT.reset(token)


async def relay(produce: Callable[[Emit], Coroutine[Any, Any, Any]]) -> AsyncGenerator[Any, None]:
    """Yield what `produce` emits and then what it returns, in step with the reader.

    It runs as a task, so that its scope does not leak into the reader's code. The last item comes
    after it has ended, because readers often stop there.
    """
    items: asyncio.Queue[Any] = asyncio.Queue()

    async def emit(item: Any) -> None:
        items.put_nowait(item)
        await items.join()

    task = asyncio.create_task(produce(emit))
    task.add_done_callback(items.put_nowait)
    try:
        while (item := await items.get()) is not task:
            yield item
            items.task_done()
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # or asyncio logs one that the reader did not stay for
    if (last := task.result()) is not None:
        yield last
