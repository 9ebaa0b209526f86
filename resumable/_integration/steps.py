"""Recording steps and questions under the addresses that a framework gives."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from .. import _entries
from .._engine import approvals, cancellation, choices, steps, turns
from .._engine.context import Call, Procedure, ReplayContext
from .._engine.declared import Declared
from .._entries import CallRecord, Choice, Note, Step
from .._errors import Busy, Corrupt, Invalid, Mismatch, Unavailable
from .._format import identity
from .._format.values import Arguments, Parameters, decode, describe, digest
from .._runtime.scope import Scope
from . import run_doubts
from .modes import blocking, is_blocking, perform
from .records import Question, as_question

T = TypeVar("T")
Codec = Callable[[Any], Any]
Accept = Callable[[Any], bool]

# The context whose framework is asking a model outside any step, and will record the reply.
RECORDING: ContextVar[ReplayContext | None] = ContextVar("resumable.recording", default=None)
_DOUBTS = "doubts of a thread"
# After any of these an effect may have happened, or be under way.
_NOT_FOR_MODELS = Busy, Corrupt, Invalid, Mismatch, Unavailable
_NO_PARAMETERS = Parameters(lambda: None)


class _RejectedError(Exception):
    """Fails a step, and carries out of it the result that is not to be recorded."""


def unchanged(value: Any) -> Any:
    return value


def _fingerprints(key: str) -> dict[str, str]:
    return {"address": digest(key)}


class StepScope:
    """Records steps and questions under addresses that the framework gives: a name and a key.

    An address is one entry, however often it is used. With `counted`, each use that succeeds
    moves on to the next entry, as the calls of a loop do.
    """

    def __init__(self, scope: Scope) -> None:
        assert scope.context is not None
        self._scope, self._context = scope, scope.context
        self.id = scope.context.id
        self.run = scope.context.run

    @property
    def is_new(self) -> bool:
        """Whether this is the first time that this session or step has been entered."""
        return self._context.record.version == 1

    async def check_settled(self, *, deep: bool = False, shared: bool = False) -> None:
        """Raise `InDoubt` if an effect has just failed here and may have happened.

        Call it before an error becomes text for a model, whose retry would be a new effect.
        `deep` looks at all calls under this scope, whoever caught their errors. It also refuses
        an effect that is still running, unless the scope is `shared` with other work.
        """
        await perform(turns.check_settled(self._context, deep=deep, shared=shared), self._scope)

    async def check_nothing_swallowed(self) -> None:
        """As `check_settled`, and raise again an error of ours that a call has just raised."""
        await self.check_settled()
        for _, errors in list(self._context.failures.caught.values()):
            if isinstance(errors[-1], _NOT_FOR_MODELS):
                raise errors[-1]

    async def check_run_settled(self) -> None:
        """Raise `InDoubt` while any effect of the run is in doubt, wherever it was called."""
        await perform(run_doubts.check(self._context), self._scope)

    @property
    def records_replies(self) -> bool:
        """Whether a model's reply is recorded here already: by a choice or a passive step."""
        record = self._context.record
        return isinstance(record, Choice) or record.is_passive or RECORDING.get() is self._context

    def _first_slot(self, name: str, key: str) -> str:
        return identity.of_occurrence(
            self._context.signature(Step.kind, name, _fingerprints(key)), 0
        )

    def id_of(self, name: str, key: str) -> str:
        """The id that the first step at an address has, or will have."""
        return identity.of_slot(self.id, self._first_slot(name, key))

    async def guard_thread(self, thread: str, abandoned: Iterable[str] = ()) -> None:
        """Start a turn of a conversation here. `abandoned` are sessions or steps that it drops.

        While an effect under one of those is in doubt or running, another of its name raises
        `InDoubt` in this and later turns of the thread, unless both have keys and they differ.
        """
        known = await perform(steps.read_note(_DOUBTS, thread), self._scope) or []
        doubts = await perform(turns.gather(self._context, known, abandoned), self._scope)
        if doubts != known:
            await perform(steps.write_note(_DOUBTS, thread, doubts, replace=True), self._scope)

    async def own_run(self, run_id: str) -> None:
        """Have a new run with a random id cancelled and forgotten together with this one."""
        await perform(cancellation.note_nested_run(self._context, run_id), self._scope)

    def check_effects(self, check: Callable[[bool], None]) -> None:
        """Call `check` before an effect starts under this scope. It stops the effect by raising.

        It runs in the effect's caller, and is told whether this is the effect's first attempt.
        """
        self._context.check_effect = check

    def _call(
        self,
        kind: type[CallRecord],
        name: str,
        key: str,
        counted: bool,
        body: Callable[[], Coroutine[Any, Any, Any]] | None = None,
        passive: bool = False,
    ) -> Call:
        function: Any = (lambda: blocking(body())) if body and is_blocking() else body
        declared = Declared(kind, name, function, _NO_PARAMETERS)
        arguments = Arguments(_fingerprints(key), "", {}, (), {})
        call = Call(declared, (), {}, arguments, self._context, self._scope.lane)
        call.addressed, call.is_counted, call.is_passive = True, counted, passive
        return call

    def _perform(self, call: Call, procedure: Procedure) -> Coroutine[Any, Any, Any]:
        return perform(steps.perform(call, procedure), self._scope)

    async def step(
        self,
        name: str,
        key: str,
        body: Callable[[], Coroutine[Any, Any, T]],
        *,
        save: Callable[[T], Any] = unchanged,
        load: Callable[[Any], T] = unchanged,
        accept: Accept | None = None,
        counted: bool = False,
        passive: bool = False,
    ) -> T:
        """Run `body` unless it has returned before. Decorated calls inside it belong to it.

        `save` turns its result into a storable value, and `load` turns that back on a replay.
        A body that raises or dies runs again. An `@interrupt` with no answer raises `Pause`.
        A result that `accept` refuses is returned but not recorded, so a retry runs the body again.
        `passive` marks a model's reply or the framework's own wrapper, which acts on nothing.
        """
        live: list[T] = []

        async def saved() -> Any:
            live.append(await body())
            if accept and not accept(live[0]):
                raise _RejectedError(live[0])
            return save(live[0])

        call = self._call(Step, name, key, counted, saved, passive)
        try:
            stored = await self._perform(call, choices.run)
        except _RejectedError as rejected:
            return rejected.args[0]  # type: ignore[no-any-return]
        return live[0] if live and not call.was_replayed else load(stored)

    async def record(
        self,
        name: str,
        key: str,
        value: Any,
        then: Callable[[], Any] | None = None,
        *,
        likely_new: bool = False,
        passive: bool = False,
    ) -> Any:
        """Record, in one commit, a step that has happened. The first value at an address stands.

        `then` is a coroutine function for what follows from it. It runs every time, and its
        decorated calls belong to this step. `likely_new` saves a read if it is right.
        """

        async def follow() -> Any:
            return then and await then()

        call = self._call(Step, name, key, False, follow if then else None, passive)
        return await self._perform(call, partial(steps.record, Step, value, likely_new))

    async def put_metadata(self, name: str, key: str, value: Any) -> None:
        """Like `record`, for bookkeeping that is no step of the user's. `recorded` reads it."""
        call = self._call(Step, name, key, False)
        keep = partial(steps.record, Note, value, True)
        await self._perform(call, keep)

    async def pin_metadata(self, name: str, key: str, value: Any) -> Any:
        """Like `put_metadata`, and returns the value that stands, which may be an earlier one."""
        await self.put_metadata(name, key, value)
        return await self.recorded(name, key)

    async def attempt(
        self,
        name: str,
        key: str,
        body: Callable[[], Coroutine[Any, Any, T]],
        *,
        passive: bool = False,
    ) -> T:
        """Run `body` every time, for a framework whose results are recorded some other way.

        Decorated calls inside it belong to the step at this address, and so are replayed.
        """
        call = self._call(Step, name, key, False, body, passive)
        result: T = await self._perform(call, steps.attempt)
        return result

    async def progress(self, name: str, key: str) -> steps.Progress:
        """How far a step has come, as a storable value for `inherit`."""
        return await perform(
            steps.progress(self._context, self._first_slot(name, key)), self._scope
        )

    async def inherit(
        self, name: str, key: str, source: str, moment: str | steps.Progress
    ) -> dict[str, str]:
        """Give a branch's step the calls that it had made in the scope with the id `source`.

        `moment` is what `progress` gave, or a question's id for the time when it was asked, which
        relies on clocks. Returns the new ids of the steps and questions then open.
        """
        inherit = partial(steps.inherit, source, moment)
        call = self._call(Step, name, key, False)
        moved: dict[str, str] = await self._perform(call, inherit)
        return moved

    async def recorded(self, name: str, key: str, default: Any = None) -> Any:
        """What `save` gave for the first step at an address, or `default` if it has not ended."""
        record = await perform(
            steps.finished(self._context, self._first_slot(name, key)), self._scope
        )
        return default if record is None else decode(record.result or "")

    async def ask(
        self, name: str, key: str, prompt: Any, *, answer: Any = Any, counted: bool = False
    ) -> Question:
        """Show one of the framework's own pauses in `pending()`, or return it as it stands."""
        call = self._call(_entries.Question, name, key, counted)
        ask = partial(approvals.ask, prompt, describe(answer))
        return as_question(await self._perform(call, ask))

    async def confirm(
        self, id: str, prompt: Any, *, step_input: Any = None, edited: bool = False
    ) -> Question:
        """The question that stands for a pause that is reached again, with its prompt as it is now.

        If that is "done", its answer covers the prompt and counts as used. If the prompt has
        changed, the answer is void and a new question waits; the second time in a row, this
        raises `Mismatch`. `edited` says that the caller made the change.
        """
        confirming = approvals.confirm(self._context, id, prompt, step_input, edited)
        return as_question(await perform(confirming, self._scope))
