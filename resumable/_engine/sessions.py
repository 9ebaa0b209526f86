"""Sessions: a framework's hold on one thread or invocation, which one caller has at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from .._entries import CANCELLED, DONE, RUNNING, WAITING, Basis, Note, Record, Run, Session, put
from .._errors import InDoubt, Invalid
from .._format.rows import Write
from .._format.values import encode
from . import call_records, calls, cancellation, masking, runs, spans, suspend, waits
from .claim import claim
from .context import Call, ReplayContext
from .ops import NOW, OWN, Alive, Commit, Scan, Steps, outcome_of, throw
from .replay import failures, loading
from .storage import each, load, require_may_continue, require_not_pruned, save


class Terms(NamedTuple):
    """What a call of a framework's thread says when it takes the thread."""

    is_new_turn: bool = False  # cancelling ends the open turn only, so a new one may follow
    is_checkpointed: bool = False  # see the session's field
    graph: str | None = None  # see the run's field
    recovering: runs.Recovering | None = None


class Ending(NamedTuple):
    """What it says when it lets go."""

    awaits: Sequence[str] = ()  # the waits behind a pause of the framework's own
    graph: str | None = None
    is_untouched: bool = False  # it was refused, or only reported, so the run stays as it was
    # The steps that the framework will not ask for again, and `prune` may drop once they are old.
    done_with: Literal["none", "earlier calls", "all"] = "none"


class Held(NamedTuple):
    """An open session."""

    call: Call
    context: ReplayContext
    run: Run | None  # its run, if we hold that too
    before: Run | None  # that run as we found it, unless it encloses the caller


def unentered(run_id: str) -> ReplayContext:
    """The context of a run that the framework names, and no `with run():` has entered."""
    context = ReplayContext(Run.new(run_id), run_id, None, is_fenced=False)
    context.is_loaded = context.is_session = True
    return context


def find(id: str) -> Steps[Session]:
    session = yield from load(Record, id)
    if not isinstance(session, Session):
        raise Invalid(
            f"This was saved from the session {id}, which is not in this journal. Configure the "
            "journal that it was saved with.",
            id=id,
        )
    require_not_pruned(session)
    return session


def later_than(session: Record) -> Steps[list[Session]]:
    """The sessions that began after this one in the same run or step, in order."""
    siblings: list[Record] = []
    yield from each(siblings.append, Scan(parent=session.parent))
    siblings.sort(key=lambda one: one.position)
    return [one for one in siblings if isinstance(one, Session) and one.position > session.position]


def hold(
    wait: float,
    call: Call,
    basis: Basis | None = None,
    check: Callable[[Session | None], None] = lambda found: None,
    *,
    terms: Terms = Terms(),  # noqa: B008
) -> Steps[Held]:
    """Claim a session, waiting for a live holder. `check` may refuse what is found."""
    outer, recovering = call.context, terms.recovering
    assert outer is not None
    around = list(_runs_around(outer))
    held_in = next(((run.id, run.version) for run in around if run.gives_way), None)

    def read() -> Steps[Session | None]:
        found = yield from call_records.current(Session, call)
        check(found)
        return found

    def take(found: Session | None) -> Steps[tuple[Session, Run | None, Run | None, bool] | None]:
        now, owner, run, stored = (yield NOW), (yield OWN), None, None
        checks: list[Write] = []
        if isinstance(outer.record, Run) and outer.record.version == 0:
            outer.next_position = int(now * 1000)  # many processes add sessions to such a run
            stored = yield from _thread(outer.record, terms.is_new_turn)
            if recovering is not None and stored.version != recovering.version:
                raise runs.Taken
            if stored.name or (stored.state == RUNNING and (yield Alive(stored.owner))):
                checks.append(Write(stored.id, stored.version))
            else:  # nobody is executing the run, so it shows the state of this session
                run = stored.start(now, owner, is_recovery=bool(recovering), graph=terms.graph)
        mine = found or call_records.draft(Session, call)
        fields = spans.continued(call.span, found) | {"is_checkpointed": terms.is_checkpointed}
        mine = mine.start(now, owner, basis, held_in=held_in, **fields)
        had_crashed = found is not None and not found.is_counted
        return (
            (mine, run, stored, had_crashed)
            if (yield from call_records.store(call, mine, also=run, checks=checks))
            else None
        )

    def gives_way(found: Session | None) -> Steps[bool]:
        """Its holder is in a generator that has lost the run to us, and can start nothing."""
        yield from ()
        id, version = (found and found.state == RUNNING and found.held_in) or ("", 0)
        return any(run.id == id and run.version > version for run in around)

    first = yield from read()
    call.span = spans.start(Session.kind, call.declared.name, outer)
    if call.span is not None:
        spans.identify(call.span, call.id, outer.run)
    claiming = claim(first, read, take, wait, gives_way=gives_way)
    mine, run, before, had_crashed = yield from spans.opening(call.span, claiming)
    if recovering is not None:
        recovering.claimed = True
    # A thread can be long, so its steps are counted again only if its last holder could not.
    context = calls.body_context(call, mine, is_first=not had_crashed, is_fenced=True)
    context.is_session = True
    context.rows, context.next_position = mine.children, mine.next_position or 0
    held = Held(call, context, run, before)
    if (error := (yield from outcome_of(loading.finish_opening(context))).error) is not None:
        yield from release(held, error, is_counted=not had_crashed)
        throw(error)
    return held


