"""Handled failures: an exception that a run caught and moved on from is raised again on replay.

Otherwise a replay could succeed with the first provider after the fallback had been paid.
"""

import json
from collections.abc import Iterable
from functools import cache, partial

from ... import _observers
from ..._entries import CallRecord, EventWait, Failure, Timer, Wait
from ..._errors import Mismatch
from ..._format import identity
from ..._format.values import Masks, decode_error, encode_error, mask_credentials
from .. import masking
from ..context import Call, Caught, Handled, ReplayContext
from ..ops import NOW, Cancelling, Sleep, Steps, throw
from ..storage import load, save
from .slots import Unreached

_ERRORS_KEPT = 100
_CANCELLATION_SLACK = 60


def note(context: ReplayContext, call: Call, error: BaseException | None) -> None:
    """Free the slot of a call that raised. `error` is recorded if the run goes on to another."""
    failures, slot = context.failures, call.slot
    failures.counts[slot] = failures.counts.get(slot, 0) + 1
    failures.receivers.setdefault(slot, call.receiver)
    if error is not None and not isinstance(error, KeyboardInterrupt | SystemExit):
        earlier = failures.caught[slot].errors if slot in failures.caught else []
        failures.caught[slot] = Caught(call, [*earlier[: _ERRORS_KEPT - 1], error])
        if not (isinstance(error, Exception) or context.is_paused):
            _note_cancelled(context, call)
    if not call.is_spent:
        context.release(call)


def _note_cancelled(context: ReplayContext, call: Call) -> None:
    if issubclass(call.declared.type, Wait):
        context.failures.cancelled_waits[call.slot] = call.id
        # The next `sleep` or `receive` looks alike, and must not inherit this one's deadline.
        call.is_spent = issubclass(call.declared.type, Timer | EventWait)
    elif call.is_stored and call.key is None and not call.addressed:  # its body may have asked
        context.slots.unreached[call.slot] = Unreached(call.id, False, call.lane.name or "")


def record_caught(context: ReplayContext, successor: Call, slots: Iterable[str]) -> Steps[None]:
    """Store the failures in these slots, which `successor` shows to have been caught."""
    for slot in list(slots):
        caught = context.failures.caught.get(slot)
        if caught is not None and not _is_retry(successor, caught.call):
            yield from _record(context, caught, successor)


def _is_retry(call: Call, failed: Call) -> bool:
    if call.slot != failed.slot or call.context is not failed.context:
        return False
    return call.replays_on_mismatch or call.arguments.fingerprints == failed.arguments.fingerprints


def _record(context: ReplayContext, caught: Caught, successor: Call) -> Steps[None]:
    (call, errors), failures = caught, context.failures
    entry = yield from load(CallRecord, call.id)
    now = yield NOW
    is_cleanup = (yield Cancelling()) or isinstance(errors[-1], GeneratorExit)
    is_sibling = successor.context is context  # a slot means nothing in another context
    is_same_key = is_sibling and call.slot == successor.slot
    is_tried_again = call.slot in context.slots.taken and not (is_same_key or call.is_spent)
    if failures.caught.get(call.slot) is not caught or is_tried_again:
        return  # a concurrent call got there first
    # A call on some other task may have nothing to do with it, and cleanup during a cancellation
    # is no fallback. Whether the exception was handled then shows only when the run ends.
    is_unrelated = successor.lane is not call.lane and successor.lane.name != ""
    encode = partial(encode_error, at_hand=cache(partial(masking.texts_at_hand, call)))
    stored = [json.loads(encode(e)) if isinstance(e, Exception) else None for e in errors]
    followed_by = successor.slot, failures.counts.get(successor.slot, 0)
    failure = Failure(
        id=identity.of_failure(context.id, context.next_position),
        name=call.declared.name,
        slot=call.slot,
        call_id=call.id,
        resolutions_seen=entry.resolutions if entry else 0,
        followed_by=followed_by if is_sibling else None,
        keeps_slot=call.is_spent and call.declared.is_stream,
        is_tentative=is_unrelated or is_cleanup,
        fingerprints=call.arguments.fingerprints if is_same_key else {},
        elapsed=round(max(now - context.record.updated, 0), 3),
        **context.next_place(),
    ).record(now, describe(errors[-1]), json.dumps(stored), call.chunks_read)
    # Whoever has taken the run over may succeed with this call, and its replay must too.
    if (yield from save(failure, fences=context.fences())):
        context.rows += 1
        if failure.is_tentative:
            failures.tentative.append((failure, errors[-1]))
    if failures.caught.get(call.slot) is caught:
        del failures.caught[call.slot]


