"""Runs: one caller at a time, from entering to the boundary."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .. import _observers
from .._entries import (
    CANCELLED,
    DONE,
    PENDING,
    RUNNING,
    WAITING,
    CallRecord,
    Record,
    Run,
    Wait,
    skim,
)
from .._entry import Entry
from .._errors import Cancelled, Corrupt, InDoubt, Invalid, Mismatch, Unavailable
from .._format import identity
from .._observers import Span
from . import call_records, calls, cancellation, masking, spans, suspend, waits
from .claim import claim
from .context import Call, Halt, Pause, ReplayContext, check_may_start
from .context import Taken as Taken
from .ops import NOW, OWN, Alive, Cancelling, Exiting, Outcome, Read, Scan, Steps, outcome_of, throw
from .replay import drift, loading
from .replay.failures import contains, describe
from .storage import (
    cancelled,
    each,
    latest,
    load,
    load_given_run,
    load_known,
    require_may_continue,
    require_not_pruned,
    save,
)


class Terms(NamedTuple):
    """How a block or a workflow takes its run."""

    wait: float = 60
    outlives_its_task: bool = False  # it is continued after its task is cancelled
    is_generator: bool = False
    # Whether the generator with that owner token is in a step, or None if that is unknown.
    is_stepping: Callable[[str], bool | None] = lambda owner: None


class Recovering:
    """One try of `recover` at the version of a run that it found due."""

    claimed = False

    def __init__(self, version: int) -> None:
        self.version = version


def enter(run_id: str, terms: Terms, outer: ReplayContext | None) -> Steps[ReplayContext | None]:
    """Claim a run for a `with` block and read what it has recorded. None if we are in it."""
    if is_inside(outer, run_id):
        # Joining would turn a repeat into new calls, and waiting would never end.
        if outer is not None and outer.is_block and outer.run == run_id:
            raise Invalid(
                f"The run {run_id!r} is already open here. Leave the outer `with` block before "
                "entering it again, or give this piece of work an id of its own."
            )
        return None
    check_may_start(outer, f"The run {run_id!r} was entered")
    if outer is not None and outer.is_paused and not outer.is_closed:
        raise outer.pause()
    if outer is not None and not outer.is_closed:
        yield from cancellation.note_nested_run(outer, run_id)
    if span := spans.start(Run.kind, "", outer if outer and not outer.is_closed else None):
        spans.identify(span, identity.of_run(run_id), run_id)
    run = yield from spans.opening(span, _claim(run_id, terms, None, span))
    context = yield from spans.opening(span, _open(run, outer, span))
    context.is_block = True
    return context


def leave(context: ReplayContext, error: BaseException | None) -> Steps[BaseException | None]:
    """End a `with run():` block. Returns what its boundary must raise."""
    closed = yield from outcome_of(suspend.close(context, Outcome(error=error)))
    error = yield from _release(context, closed if closed.error else closed.value)
    spans.end(context.span, error)
    is_outermost = context.outer is None or context.outer.is_closed
    if error is not None and error is context.stop and not is_outermost:
        return Halt(error)  # which passes the outer run's `except Exception` too
    if not isinstance(error, Pause):
        return error
    if context.outer is None or is_outermost:
        paused = error.at_boundary()
        paused.__cause__ = error.__cause__
        return paused
    yield from suspend.unwind(context.outer, None, error)
    return error


def workflow(terms: Terms, call: Call, recovering: Recovering | None = None) -> Steps[Any]:
    """Execute a workflow call, whose key is its run id."""
    assert call.key is not None
    run = yield from _claim(call.key, terms, call, call.span, recovering)
    if recovering is not None:
        recovering.claimed = True
    if run.state == DONE:
        return calls.replay(call, run)
    context = yield from _open(run, call.context, call.span)
    context.replay_on_mismatch, context.call = call.declared.replay_on_mismatch, call
    outcome = yield from calls.invoke(call, context)
    result = None
    if outcome.error is None:
        try:
            result = call_records.encode_result(run, outcome.value)
        except Invalid as refusal:
            outcome = Outcome(error=refusal)
    outlives = terms.outlives_its_task or recovering is not None
    return Outcome(
        outcome.value, (yield from _release(context, outcome, result, outlives))
    ).unwrap()


def join(call: Call) -> Steps[Any]:
    """Execute a workflow call inside the run, or the branch, that it names."""
    assert call.context is not None
    if isinstance(run := call.context.record, Run) and run.name:
        _require_same_workflow(run, call)
    return (yield from calls.invoke_in_place(call)).unwrap()


def is_inside(context: ReplayContext | None, run_id: str) -> bool:
    """Whether `context` already executes that run, or a branch of it."""
    runs = []
    while context is not None and not context.is_closed:
        if isinstance(context.record, Run):
            runs.append((context.run, context.record.branch_of))
        context = context.outer
    if any(run_id == outer for outer, _ in runs[1:]):
        raise Invalid(f"The run {run_id!r} was entered from a run inside it. Use another id.")
    return bool(runs) and run_id in runs[0]


def _claim(
    run_id: str,
    terms: Terms,
    call: Call | None,
    span: Span | None,
    recovering: Recovering | None = None,
) -> Steps[Run]:
    """The run once it is ours, or as it is if it is a workflow that has finished."""

    def read() -> Steps[Run]:
        stored = call_records.current(Run, call) if call else load(Run, identity.of_run(run_id))
        run = (yield from stored) or Run.new(run_id)
        if recovering is not None and run.version != recovering.version:
            raise Taken
        require_may_continue(run)
        require_not_pruned(run)
        if call is not None and run.name:
            _require_same_workflow(run, call)
        return run.as_finished() if call is not None and run.result is not None else run

    def take(run: Run) -> Steps[Run | None]:
        fields = spans.continued(span, run) | {"is_recovery": recovering is not None}
        if terms.is_generator and recovering is None:  # `recover` reads to the end
            fields["gives_way"] = True
        if call is not None and run.result is not None:
            return run
        if call is not None and not run.name:
            fields.update(call_records.argument_fields(call), name=call.declared.name)
            fields["started_in"] = call.context.id if call.context else None
        mine = run.start((yield NOW), (yield OWN), **fields)
        return (
            mine if (yield from (call_records.store(call, mine) if call else save(mine))) else None
        )

    gives_way = partial(_gives_way, terms)
    return (yield from claim((yield from read()), read, take, terms.wait, gives_way=gives_way))


def _gives_way(terms: Terms, run: Run) -> Steps[bool]:
    """Whether its live owner is a generator that may have been dropped.

    Nothing tells that from a slow reader's, and the fence stops either. So it keeps its run only
    while it is seen to be at work.
    """
    if not run.gives_way or run.state != RUNNING:
        return False
    if (is_stepping := terms.is_stepping(run.owner or "")) is not None:
        return not is_stepping
    unsettled: list[Record] = []
    yield from each(unsettled.append, Scan(flag=PENDING), skim)
    for effect in unsettled:
        if effect.run == run.run and effect.state == RUNNING and (yield Alive(effect.owner)):
            return False
    return True


def _require_same_workflow(run: Run, call: Call) -> None:
    if run.name != call.declared.name:
        raise Mismatch(
            f"The {run.label} belongs to the workflow {run.name}, not {call.declared.name}. Give "
            f"each workflow ids of its own, or declare a renamed one with name={run.name!r}.",
            id=run.id,
        )
    drift.check_arguments(run, call)


def _open(run: Run, outer: ReplayContext | None, span: Span | None) -> Steps[ReplayContext]:
    context = ReplayContext(run, run.run, outer, is_fenced=True)
    context.is_loaded, context.span = run.version == 1, span
    opened = yield from outcome_of(loading.finish_opening(context))
    if opened.error is not None:
        yield from _release(context, opened)
        throw(opened.error)
    return context


def _release(
    context: ReplayContext, outcome: Outcome, result: str | None = None, outlives_task: bool = False
) -> Steps[BaseException | None]:
    """Record how a run ended. Returns what to raise."""
    masking.mark(outcome.error, None, context)
    error = yield from _record_release(context, outcome, result, outlives_task)
    if isinstance(error, Cancelled) and error.id == context.id:
        context.cancellation = error
    if context.has_finished:  # only now, since the caller may be cancelled while it waits
        yield from suspend.let_questions_withdraw(context)
    return error


def _record_release(
    context: ReplayContext, outcome: Outcome, result: str | None, outlives_task: bool
) -> Steps[BaseException | None]:
    run, error = context.record, outcome.error
    assert isinstance(run, Run)
    if error is None and context.slots.expected:
        names = ", ".join(sorted({one.name for one in context.slots.expected.values()}))
        _observers.warning("The %s ended without replaying its calls of %s.", run.label, names)
    try:
        if run.result is None and (yield from is_shutdown(error, outlives_task)):
            why = f"stopped by {type(error).__name__}"
            yield from save(run.abandon((yield NOW), why, max(run.children, context.rows)))
        elif not (yield from _record_ending(run, context, error, result or run.result)):
            return (yield from _cancellation(run, outcome)) or error
    except (Unavailable, Corrupt) as lost:
        if error is None or isinstance(error, Pause):
            lost.result = outcome.value
            return lost
        _observers.warning("Could not record how the %s ended: %s", run.label, lost)
    return error


def _record_ending(
    run: Run, context: ReplayContext, error: BaseException | None, result: str | None
) -> Steps[bool]:
    now, children = (yield NOW), max(run.children, context.rows)
    if isinstance(error, Pause):
        yield from _add_unreached_waits(context, error, now)
    if error is None or result is not None:  # a workflow that has finished stays so
        event = "" if error is None else suspend.as_failure(error) or ""
        return (yield from save(run.finish(now, result, event, children=children)))
    if suspend.is_pause(error):
        awaits = yield from stored_ids(suspend.waits_of(error))
        paused = partial(run.pause, now, awaits, children=children)
        return (yield from waits.pause_run(run, awaits, paused))
    fields: dict[str, Any] = {"ended_refused": (yield from _was_refused(context, error))}
    fields["awaits"] = yield from _open_doubt(context, error)
    return (yield from save(run.stop(now, describe(error), children=children, **fields)))


def stored_ids(entries: list[Entry]) -> Steps[tuple[str, ...]]:
    """A `Paused` that the run's code let through may come from another journal."""
    ids = []
    for entry in entries:
        ids += [entry.id] if (yield Read(entry.id)) is not None else []
    return tuple(ids)


