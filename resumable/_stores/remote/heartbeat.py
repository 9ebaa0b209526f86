"""This process's lease on a server, the server's clock, and judging other processes' leases."""

import contextlib
import os
import queue  # not its names: gevent may replace them after this import
import threading
from functools import partial

from ... import _observers
from ..._engine.remote.commits import Committer
from ..._engine.remote.leases import Lease, split_owner
from ..._engine.remote.requests import Renew, Request, Steps, resending
from ..._errors import Corrupt, Unavailable
from .. import holders
from . import hosts
from .link import TIMEOUT, Link, dispatch
from .server import Server, elapsed

_LONGEST_PAUSE = 2.0  # between beats; it is also how late others learn of abandoned work


class Heartbeat:
    """The thread that renews the lease.

    Each beat also says which callers are still here, so what one abandoned does not stay busy.
    Once none is, it sends nothing until there is new work.
    """

    def __init__(self, server: Server, lease: Lease, committer: Committer) -> None:
        self.lease = lease
        self._server = server
        self._committer = committer
        self._offset = 0.0
        self._thread: threading.Thread | None = None
        # Unlike an Event, this is safe in a finalizer.
        self._stop: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def now(self) -> float:
        return elapsed() + self._offset

    def set_clock(self, link: Link) -> None:
        asked = elapsed()
        theirs = link.inspect()
        # The server read its clock between question and answer. Move ours only as far as that
        # demands, so that a slow reply cannot make it jump.
        self._offset = min(max(self._offset, theirs - elapsed()), theirs - asked)

    def token(self) -> str:
        """The token for new work. This makes no request."""
        with self._server.deciding:
            self._start()
            return self.lease.token(elapsed())

    def _start(self) -> None:
        with self._server.deciding:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="resumable-lease", daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    raise self._server.unavailable(f"its heartbeat failed: {error}") from None
                self._thread = thread

    def renew(self, link: Link, renewal: Renew) -> bool:
        self._start()  # others on this host know us by the thread
        assert self._thread is not None and self._thread.native_id is not None
        note = f"{hosts.mark(self._thread.native_id)}\n{holders.snapshot(self.lease.process)}"
        return link.renew(renewal.term, self.lease.seconds, note, first=renewal.first)

    def _beat(self) -> Steps[None]:
        yield from self._committer.forget_abandoned()
        yield from resending(self.lease.renew, 0.01)  # once more, on a new connection
        yield from self._committer.audit()

    def _send_beat(self, request: Request) -> object:
        timeout = min(max(self.lease.seconds / 4, 1), TIMEOUT)  # leaves time for another try
        beat = partial(dispatch, request, self._set_clock_and_renew)
        return self._server.send(beat, timeout, urgent=True)

    def _set_clock_and_renew(self, link: Link, renewal: Renew) -> bool:
        self.set_clock(link)
        return self.renew(link, renewal)

    def _run(self) -> None:
        pause = min(self.lease.seconds / 4, _LONGEST_PAUSE)
        failing = False
        while not self._is_stopped_within(min(pause, 0.25) if failing else pause):
            if self._server.pid != os.getpid():  # under gevent, a thread survives fork()
                queue.SimpleQueue().get()  # for ever: if it ended, `threading` would print an error
            try:
                self._server.perform(self.lease.beat(self._beat), self._send_beat)
                failing = False
            except Exception as error:  # if this thread ended, we would be taken for dead
                if not failing:
                    _observers.warning("Could not renew this process's lease. %s", error)
                failing = True
        with contextlib.suppress(Unavailable):
            self._server.ask(
                lambda link: link.release(self.lease.process), resend_for=0, timeout=1, urgent=True
            )
        self._server.close()

    def _is_stopped_within(self, seconds: float) -> bool:
        try:
            return self._stop.get(timeout=seconds)
        except queue.Empty:
            return False

    def stop(self, *, wait: bool = False) -> None:
        """Give the lease up and close the connections, unless they are a parent process's."""
        if self._server.pid != os.getpid():
            return
        self._stop.put(True)
        if self._thread is None:
            self._server.close()
        elif wait:
            self._thread.join(TIMEOUT)
            self._server.close()

    def alive(self, owner: str) -> bool:
        """Whether a process, or one caller in it, may still be at work."""
        parts = split_owner(owner)
        if parts is None:
            return False
        process, _, serial = parts
        if process == self.lease.process and not serial:
            return True
        lease = self._server.ask(lambda link: link.lease(process))
        if lease is None:
            return False
        try:
            mark, callers = lease.note.split("\n")
            if serial and holders.had_left(serial, callers):
                return False
            seen = hosts.is_running(mark)
        except ValueError:
            raise Corrupt(f"The lease of process {process} is damaged. Delete it.") from None
        return lease.covers(parts) if seen is None else seen
