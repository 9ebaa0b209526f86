"""The way that every call takes: identify it, replay or claim it, invoke its body, record that.

`perform` identifies a call, and hands it to the procedure of its type, such as `effects.run`. That
procedure claims and records in its own way, with `replay` and `invoke` from here.
"""

import copy
from functools import partial
from types import CoroutineType
from typing import Any

from .. import _observers
from .._entries import CallRecord, Effect, Link, Run, Step, Timer, Wait
from .._errors import Invalid
from .._format import identity
from .._format.values import decode
from . import masking, races, spans, suspend, waits
from .context import Call, Halt, Pause, Procedure, ReplayContext
from .ops import CHECK_CANCELLED, NOW, Escaping, Invoke, Outcome, Steps, outcome_of
from .replay import drift, failures, former_names, loading
from .storage import require_not_pruned


def perform(call: Call, procedure: Procedure) -> Steps[Any]:
    context = call.context
    if context is not None and context.is_closed:
        context = call.context = still_open(context, call.declared.type)
    if context is None or context.run is None:
        _require_identity(call)
    steps = _perform_in(context, call, procedure) if context else _perform_alone(call, procedure)
    return steps if _observers.tracer is None else spans.around(call, steps)


def carry_on(call: Call, procedure: Procedure) -> Steps[Any]:
    """Go on with a call that `perform` has begun, as at the end of a stream."""
    if call.context is None or call.context.is_closed:
        return _perform_alone(call, procedure)
    return _perform_in(call.context, call, procedure, is_new=False)


def _perform_in(
    context: ReplayContext, call: Call, procedure: Procedure, *, is_new: bool = True
) -> Steps[Any]:
    if context.hooks is not None and is_new:
        procedure = partial(context.hooks.around, procedure)
    context.active.add(call)
    try:
        if is_new:
            yield from _identify(context, call)
        try:
            if context.streams and call.is_binding:
                yield from record_streams(context, call)
            value = yield from procedure(call)
            yield CHECK_CANCELLED  # a caller that is cancelled at the last moment must see that
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised.args[0] if isinstance(raised, Escaping) else raised
            if not (call.is_spent or suspend.is_pause(error)):
                failures.note(context, call, context.stop or (None if call.handled else error))
            raise
        context.failures.caught.pop(call.slot, None)
        return value
    except BaseException as error:
        if context.has_finished and not isinstance(error, GeneratorExit):
            yield from waits.withdraw_late(context, call)
        elif suspend.is_pause(error):
            yield from suspend.unwind(context, call, error)
        elif error is context.stop and call.is_direct:
            yield from suspend.let_others_finish(context, call)
            raise Halt(error) from error
        raise
    finally:
        context.active.discard(call)


def check_not_stopped(context: ReplayContext, call: Call) -> Steps[None]:
    if stop := context.stop_around():
        context.halt(stop)
        yield from suspend.let_others_finish(context, call)
        raise Halt(stop) from stop


def record_streams(context: ReplayContext, call: Call) -> Steps[None]:
    """Have the run's open streams recorded, for a call that could depend on their chunks."""
    for stream in list(context.streams):
        yield from stream.record_before(call)


def _perform_alone(call: Call, procedure: Procedure) -> Steps[Any]:
    if call.declared.origin.former_name:
        yield from former_names.look_up(call)
    try:
        return (yield from procedure(call))
    except Pause as pause:
        raise pause.at_boundary() from None


def _require_identity(call: Call) -> None:
    is_wait = issubclass(call.declared.type, Wait)
    if is_wait or (call.context is None and call.key is None):
        other_fix = "" if is_wait else "Give it a key= that names the thing it acts on, or else: "
        raise Invalid(
            f"{call.declared.name} was called outside any run, so a repeat cannot be told from a "
            f"new call. {other_fix}Call it inside `with resumable.run(id):` or a @workflow. A "
            "thread is inside a run only if started through `contextvars.copy_context().run`, and "
            "only until the run ends. A compensation, a reconcile and a notifier are in no run."
        )


def still_open(context: ReplayContext | None, cls: type = CallRecord) -> ReplayContext | None:
    """A task that has outlived its run is outside any, unless that was paused or cancelled."""
    if context is None or not context.is_closed:
        return context
    around: ReplayContext | None = context
    while around is not None and around.cancellation is None:
        around = around.outer
    if around is not None and around.cancellation is not None:
        raise copy.copy(around.cancellation)
    if context.stop is not None and cls is not Run:
        raise copy.copy(context.stop)
    if context.is_paused and cls is not Run:
        raise context.pause().at_boundary()
    if context.hooks is not None:
        context.hooks.check_may_outlive()
    return None


