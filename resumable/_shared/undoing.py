"""Taking back what a run or an attempt did, last call first."""

from .. import _observers
from .._engine import calls, cancellation, compensations, effects, steps, waits
from .._engine.context import Call, ReplayContext, TaskLane
from .._engine.declared import Declared
from .._engine.ops import NOW, Steps
from .._engine.storage import children_of, load_given_run, load_known, require_not_pruned, save
from .._entries import (
    DONE,
    IN_DOUBT,
    RUNNING,
    UNDOING,
    UNDONE,
    Choice,
    Effect,
    Failure,
    Keyable,
    Link,
    Note,
    Record,
    Run,
    Session,
    Wait,
)
from .._entries.shared import Attempt, Queue
from .._errors import Invalid
from .._format import identity
from .._format.values import decode
from .jobs import NotImported, Worker


def rollback(worker: Worker, run_id: str, here: ReplayContext | None) -> Steps[None]:
    run = yield from load_given_run(run_id)
    passing = here.record.owner if here is not None and here.id == run.id else None
    while here is not None and passing is None:
        if here.run == run_id and not here.is_closed:
            raise Invalid(
                f"The {run.label} cannot be rolled back from inside one of its calls or steps. "
                "Raise an error there, and roll back where you catch it."
            )
        here = here.outer
    yield from finish_rollback(worker, run, passing)


def finish_rollback(worker: Worker, run: Run, passing: str | None = None) -> Steps[None]:
    require_not_pruned(run)
    yield from cancellation.finish(run)
    run = yield from worker.take(Run, run.id, (UNDONE,), to_undo=True, passing=passing)
    if run.state == UNDOING:
        yield from worker.carry_out(run, Undoing(worker, asked=True).calls_of(run, ""))


def abort(worker: Worker, attempt_id: str) -> Steps[Attempt]:
    """End an attempt without a trace in the world, unless it has committed."""
    attempt = yield from worker.take(Attempt, attempt_id, (DONE, UNDONE), to_undo=True)
    if attempt.state == UNDOING:
        yield from worker.carry_out(attempt, Undoing(worker).calls_of(attempt, attempt.id))
    return attempt


