"""Where a call is made: in which run or body, and on which task or thread."""

from __future__ import annotations

import gc
import os
import sys
import threading
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from .._protocol.trail import Strand, Trail
from .journal import Journal

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Scope(NamedTuple):
    journal: Journal
    lock: threading.RLock  # held while the protocol runs, by all threads of a run
    trail: Trail | None
    idempotency_key: str | None
    loop: AbstractEventLoop | None  # of the task that opened the trail
    home: object  # that task, or thread
    caller: object  # the task or thread that `strand` stands for
    strand: Strand


SCOPE: ContextVar[Scope | None] = ContextVar("resumable", default=None)


def running_loop() -> AbstractEventLoop | None:
    # A program that has not imported asyncio has no loop, and should not pay for the import.
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return find() if find else None


def _caller(loop: AbstractEventLoop | None) -> object:
    return (loop and sys.modules["asyncio"].current_task(loop)) or threading.get_ident()


def opened(
    journal: Journal, lock: threading.RLock, trail: Trail | None, idempotency_key: str | None
) -> Scope:
    """The scope for code that is about to run here."""
    loop = running_loop()
    caller = _caller(loop)
    return Scope(journal, lock, trail, idempotency_key, loop, caller, caller, Strand(""))


def here() -> Scope | None:
    """The caller's scope. A task or thread that inherited one gets a strand of its own."""
    scope = SCOPE.get()
    if scope is None or scope.journal.pid != os.getpid():  # a forked child is outside the run
        return None
    caller = _caller(running_loop())
    if caller != scope.caller:
        scope = scope._replace(caller=caller, strand=Strand())
        SCOPE.set(scope)
    return scope


def is_alone(scope: Scope | None) -> bool:
    """Whether no task shares this trail but the caller and the one that opened it."""
    if scope is None:
        return False
    loop = running_loop()
    if loop is None and threading.current_thread().name.startswith("asyncio_"):
        loop = scope.loop  # we are in `asyncio.to_thread`
    if loop is None:
        return False  # nothing lists the threads that share a context
    others = sys.modules["asyncio"].all_tasks(loop) - {scope.caller, scope.home}
    return not any(_may_share(task, scope) for task in others)


def _may_share(task: Any, scope: Scope) -> bool:
    # Before Python 3.12, only the garbage collector gives a task's context away.
    parts = [task.get_context()] if hasattr(task, "get_context") else gc.get_referents(task)
    scopes = [part.get(SCOPE) for part in parts if isinstance(part, Context)]
    return not scopes or any(one is not None and one.lock is scope.lock for one in scopes)


def is_cancelling() -> bool:
    task = _caller(running_loop())
    return not isinstance(task, int) and bool(task.cancelling())  # type: ignore[attr-defined]
