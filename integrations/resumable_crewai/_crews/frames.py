"""Where in a kickoff the caller is.

A kickoff holds one session, and all its steps lie side by side in it. A frame gives them their
addresses: a path such as task, attempt, reply, tool call. Prompts are no part of an address, since
memory and dates change them between one process and the next.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any

from resumable import Busy, Paused, ResumableError
from resumable import _seam as seam

from .._flows_legs import note_nested

Body = Callable[[], Coroutine[Any, Any, Any]]


class Stop(BaseException):
    """Carries one of our errors past the handlers that would make it text for the model."""


class Kickoff:
    """What all the frames of one kickoff share."""

    def __init__(self, session: seam.Session, tasks: list[Any]) -> None:
        self.session, self.tasks = session, tasks
        self.running: list[concurrent.futures.Future[None]] = []
        self.questions: dict[str, Any] = {}
        self.failed = False

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        ended = concurrent.futures.Future[None]()
        ended.set_running_or_notify_cancel()
        self.running.append(ended)
        try:
            yield
        finally:
            ended.set_result(None)

    async def drain(self) -> None:
        """Wait for the tasks beside a failed one, or a restart would run them a second time."""
        for ended in self.running:
            ended.result() if seam.is_blocking() else await asyncio.wrap_future(ended)


class Frame(seam.Frame):
    """A stretch of a kickoff."""

    spell = staticmethod(repr)

    def __init__(self, kickoff: Kickoff, parent: Frame | None, address: str) -> None:
        super().__init__(parent, address, kickoff.questions)
        self.kickoff, self.session = kickoff, kickoff.session

    def child(self, address: str) -> Frame:
        return Frame(self.kickoff, self, address)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        token = CURRENT.set(self)
        try:
            yield
        finally:
            CURRENT.reset(token)

    @contextlib.contextmanager
    def boundary(self) -> Iterator[None]:
        """Whatever CrewAI made of one of our errors in here, it leaves as that error.

        A pause leaves as `Paused`, because CrewAI's threads pass on only ordinary exceptions.
        """
        try:
            yield
        except (ResumableError, seam.Pause) as error:
            self.halt(error.at_boundary() if isinstance(error, seam.Pause) else error)
        except (Exception, Stop):
            if self.stop is None:
                raise
        if self.stop is not None:
            raise self.stop

    async def step(self, name: str, body: Body, **codec: Any) -> Any:
        """Run `body` in this frame, as a step. With no `save` and `load` it runs every time, and
        the step only gives decorated calls their place."""

        async def inside() -> Any:
            with self.entered(), self.boundary():
                return await body()

        with self.boundary():
            if codec:
                return await self.session.step(name, self.address, inside, **codec)
            return await self.session.record(name, self.address, None, inside)


CURRENT: ContextVar[Frame | None] = ContextVar("resumable.crewai.frame", default=None)
_WARNED = ContextVar("resumable.crewai.unprotected", default=False)


async def kick_off(
    name: str, key: str, body: Body, *, tasks: Any = (), threaded: bool = False, **codec: Any
) -> Any:
    """Run `body` as one piece of work, or as on stock if nothing says which.

    A pause unwinds the run or step around it, unless that is waiting on another thread.
    """
    outer, enclosed = CURRENT.get(), seam.current_place() is not None
    if outer is not None and outer.kickoff.failed:
        raise Busy(f"{name} was not started, as the kickoff around it has stopped. Run that again.")
    note_nested()
    if _WARNED.get() and not enclosed:
        return await body()
    session = await seam.open_session(name, key, counted=True)
    if session is None:
        token = _WARNED.set(True)
        try:
            return await body()
        finally:
            _WARNED.reset(token)
    kickoff = Kickoff(session, list(tasks))

    async def drained() -> Any:
        try:
            return await body()
        except Exception:
            await kickoff.drain()
            raise

    try:
        result = await Frame(kickoff, outer, "").step("kickoff", drained, **codec)
    except BaseException as error:
        kickoff.failed = True
        await session.close(error)
        if not isinstance(error, Paused):
            raise
        pause = seam.Pause(list(kickoff.questions.values()))
        raise pause if enclosed and not threaded else pause.at_boundary() from None
    await session.close()
    return result