class Undoing:
    """One pass over a tree of calls. Passing over it again repeats nothing.

    A keyed call is undone only by whoever made it, and not while another transaction relies on
    it. Unless a person `asked`, it also stays for any other caller that was given its result.
    """

    def __init__(self, worker: Worker, *, asked: bool = False) -> None:
        self._worker, self._asked = worker, asked

    def calls_of(self, parent: Record, author: str) -> Steps[None]:
        for placed in reversed((yield from children_of(parent))):
            is_inherited = isinstance(placed, Link) and placed.key is None
            if not (is_inherited or isinstance(placed, Note | Failure)):
                yield from self._undo(placed, author)

    def _undo(self, placed: Record, author: str) -> Steps[None]:
        id = placed.target if isinstance(placed, Link) else placed.id
        record = yield from load_known(Record, id)
        match record:
            case Effect() | Choice():
                while not (yield from self._undo_call(record, placed, author)):
                    record = yield from load_known(type(record), id)
                return
            case Run():
                if record.started_in == placed.parent:
                    yield from finish_rollback(self._worker, record)
                return
            case Attempt():
                record, author = (yield from abort(self._worker, id)), id
                if record.state != DONE:
                    return
            case Queue():
                while record.is_open and not (yield from save(record.cancel((yield NOW)))):
                    record = yield from load_known(Queue, id)
                author = record.attempt
            case Wait():  # a framework may use an answer without marking it
                why = "its work was undone"
                yield from waits.withdraw(id, why, answered=not record.addressed, is_asked_for=True)
            case Session():
                record = yield from self._worker.at_rest(Session, id)
        yield from self._inside(record, author)

    def _inside(self, record: Record, author: str) -> Steps[None]:
        if record.may_have_children:
            is_covered = isinstance(record, Effect) and record.has_compensation
            yield from self.calls_of(record, "" if is_covered else author)

    def _is_ours(self, record: Keyable, placed: Record, author: str) -> bool:
        if record.key is None:
            return True
        if not record.relied_on_by:
            return placed.parent == (record.made_in or identity.of_run(record.run or ""))
        others = set(record.relied_on_by) - {author}
        is_alone = others <= {""} if self._asked else bool(author) and not others
        return record.relied_on_by[0] == author and is_alone

    def _undo_call(self, record: Effect | Choice, placed: Record, author: str) -> Steps[bool]:
        """Take a step towards undoing an effect or a choice. False if it must be read again."""
        is_ours = self._is_ours(record, placed, author)
        if record.state == UNDONE or not (is_ours or (author and author in record.relied_on_by)):
            return True
        if isinstance(record, Effect) and record.state == RUNNING:
            record = yield from self._worker.at_rest(Effect, record.id)
            if record.state == RUNNING:
                yield from save(record.orphan((yield NOW)))
            return False
        if not is_ours:
            if self._asked:
                _observers.warning("The %s stays, since another caller relies on it.", record.label)
            return (yield from save(record.stop_sharing_with(author)))
        if isinstance(record, Effect):
            return (yield from self._undo_effect(record, author))
        yield from self._inside(record, author)
        if not record.relied_on_by:
            return True
        return (yield from save(record.unpin((yield NOW), "its attempt was undone")))

    def _undo_effect(self, record: Effect, author: str) -> Steps[bool]:
        may_have_happened = record.state in (DONE, IN_DOUBT, UNDOING)
        declared = self._worker.effect(record.name, record.id) if may_have_happened else None
        undo = declared.policy.compensate if declared and declared.policy else None
        if declared and undo and not (record.pruned or record.omitted):
            return (yield from self._compensate(record, declared, undo))
        if record.state == UNDOING or (
            may_have_happened and record.has_compensation and not declared
        ):
            raise NotImported.of(record.name, "undo it with its compensate=")
        yield from self._inside(record, author)
        if record.state in (DONE, IN_DOUBT) and not record.compensation_skipped:
            why = "its values were pruned" if record.pruned else "it has no compensate="
            return (yield from save(record.skip_compensation((yield NOW), why)))
        if (
            record.needs_attention and record.state != DONE
        ):  # it held up a queue that is now cancelled
            return (yield from save(record.set_attention(False)))
        return True

    def _compensate(self, record: Effect, declared: Declared, undo: Declared) -> Steps[bool]:
        args, kwargs = declared.parameters.rebuild(record.args or "")
        arguments = declared.parameters.bind(args, kwargs, keyed=True)
        made = Call(declared, args, kwargs, arguments, None, TaskLane(""), record.key, record.id)
        if record.state == IN_DOUBT:
            assert declared.policy is not None
            yield from self._worker.watch(made, effects.find_out(declared.policy, made, record))
            return False
        if record.result is None:
            calls.replay(made, record)  # which says how to supply one
        call = compensations.call_of(undo, declared, record.args or "", decode(record.result or ""))
        yield from _identify(call, record)
        if record.state == DONE:
            record = record.start_undoing((yield NOW))
            if not (yield from save(record)):
                return False
        yield from calls.perform(call, self._worker.fire)
        event = f"compensated by {undo.name} ({call.id})"
        return (yield from save(record.undo((yield NOW), event)))


def _identify(call: Call, effect: Effect) -> Steps[None]:
    """A compensation keeps its own key, unless that was spent on undoing something else."""
    undoes = effect.idempotency_key
    if call.declared.key is not None:
        call.take_key(call.declared.key)
        if (
            yield from steps.write_note(compensations.UNDOES, call.id, undoes, replace=False)
        ) == undoes:
            return
    call.key, call.id = undoes, identity.of_compensation(undoes)
