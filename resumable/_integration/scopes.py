"""Finding the scope that the caller is in, and opening a framework's session."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Self

from .. import _entries
from .._engine import choices, noted_steps, sessions, steps
from .._engine.context import Call, Pause, ReplayContext, check_may_start
from .._engine.ops import Steps
from .._entries import Basis, Repeatable, Step
from .._errors import Invalid
from .._format.values import check_id
from .._runtime import journal as journals
from .._runtime import scope as scopes
from .._runtime.driver import Driver
from .._runtime.scope import Scope
from .._warnings import warn
from .modes import driver_for, locate_journal, perform, run_on
from .steps import StepScope

# The sessions that gave up their slot in a context: id -> (slot, signature, occurrence).
_given_up: weakref.WeakKeyDictionary[ReplayContext, dict[str, tuple[str, str, int]]]
_given_up = weakref.WeakKeyDictionary()


class Session(StepScope):
    """The record of one thread or invocation, which one caller holds at a time.

    `async with` closes it, and turns a `Pause` into `Paused` if no run or step is around it.
    """

    is_unchecked = False  # an invocation that 0.1.0 recorded, with no data to compare
    is_reworded = False  # it continues a record that was made with other instructions
    ending: sessions.Ending | None = None  # what `close` is to store on the session's run
    _final_basis: Callable[[], Basis] | None = None

    def __init__(self, driver: Driver, held: sessions.Held) -> None:
        super().__init__(scopes.opened(driver.journal, driver.lock, held.context, None))
        self._held = held
        self._unsaved: list[Repeatable] = []  # the ends of steps, until `put_outcome` or `close`
        self._let_go = weakref.finalize(self, journals.let_go, held.context.record.owner or "")

    @property
    def times_cancelled(self) -> int:
        """How many turns of its thread have been cancelled."""
        return self._held.before.times_cancelled if self._held.before else 0

    async def noted_step(
        self,
        name: str,
        key: str,
        body: Callable[[], Coroutine[Any, Any, Any]],
        note: Callable[[], tuple[str, str, Any]],
    ) -> Any:
        """Like `step`, and put metadata in the commit that records its result.

        `note` gives the metadata's name, key and value. It is called only if there is a result.
        """

        def make_note() -> tuple[Call, Any]:
            name, key, value = note()
            return self._call(Step, name, key, False), value

        run = partial(choices.run, finish=partial(noted_steps.record_result, make_note))
        return await self._perform(self._call(Step, name, key, False, body), run)

    async def noted_attempt(
        self, name: str, key: str, body: Callable[[], Coroutine[Any, Any, Any]], *, passive: bool
    ) -> None:
        """Like `attempt`, but if `body` returns, the step ends with the next `put_outcome`."""
        attempt = partial(steps.attempt, unsaved=self._unsaved)
        await self._perform(self._call(Step, name, key, False, body, passive), attempt)

    async def put_outcome(self, name: str, key: str, value: Any) -> None:
        """Like `put_metadata`. Its commit also ends each `noted_attempt` that has returned."""
        keep = partial(noted_steps.record_note, self._unsaved, value)
        await self._perform(self._call(Step, name, key, False), keep)

    @property
    def times_pruned(self) -> int:
        """How often it was pruned as a whole. Parts from before that may be partly gone."""
        record = self._context.record
        assert isinstance(record, _entries.Session)
        return record.times_pruned

    async def put_part(self, name: str, key: str, value: Any, builds_on: str | None) -> None:
        """Like `put_metadata`. While `prune` keeps this, it keeps the part with that id too."""
        call = self._call(_entries.Step, name, key, False)
        keep = partial(sessions.put_part, value, builds_on)
        await self._perform(call, keep)

    async def rely_on(self, id: str) -> None:
        """While `prune` keeps this, it keeps another session, or a step there and all after it."""
        await self.put_part("relies on", id, None, id)

    async def later_sessions(self) -> list[StepScope]:
        """Those that followed it in the same run or step, to read with `recorded`."""
        later = await perform(sessions.later_than(self._context.record), self._scope)
        contexts = [ReplayContext(one, one.run, None, is_fenced=False) for one in later]
        return [StepScope(self._scope._replace(context=one)) for one in contexts]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        await self.close(error)
        if isinstance(error, Pause) and current_scope() is None:
            raise error.at_boundary() from None

    async def close(self, error: BaseException | None = None, *, paused: bool = False) -> None:
        """Release it. After an error, a `counted` session is opened again by the next try."""
        if not self._context.is_closed:
            try:
                basis = self._final_basis() if self._final_basis else None
                release = partial(sessions.release, is_paused=paused, basis=basis, how=self.ending)
                closing = noted_steps.save_before(self._unsaved, release(self._held, error))
                await perform(closing, self._scope)
            except Exception as lost:
                error = error or lost
                raise
            finally:
                self._let_go()
                call = self._held.call
                if error is not None and call.is_counted and call.context is not None:
                    left = _given_up.setdefault(call.context, {})
                    left[self.id] = call.slot, call.signature, call.occurrence


def current_scope() -> StepScope | None:
    """The step, body or run that the caller is in."""
    scope = scopes.here()
    return StepScope(scope) if scope and scope.context and not scope.context.is_closed else None


def current_run_id() -> str | None:
    """The run that the caller is in, or else the one that the environment names."""
    scope = current_scope()
    return scope.run if scope else ambient_run_id()


def current_scope_id() -> str | None:
    """The id of `current_scope`, or else of the run that the environment names."""
    scope = current_scope()
    return scope.id if scope else ambient_run_id()


def ambient_run_id() -> str | None:
    """The run that the environment names, for work that no `run()` encloses."""
    return os.environ.get("RESUMABLE_RUN_ID") or None


async def open_session(
    name: str,
    key: str,
    *,
    run: str | None = None,
    counted: bool = False,
    wait: float = 60,
    terms: sessions.Terms | None = None,
) -> Session | None:
    """Hold the session at an address, waiting up to `wait` seconds before raising `Busy`.

    It lies in the run `run`, if the framework has an identity such as a thread id. Otherwise it
    lies where the caller is, or else in RESUMABLE_RUN_ID. With none of those, this warns once
    and returns None, and the app must run as it does on stock.

    A thread whose turn was cancelled raises `Cancelled`, unless `terms` say `is_new_turn`.
    """
    if run is not None:
        await locate_journal()
    parent = StepScope(_unentered(run)) if run is not None else await scope_for(name)
    if parent is None:
        return None
    call = parent._call(_entries.Session, name, key, counted)
    hold = partial(sessions.hold, wait, terms=terms or sessions.Terms())
    return await hold_session(parent, steps.perform(call, hold))


async def scope_for(name: str) -> StepScope | None:
    """Where work with no id of its own is recorded. Warns if that is nowhere."""
    if ambient_run_id():
        await locate_journal()
    parent = current_scope() or _ambient_scope()
    if parent is None:
        warn(
            f"{name} is running unprotected, because nothing says which piece of work this is. "
            "Call it inside `with resumable.run(id):`, or set RESUMABLE_RUN_ID.",
            error=Invalid,
            once=True,
        )
    return parent


async def rejoin_session(id: str, *, wait: float = 60) -> Session:
    """Hold a session again by its `id`, wherever it lies and wherever the caller is."""
    record = await perform(sessions.find(id))
    parent = current_scope() or _ambient_scope()
    left = _given_up.get(parent._context, {}).get(id) if parent else None
    if parent and left and left[0] not in parent._context.slots.taken:
        call = parent._call(_entries.Session, record.name, id, True)
        call.slot, call.signature, call.occurrence = left
        return await hold_session(parent, sessions.hold_again(wait, call))
    parent = StepScope(_unentered(record.run or id))
    call = parent._call(_entries.Session, record.name, id, False)
    parent._context.assign(call)
    call.id, call.is_stored = id, True
    return await hold_session(parent, sessions.hold(wait, call))


async def hold_session(parent: StepScope, holding: Steps[sessions.Held]) -> Session:
    driver = driver_for(parent._scope)
    try:
        return Session(driver, await run_on(driver, holding))
    except BaseException:
        driver.__exit__()
        raise


def _unentered(run_id: str) -> Scope:
    here = scopes.here()
    check_may_start(here.context if here else None, f"The thread or run {run_id!r} was entered")
    journal = here.journal if here else journals.current()
    context = sessions.unentered(check_id(run_id, "run id"))
    return scopes.opened(journal, threading.RLock(), context, None)


def _ambient_scope() -> StepScope | None:
    if (run_id := ambient_run_id()) is None:
        return None
    scope = _unentered(run_id)
    return StepScope(scope.journal.ambient.setdefault(run_id, scope))