def is_shutdown(error: BaseException | None, outlives_task: bool) -> Steps[bool]:
    """Whether a run ended only because its process is stopping, so that it counts as killed."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup((KeyboardInterrupt, SystemExit)) is not None
    if type(error).__name__ == "CancelledError" and not isinstance(error, Exception):
        return bool((yield Exiting()) or (outlives_task and (yield Cancelling())))
    if isinstance(error, GeneratorExit):  # its reader closed it, which counts as a cancellation
        return bool(outlives_task or (yield Exiting()))
    return isinstance(error, KeyboardInterrupt | SystemExit)


def _cancellation(run: Run, outcome: Outcome) -> Steps[Cancelled | None]:
    """What to raise if a run was cancelled while it executed, even if its code caught that."""
    is_ordinary = outcome.error is None or isinstance(outcome.error, Exception | Pause)
    stored = yield from load_known(Run, run.id)
    if stored.state != CANCELLED or not is_ordinary or isinstance(outcome.error, Cancelled):
        return None
    error = cancelled(stored)
    error.result, error.__cause__ = outcome.value, outcome.error
    return error


def _add_unreached_waits(context: ReplayContext, pause: Pause, now: float) -> Steps[None]:
    """An earlier execution may have asked what this one paused too soon to reach."""
    for unreached in list(context.slots.unreached.values()):
        wait = yield from load_known(Record, unreached.id)
        if isinstance(wait, Wait):
            wait = yield from latest(wait)
            if wait.state == WAITING and wait.id not in context.waits and not wait.is_overdue(now):
                pause.questions.append(wait.view())


def _open_doubt(context: ReplayContext, ending: BaseException) -> Steps[tuple[str, ...]]:
    """The doubt that stopped a run, if settling it would let the run go on.

    That is not so for a replayed InDoubt, nor for an attempt that finished after it was resolved.
    """
    is_new = any(errors[-1] is ending for _, errors in context.failures.caught.values())
    if not (isinstance(ending, InDoubt) and is_new and ending.id):
        return ()
    entry = yield from load(Record, ending.id)
    return (entry.id,) if entry and (entry.flag or entry.state == DONE) else ()


def _was_refused(context: ReplayContext, ending: BaseException) -> Steps[bool]:
    for call, errors in list(context.failures.caught.values()):
        entry = (yield from load(CallRecord, call.id)) if contains(ending, errors[-1]) else None
        if entry and entry.was_refused:
            return True
    return False


def find_workflow(run_id: str) -> Steps[Run]:
    """The run that `resume` is to rebuild, or why it cannot be."""
    run = yield from load_given_run(run_id)
    require_rebuildable(run)
    return run


def require_rebuildable(run: Run) -> None:
    require_may_continue(run)
    require_not_pruned(run)
    if not run.name:
        raise Invalid(
            f"The {run.label} is not a @workflow, so the journal does not know its code. "
            f"Run that code again inside `with resumable.run({run.run!r}):`."
        )
    if run.omitted:
        raise Invalid(
            f"The {run.label} cannot be rebuilt: the journal does not hold its "
            f"{', '.join(run.omitted)}. Call {run.name} yourself, inside "
            f"`with resumable.run({run.run!r}):` if this is a branch."
        )