def due(context: ReplayContext, call: Call) -> Handled | None:
    """The recorded failure that this call must repeat, if any."""
    queue = context.failures.handled.get(call.slot, [])
    while queue and not _is_due(context, call, queue[0]):
        del queue[0]
    return queue[0] if queue else None


def _is_due(context: ReplayContext, call: Call, handled: Handled) -> bool:
    failure = handled.failure
    if failure.fingerprints and not _has_arguments(call, failure):
        return False  # these are the other arguments that the run went on to
    if handled.raised < len(handled.errors):
        return True
    if failure.is_tentative or failure.followed_by is None:
        return False
    # A retry loop that runs longer than it first did must not reach the real thing.
    slot, count = failure.followed_by
    return slot not in context.slots.taken and context.failures.counts.get(slot, 0) <= count


def _has_arguments(call: Call, failure: Failure) -> bool:
    """0.1.0 left out arguments that have become storable since."""
    if failure.fingerprints in (call.arguments.fingerprints, *call.arguments.aliases):
        return True
    as_released = call.declared.parameters.bind(call.args, call.kwargs, keyed=True, released=True)
    return failure.fingerprints == as_released.fingerprints


def repeat(context: ReplayContext, call: Call, handled: Handled) -> Steps[None]:
    """Raise a recorded failure again."""
    failure = handled.failure
    stored = handled.errors[min(handled.raised, len(handled.errors) - 1)]
    handled.raised += 1
    id = call.id if call.is_stored else failure.id
    advice = f"To try the call again instead: `resumable resolve {id} --not-done`."
    _observers.info(
        "Raising again what run %r caught from %s. %s", context.run, failure.name, advice
    )
    if stored is None:
        _note_cancelled(context, call)
        # Only the caller's own timeout can raise the same thing, so give it the time to.
        yield Sleep(failure.elapsed + _CANCELLATION_SLACK)
        raise Mismatch(
            f"{failure.name} was cancelled here and the run went on, but this replay did not "
            "cancel it. Run it under the same timeout as before.",
            id=id,
        )
    error = decode_error(json.dumps(stored), partial(masking.texts_at_hand, call))
    masking.mark(error, call, context)
    if failure.is_tentative:
        context.failures.tentative.append((failure, error))
    throw(error)


def void_unhandled(context: ReplayContext, ending: BaseException) -> Steps[None]:
    """Void the tentative failures that turned out to end the run."""
    for failure, error in context.failures.tentative:
        is_closing = isinstance(error, GeneratorExit) and not isinstance(ending, Exception)
        if is_closing or contains(ending, error):
            voided = failure.void((yield NOW), "not handled", context.next_position)
            yield from save(voided, fences=context.fences())


def contains(ending: BaseException, error: BaseException) -> bool:
    """Whether `ending` is that error, groups it, or was raised from it."""
    waiting, seen = [ending], set()
    while waiting and waiting[-1] is not error:
        one = waiting.pop()
        if id(one) not in seen:
            seen.add(id(one))
            waiting += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
            waiting += [one.__cause__] if one.__cause__ else ()
    return bool(waiting)


def describe(error: BaseException) -> str:
    try:
        text = mask_credentials(Masks(error).text(str(error)), error)
    except Exception:  # a broken __str__ must not stop the record
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