def _runs_around(context: ReplayContext | None) -> Iterator[Run]:
    while context is not None:
        if isinstance(context.record, Run):
            yield context.record
        context = context.outer


def hold_again(wait: float, call: Call) -> Steps[Held]:
    """Take back the slot that a failed session gave up, so that the next like it is new work."""
    context = call.context
    assert context is not None
    context.assign(call)
    held, error, _ = yield from outcome_of(hold(wait, call))
    if error is not None:
        context.release(call)
        throw(error)
    context.failures.caught.pop(call.slot, None)
    return held  # type: ignore[no-any-return]


def put_part(value: Any, builds_on: str | None, call: Call) -> Steps[None]:
    """Store a note in a session, unless it is there. One that `redo` has dropped is not."""
    note: Note | None = None
    while note is None or note.is_dropped:
        note = note or call_records.draft(Note, call)
        note = note.record((yield NOW), encode(value), builds_on=builds_on)
        if not (yield from call_records.store(call, note)):
            note = yield from call_records.current(Note, call)


def _thread(new: Run, is_new_turn: bool) -> Steps[Run]:
    run = (yield from load(Run, new.id)) or new
    if not (is_new_turn and run.state == CANCELLED and not run.name):
        require_may_continue(run)
    elif run.has_more_to_cancel:
        yield from cancellation.finish(run)
        return (yield from _thread(new, is_new_turn))
    return run


def release(
    held: Held,
    error: BaseException | None,
    *,
    is_paused: bool = False,
    is_counted: bool = True,
    basis: Basis | None = None,
    how: Ending | None = None,
) -> Steps[None]:
    """Let others in. `is_counted` is False if the context does not know how many rows it has."""
    call, context, run, before = held
    session, outer = context.record, call.context
    assert isinstance(session, Session) and outer is not None
    context.is_closed = True
    masking.mark(error, None, context)
    failure = None if error is None or is_paused else suspend.as_failure(error)
    is_done = error is None and not is_paused
    if error is not None:
        failures.note(outer, call, None if failure is None or outer.is_session else error)
    now = yield NOW
    ending = "finish" if is_done else "pause" if failure is None else "fail"
    if how and how.done_with != "none":
        position = context.next_position if how.done_with == "all" else session.next_position
        session = session.with_turns_ended(position or 0)
    if is_counted:
        ended = session.release(
            now, ending, failure or "", context.rows, context.next_position, basis
        )
    else:
        ended = session.abandon(now)
    if outer.invocations is not None:
        outer.invocations.add(call.slot, ended)
    try:
        if run is None or before is None:
            is_saved = False
        elif how and how.is_untouched and before.version and not run.recoveries:
            is_saved = yield from _restore(run, before, ended)
        else:
            run, awaits = (run.with_graph(how.graph), how.awaits) if how else (run, ())
            is_saved = yield from _end(run, ended, error, None if ending != "pause" else awaits)
        if not is_saved:
            yield from save(ended)
    except Exception as lost:
        if error is None:  # trying again must be the same session
            failures.note(outer, call, None if outer.is_session else lost)
        spans.end(call.span, lost)
        raise
    spans.end(call.span, error, is_paused=is_paused)
    if error is None and outer.invocations is not None:
        outer.invocations.finish(call.slot, ended)


def _restore(run: Run, before: Run, session: Session) -> Steps[bool]:
    if before.state == WAITING and before.awaits:
        restored = partial(run.restore, before)
        return (yield from waits.pause_run(run, before.awaits, restored, session))
    saved: bool = yield Commit([put(session), put(run.restore(before, before.due))])
    return saved


def _end(
    run: Run, session: Session, error: BaseException | None, awaits: Sequence[str] | None
) -> Steps[bool]:
    """Store a session that has ended, and its run. `awaits` is None unless it paused."""
    now = yield NOW
    if awaits is not None:
        ours = (yield from runs.stored_ids(suspend.waits_of(error))) if error else ()
        ids = tuple(dict.fromkeys((*awaits, *ours)))
        return (yield from waits.pause_run(run, ids, partial(run.pause, now, ids), session))
    if error is None:
        ended = run.finish(now, run.result)
    elif run.graph and (yield from runs.is_shutdown(error, run.recoveries > 0)):
        ended = run.abandon(now, f"stopped by {type(error).__name__}", run.children)
    else:
        ended = run.stop(now, failures.describe(error), awaits=(yield from _doubt(run, error)))
    saved: bool = yield Commit([put(session), put(ended)])
    return saved


def _doubt(run: Run, error: BaseException) -> Steps[tuple[str, ...]]:
    """The doubt that stopped a thread. If that is settled, `recover` tries once, then backs off."""
    if not (run.graph and isinstance(error, InDoubt) and error.id):
        return ()
    entry = yield from load(Record, error.id)
    is_awaited = entry and (entry.flag or (entry.state == DONE and not run.recoveries))
    return (error.id,) if is_awaited else ()
