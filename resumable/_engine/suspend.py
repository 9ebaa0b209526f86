"""Unwinding a run that has to wait, and closing a context."""

import math

from .._entries import CallRecord, Question
from .._entry import Entry
from .._errors import Paused
from . import races, waits
from .context import Call, Halt, Pause, ReplayContext
from .ops import CHECK_CANCELLED, Backoff, MayWait, Outcome, Steps, outcome_of, throw
from .replay import failures

# The exceptions that mean "waiting". Integrations add their framework's.
PAUSES: list[type[BaseException]] = [Pause, Paused]

_DRAIN_WAIT = 30
_ASKING_WAIT = 2


def is_pause(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_pause, error.exceptions))
    return isinstance(error, tuple(PAUSES))


def as_failure(error: BaseException) -> str | None:
    """What `CallRecord.stop` takes: the error in words, or None if it is a pause."""
    return None if is_pause(error) else failures.describe(error)


def unwind(context: ReplayContext, call: Call | None, pause: BaseException) -> Steps[None]:
    """Let the calls in flight finish, then bar new ones.

    Waiting comes first because a task group cancels its tasks as soon as one of them raises.
    """
    # Now, since a later pause may get to the boundary first.
    new = {wait.id: wait for wait in waits_of(pause) if isinstance(pause, Pause)}
    context.waits |= new
    if call is None:
        yield from _drain(context, math.inf)
    else:
        call.is_pausing = True
        error = (yield from outcome_of(_hold(context, call))).error
        if error is not None:
            if not context.is_paused:  # its task was cancelled, and the run may go on without it
                context.waits = {id: wait for id, wait in context.waits.items() if id not in new}
                failures.note(context, call, error)
            throw(error)
    # A framework's own pause is the framework's to unwind.
    context.is_paused = context.is_paused or (isinstance(pause, Pause) and not context.is_closed)


def let_others_finish(context: ReplayContext, call: Call) -> Steps[None]:
    """Before a stop unwinds: a task group would cancel the effects in flight, into doubt."""
    call.is_pausing = True
    yield from _drain(context, _DRAIN_WAIT)


def _hold(context: ReplayContext, call: Call) -> Steps[None]:
    yield CHECK_CANCELLED  # it may have lost a race while its wait was being stored
    # Only the boundary waits for good: a call may hold a lock that the others need.
    yield from _drain(context, _DRAIN_WAIT)
    if (yield from races.hold_pause(context, call)):
        yield from _drain(context, _DRAIN_WAIT)
    yield from failures.record_caught(context, call, context.failures.cancelled_waits)


def _drain(context: ReplayContext, seconds: float, kind: type = CallRecord) -> Steps[None]:
    backoff = Backoff(seconds)
    while any(issubclass(one.declared.type, kind) for one in context.active if not one.is_pausing):
        if not ((yield MayWait()) and (yield from backoff.wait())):
            break


def waits_of(error: BaseException) -> list[Entry]:
    """What a pause is for. One from a child workflow in a thread has passed a boundary already."""
    if isinstance(error, BaseExceptionGroup):
        return [wait for one in error.exceptions for wait in waits_of(one)]
    return error.questions if isinstance(error, Pause) else getattr(error, "_waits", [])


def let_questions_withdraw(context: ReplayContext) -> Steps[None]:
    """Wait for those that were on their way when it finished, so that none is listed afterwards."""
    yield from _drain(context, _ASKING_WAIT, Question)


def has_loose_ends(context: ReplayContext) -> bool:
    """Whether closing it takes more than marking it closed."""
    failed = context.failures
    is_unread = not context.is_loaded and context.record.children > 0
    has_waits = context.waits or context.slots.unreached or failed.cancelled_waits or context.active
    is_cut_short = context.is_paused or context.stop is not None
    return bool(is_cut_short or failed.tentative or has_waits or is_unread or context.streams)


def close(context: ReplayContext, outcome: Outcome) -> Steps[Outcome]:
    """End a context. A pause or stop is the outcome even if its code swallowed it."""
    error = outcome.error
    try:
        if context.stop is not None and (error is None or _is_ordinary(error)):
            yield from _drain(context, _DRAIN_WAIT)
            outcome = Outcome(error=(error := context.stop))
        for stream in [one for one in context.streams if one.context is context]:
            yield from stream.end_with_context(context.pause() if context.is_paused else error)
        if context.is_paused and not context.stop and (error is None or _is_ordinary(error)):
            pause = Pause([])
            yield from unwind(context, None, pause)
            yield from waits.withdraw_cancelled(context)
            pause.questions.extend(context.waits.values())
            pause.__cause__ = None if error is None or is_pause(error) else error
            return Outcome(error=pause)
        if error is not None:
            yield from failures.void_unhandled(context, error)
        else:
            context.has_finished = True
            yield from waits.withdraw_unreached(context)
        return outcome
    finally:
        context.is_closed = True


def _is_ordinary(error: BaseException) -> bool:
    """False for what stops a program from outside, which outranks a pause."""
    return isinstance(error, Exception | BaseExceptionGroup | Halt) or is_pause(error)
