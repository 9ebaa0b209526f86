"""`run`, `@workflow` and `resume`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .._errors import Invalid
from .._journal import scope
from .._journal.driver import Driver, drive
from .._protocol import calls, choices, identity, runs
from .._protocol.ops import Steps
from .._protocol.records import RUN, STEP, Record
from .._protocol.trail import Call, Trail
from .._values import check_id
from .declare import Declaration, IgnoreOption, KeyOption, async_driver, decorator, find, seconds

if TYPE_CHECKING:
    from datetime import timedelta
    from uuid import UUID

F = TypeVar("F", bound=Callable[..., Any])


class Run:
    """The context manager that `run` returns."""

    _driver: Any = None
    _trail: Trail | None = None
    _task: Any = None

    def __init__(self, id: str, wait: float) -> None:
        self.id = id
        self._wait = wait

    def __enter__(self) -> Run:
        self._begin(self._take(Driver()).run(self._enter()))
        return self

    async def __aenter__(self) -> Run:
        driver = self._take(async_driver())
        self._task = sys.modules["asyncio"].current_task()
        self._task.add_done_callback(self._task_ended)
        self._begin(await driver.run_async(self._enter()))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            _raise_instead(self._driver.run(self._leave(error)), error)
        finally:
            self._end()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            _raise_instead(await self._driver.run_async(self._leave(error)), error)
        finally:
            self._end()

    def _take(self, driver: Driver) -> Any:
        if self._driver is not None:
            raise Invalid("This run object is in use. Call resumable.run(id) for each block.")
        self._driver = driver
        return driver

    def _enter(self) -> Steps[Trail | None]:
        outer = self._driver.scope.trail if self._driver.scope else None
        try:
            self._trail = yield from runs.enter(self.id, self._wait, outer)
        except BaseException:
            self._end()
            raise
        return self._trail

    def _begin(self, trail: Trail | None) -> None:
        self._outer = scope.SCOPE.get()
        if trail is not None:
            driver = self._driver
            key = driver.scope.idempotency_key if driver.scope else None
            trail.idempotency_key = key
            scope.SCOPE.set(scope.opened(driver.journal, driver.lock, trail, key))

    def _leave(self, error: BaseException | None) -> Steps[BaseException | None]:
        scope.SCOPE.set(self._outer)
        return error if self._trail is None else (yield from runs.leave(self._trail, error))

    def _end(self) -> None:
        """Let go of the run. An interrupt can skip any of this, so doing it again is harmless."""
        if self._trail is not None:
            self._trail.closed = True
        if self._driver is not None:
            self._driver.__exit__()
        if self._task is not None:
            self._task.remove_done_callback(self._task_ended)
        self._driver = self._trail = self._task = None

    __del__ = _end

    def _task_ended(self, task: Any) -> None:
        if not task.cancelled() and isinstance(task.exception(), KeyboardInterrupt):
            self._end()


def _raise_instead(replacement: BaseException | None, error: BaseException | None) -> None:
    if replacement is not None and replacement is not error:
        raise replacement from replacement.__cause__


def run(id: str | int | UUID, *, wait: float | timedelta = 60) -> Run:
    """Scope the calls in a `with` or `async with` block to one piece of work.

    Entering the same id again replays what is recorded and carries on. One caller executes a run
    at a time; another waits for up to `wait` seconds, then raises `Busy`. The block raises
    `Paused` if a question in it has no answer yet.
    """
    return Run(check_id(id, "run id"), seconds(wait, "wait"))


class _Workflow(Declaration):
    def steps(self, driver: Driver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[Any]:
        call = self.call(driver, args, kwargs)
        if self.key is not None:
            return self._in_run(call, self.key.render(args, kwargs, call.arguments.values)[0])
        if call.trail is None:
            raise Invalid(
                f"The workflow {self.declared.name} has no id. Give it one that names the work, "
                'as in @workflow(id="checkout-{order.id}"), or call it inside a run.'
            )
        call.declared = self.declared._replace(kind=STEP)
        return calls.perform(call, choices.run)

    def resumed(
        self, driver: Driver, run: Record, recovering: runs.Recovering | None = None
    ) -> Steps[Any]:
        call = self.call(driver, *self.parameters.rebuild(run.args or ""))
        return self._in_run(call, run.run or "", recovering=recovering)

    def _in_run(self, call: Call, run_id: str, **options: Any) -> Steps[Any]:
        if runs.is_inside(call.trail, run_id):
            return runs.join(call)
        call.key, call.id = run_id, identity.of_run(run_id)
        return calls.perform(call, partial(self.procedure, **options))


@overload
def workflow(function: F, /) -> F: ...
@overload
def workflow(
    *,
    id: KeyOption = ...,
    name: str | None = ...,
    ignore: IgnoreOption = ...,
    wait: float | timedelta = ...,
) -> Callable[[F], F]: ...
def workflow(
    function: Any = None,
    /,
    *,
    id: KeyOption = None,
    name: str | None = None,
    ignore: IgnoreOption = (),
    wait: float | timedelta = 60,
) -> Any:
    """Make each call of a function a run that also records its arguments and result.

    Once it has finished, a call returns the result without running, and a call with other
    arguments raises `Mismatch`.

    Args:
        id: The run id: a format string over the parameters, or a callable taking them. Without
            it, the function is one step of the run that calls it.
        name: The name in the journal. Defaults to `__qualname__`.
        ignore: Parameters that are neither compared nor stored.
        wait: Seconds to wait for another caller of the same run before raising `Busy`.
    """
    procedure = partial(runs.workflow, seconds(wait, "wait"))

    def declare(body: Callable[..., Any]) -> Declaration:
        return _Workflow(body, RUN, procedure, key=id, name=name, ignore=ignore)

    return decorator(function, declare)


def resume(run_id: str | int | UUID) -> Any:
    """Call a workflow again with the arguments in the journal, and return what it returns.

    For an async workflow that is a coroutine, to be awaited. Its module must be imported.
    """
    record = drive(runs.find_workflow(check_id(run_id, "run id")))
    found = declared_for(record)
    return found.execute(found.resumed, record)


def declared_for(record: Record) -> _Workflow:
    found = find(RUN, record.name)
    if not isinstance(found, _Workflow):
        raise Invalid(
            f"The {record.label} belongs to the workflow {record.name}, which this process does "
            "not have. Import the module that defines it."
        )
    return found
