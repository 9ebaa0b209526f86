"""Performing the protocol's operations for a synchronous caller."""

from __future__ import annotations

import inspect
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

from .._engine import ops
from .._engine.ops import Steps
from .._format.rows import Row
from . import concurrency
from . import journal as journals
from . import scope as scopes
from .journal import Journal
from .scope import SCOPE, Scope

T = TypeVar("T")

_RLock = type(threading.RLock())  # without the function that picks the class


class Driver:
    """One caller's session with the journal. What it owns counts as abandoned once it exits."""

    def __init__(self, journal: Journal | None = None, scope: Scope | None = None) -> None:
        if scope is None and journal is None:
            scope = scopes.here()
        self.scope: Scope | None = scope
        self.journal: Journal = journal or (scope.journal if scope else journals.current())
        self.lock: threading.RLock = scope.lock if scope else _RLock()
        self._owner: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._owner is not None:
            journals.let_go(self._owner)

    def run(self, steps: Steps[T]) -> T:
        """Perform operations until `steps` returns or raises."""
        reply, error = None, None
        while True:
            op = self._advance(steps, reply, error)
            if isinstance(op, ops.Outcome):
                return unwrap(op)  # type: ignore[no-any-return]
            try:
                reply, error = self._PERFORM[type(op)](self, op), None
            except BaseException as raised:
                error = raised

    def _advance(self, steps: Steps[Any], reply: Any, error: BaseException | None) -> Any:
        """The next operation, or the outcome."""
        try:
            with self.lock:
                return steps.send(reply) if error is None else steps.throw(error)
        except StopIteration as finished:
            return ops.Outcome(finished.value)
        except ops.Escaping as escaping:
            return ops.Outcome(error=escaping.args[0])

    def _peek(self, op: ops.Peek) -> Row | None:
        return self.journal.peek(op.id) if self.journal.store.is_local else None

    def _own(self, op: ops.Own) -> str:
        if self._owner is None:
            self._owner = self.journal.hold()
        return self._owner

    def _sleep(self, op: ops.Sleep) -> None:
        if op.seconds:
            time.sleep(duration(op))

    def _scope_for(self, op: ops.Invoke) -> Scope:
        return scopes.opened(self.journal, self.lock, op.context, op.idempotency_key)

    def _invoke(self, op: ops.Invoke) -> ops.Outcome:
        outer, span = SCOPE.get(), op.context and op.context.span
        traced = span and span.enter()
        try:
            SCOPE.set(self._scope_for(op))
            return ops.Outcome(op.function(*op.args, **op.kwargs))
        except BaseException as error:
            return ops.Outcome(error=error)
        finally:
            SCOPE.set(outer)
            if span:
                span.switch(traced)

    _PERFORM: ClassVar[dict[type, Callable[[Any, Any], Any]]] = {
        ops.Read: lambda self, op: self.journal.store.read(op.id),
        ops.Peek: _peek,
        ops.Scan: lambda self, op: self.journal.store.scan(**op._asdict()),
        ops.Range: lambda self, op: self.journal.store.range(*op),
        ops.Count: lambda self, op: self.journal.store.count(op.prefix),
        ops.Commit: lambda self, op: self.journal.commit(op.writes, op.durability),
        ops.Now: lambda self, op: self.journal.store.now(),
        ops.Alive: lambda self, op: self.journal.alive(op.owner),
        ops.Alone: lambda self, op: concurrency.is_alone(self.scope),
        ops.Cancelling: lambda self, op: scopes.is_cancelling(),
        ops.Exiting: lambda self, op: scopes.is_exiting(),
        ops.Handling: lambda self, op: sys.exception(),
        ops.ReadToEnd: lambda self, op: op.source.read_to_end(),
        ops.InTask: lambda self, op: False,
        ops.MayWait: lambda self, op: scopes.running_loop() is None,
        ops.Own: _own,
        ops.Sleep: _sleep,
        ops.Invoke: _invoke,
    }


def unwrap(outcome: ops.Outcome) -> Any:
    if outcome.error is not None:
        raise outcome.error
    return outcome.value


def duration(op: ops.Sleep) -> float:
    if not op.jitter:
        return op.seconds
    import random

    # Not the shared generator: drawing from it would shift a program's seeded sequence.
    return op.seconds * random.SystemRandom().uniform(0.5, 1)


def drive(steps: Steps[T], journal: Journal | None = None) -> T:
    with Driver(journal) as driver:
        return driver.run(steps)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
