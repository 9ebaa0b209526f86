"""Talking to a server: the pool of links, and running the procedures of `_engine.remote`."""

import contextlib
import os
import queue  # not its names: gevent may replace them after this import
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ..._engine.remote.requests import (
    RESEND_FOR,
    Clock,
    Dropped,
    HasCallers,
    IsHeld,
    Pause,
    Refused,
    Steps,
    ask,
    resending,
)
from ..._errors import Unavailable
from .. import holders
from ..address import Address
from ..upgrade import FORMAT
from .link import TIMEOUT, Link

T = TypeVar("T")

POOL_SIZE = 8

_BOOT_CLOCK: int | None = getattr(time, "CLOCK_BOOTTIME", None)


def elapsed() -> float:
    """A monotonic clock that, where possible, runs on while the machine sleeps."""
    return time.monotonic() if _BOOT_CLOCK is None else time.clock_gettime(_BOOT_CLOCK)


class Server:
    """A pool of links, opened as needed and handed out in order of arrival.

    The drivers' pools would not do: a request must fail with the reason why it could not connect,
    and the heartbeat must never wait in line.
    """

    def __init__(self, address: Address, connect: Callable[[Address, float], Link]) -> None:
        self.address = address
        self.journal, self.format = "", FORMAT
        self.deciding = threading.RLock()  # guards the state of `_engine.remote`; no I/O under it
        self.pid = os.getpid()
        self.closed = False
        self._connect = connect
        self._idle: list[Link] = []
        self._line: list[queue.SimpleQueue[None]] = []  # the first POOL_SIZE are being served
        self._lock = threading.RLock()

    def ask(
        self,
        request: Callable[[Link], T],
        *,
        resend_for: float = RESEND_FOR,
        timeout: float = TIMEOUT,
        urgent: bool = False,
    ) -> T:
        """Make a request. If it is lost, repeat it for `resend_for` seconds from then."""
        steps: Steps[T] = resending(lambda: ask(request), resend_for)
        return self.perform(steps, lambda one: self.send(one, timeout, urgent=urgent))

    def perform(self, steps: Steps[T], send: Callable[[Any], object]) -> T:
        """Run a procedure to its end. `send` makes each request that is for the server."""
        try:
            self._require_open()  # first, since a forked child may inherit the lock as held
            return self._drive(steps, send)
        except Refused as refusal:
            reason = str(refusal)
        except Dropped as loss:
            reason = f"{str(loss).rstrip('. ')}. Check the server and the URL, then try again"
        raise self.unavailable(reason)  # out here, so that no driver's error is chained to it

    def _drive(self, steps: Steps[T], send: Callable[[Any], object]) -> T:
        resume: Callable[[Any], object] = steps.send
        reply: object = None
        try:
            while True:
                try:
                    with self.deciding:
                        request = resume(reply)
                except StopIteration as stop:
                    return stop.value  # type: ignore[no-any-return]
                try:
                    resume, reply = steps.send, _ANSWERS.get(type(request), send)(request)
                except Dropped as loss:
                    resume, reply = steps.throw, loss
        except BaseException:
            with self.deciding:
                steps.close()
            raise

    def send(
        self, request: Callable[[Link], T], timeout: float = TIMEOUT, *, urgent: bool = False
    ) -> T:
        """Try a request once. An urgent one does not wait for its turn."""
        self._require_open()
        return (self._send if urgent else self._in_turn)(request, timeout)

    def _require_open(self) -> None:
        if self.closed or self.pid != os.getpid():
            raise Refused("it was closed, or opened before fork(). Open it again")

    def unavailable(self, reason: str) -> Unavailable:
        address = self.address
        return Unavailable(f"The journal {address.label} cannot be used: {address.hide(reason)}.")

    def _in_turn(self, request: Callable[[Link], T], timeout: float) -> T:
        turn: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            with self._lock:
                self._line.append(turn)
                must_wait = len(self._line) > POOL_SIZE
            if must_wait:
                try:
                    turn.get(timeout=timeout)
                except queue.Empty:
                    raise Dropped("all connections are waiting for the server") from None
            return self._send(request, timeout)
        finally:
            with self._lock:
                if turn in self._line:
                    self._line.remove(turn)
                if len(self._line) >= POOL_SIZE:
                    self._line[POOL_SIZE - 1].put(None)

    def _send(self, request: Callable[[Link], T], timeout: float) -> T:
        link = None
        try:
            with contextlib.suppress(IndexError):
                link = self._idle.pop()
            if link is None:
                link = self._connect(self.address, min(timeout, TIMEOUT))
                link.inspect()
            link.journal, link.format, link.timeout = self.journal, self.format, timeout
            try:
                reply = request(link)
            except Refused:
                if link.format == FORMAT or not self._notice_upgrade(link):
                    raise
                reply = request(link)
        except BaseException:
            if link is not None:
                link.close()
            self._close_idle()  # they are likely to be as bad, and new ones are inspected
            raise
        self._idle.append(link)
        if self.closed:
            self._close_idle()
        return reply

    def _notice_upgrade(self, link: Link) -> bool:
        """Whether another process has upgraded the journal, which refuses format 1 requests."""
        if link.identify() != (FORMAT, self.journal):
            return False
        self.format = link.format = FORMAT
        return True

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        self.closed = True
        self._close_idle()


_ANSWERS: dict[type, Callable[[Any], object]] = {
    Clock: lambda _: elapsed(),
    IsHeld: lambda request: holders.holds(request.owner),
    HasCallers: lambda request: holders.has_any(request.process),
    Pause: lambda request: time.sleep(request.seconds),
}