def _identify(context: ReplayContext, call: Call) -> Steps[None]:
    """Give a call its slot, or raise the pause, drift or handled failure that it must meet."""
    if not call.addressed:  # a framework's bookkeeping goes on, and `invoke` bars its steps
        yield from check_not_stopped(context, call)
    # A task beside the paused one may still ask, so that people get all questions at once.
    if context.is_paused and (call.lane.name == "" or not issubclass(call.declared.type, Wait)):
        raise context.pause()
    for stream in list(context.streams):
        yield from stream.settle_if_left(call)
    if not context.is_loaded:
        yield from loading.load_context(context)
    if call.declared.origin.former_name:
        yield from former_names.look_up(call)
    if call.declared.type is Timer and call.lane.name != "":
        yield from races.identify_timer(context, call)
    context.assign(call)
    call.lane.last_slot = call.slot
    handled = None
    try:
        if drift.may_apply(context, call):
            yield from drift.check(context, call)
        if call.lane.name is None:
            call.lane.name = call.slot[:8]
        if context.failures.caught and context.stop is None:
            yield from failures.record_caught(context, call, context.failures.caught)
        if context.failures.handled and (handled := failures.due(context, call)):
            if call.declared.is_stream:
                call.handled, call.is_spent = handled, handled.failure.keeps_slot
                return
            call.was_replayed = True
            yield from failures.repeat(context, call, handled)
        if call.slot in context.slots.outrun_by:
            yield from races.follow_winner(context, call)
        if call.key is not None and not call.is_stored:
            call.link = _link(context, call, (yield NOW))
    except GeneratorExit:
        raise
    except BaseException as refusal:
        drifted = context.failures.drift is not None and context.failures.drift[1] is refusal
        failures.note(context, call, None if handled or drifted else refusal)
        raise


def _link(context: ReplayContext, call: Call, now: float) -> Link:
    declared, id = call.declared, identity.of_slot(context.id, call.slot)
    place = context.next_place() | {"id": id, "slot": call.slot}
    return Link.to(call.id, now, kind=declared.type.kind, name=declared.name, key=call.key, **place)


def replay(call: Call, record: CallRecord) -> Any:
    """The recorded result of a finished call."""
    call.was_replayed = True
    if not call.addressed:
        drift.check_arguments(record, call)
    require_not_pruned(record)
    if record.result is None:
        raise Invalid(
            f"The {record.label} has happened, but its result could not be stored, and it will "
            f"not run again. Supply one with `resumable.resolve({record.id!r}, result)`.",
            id=record.id,
        )
    _observers.info("Replaying %s %s (%s).", record.kind, record.name, record.id)
    return decode(record.result)


def body_context(
    call: Call, record: CallRecord, *, is_first: bool, is_fenced: bool = False
) -> ReplayContext:
    """The context for the calls inside a body. `is_first` says that there were none before."""
    outer = call.context
    context = ReplayContext(record, outer.run if outer else None, outer, is_fenced=is_fenced)
    context.is_loaded, context.span = is_first, call.span
    if not call.addressed:  # a step has no arguments to mask, and would keep its framework alive
        context.call = call
    if isinstance(record, Effect):
        context.idempotency_key = record.idempotency_key
    elif outer is not None:
        context.idempotency_key = outer.idempotency_key
    if outer is not None and outer.hooks is not None:
        context.hooks = outer.hooks.for_body(record)
    if call.declared.replay_on_mismatch and call.declared.type is Step:  # a workflow with no id
        context.replay_on_mismatch = True
    return context


def invoke(call: Call, context: ReplayContext) -> Steps[Outcome]:
    """Run a call's body, and close its context. Whatever goes wrong is in the outcome."""
    function, key = call.declared.function, context.idempotency_key
    if call.addressed and (stop := context.stop_around()):
        context.halt(stop)
        return (yield from close(context, Outcome(error=stop)))
    outcome: Outcome = yield Invoke(function, call.args, call.kwargs, context, key)
    if isinstance(outcome.value, CoroutineType):
        outcome.value.close()
        advice = "Declare it `async def` and await there, or put our decorator nearest to it."
        outcome = Outcome(error=Invalid(f"{call.declared.name} returned a coroutine. {advice}"))
    return (yield from close(context, outcome))


def close(context: ReplayContext, outcome: Outcome) -> Steps[Outcome]:
    """End the context of a body. Whatever goes wrong is in the outcome."""
    if outcome.error is not None:
        masking.mark(outcome.error, None, context)
    if not suspend.has_loose_ends(context):
        context.is_closed = True
        return outcome
    closed = yield from outcome_of(suspend.close(context, outcome))
    return closed if closed.error else closed.value


def invoke_in_place(call: Call) -> Steps[Outcome]:
    """Run a call's body as a part of the context that it was called in."""
    context = call.context
    assert context is not None
    function, key = call.declared.function, context.idempotency_key
    outcome: Outcome = yield Invoke(function, call.args, call.kwargs, context, key)
    masking.mark(outcome.error, call, context)
    return outcome
