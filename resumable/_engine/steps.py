"""A framework's steps. It says which is which, so they carry an address and never drift."""

from typing import Any

from .. import _observers
from .._entries import (
    DONE,
    WAITING,
    CallRecord,
    EventWait,
    Failure,
    Link,
    Note,
    Question,
    Record,
    Repeatable,
    Step,
    Timer,
    put,
)
from .._format import identity
from .._format.values import decode, encode
from . import call_records, calls, spans, suspend
from .context import Call, Procedure, ReplayContext
from .ops import NOW, OWN, Commit, Steps
from .storage import children_of, latest, load, load_given, require_not_pruned, save

# The calls under a step at some moment, and whether a branch from there shares each.
Progress = dict[str, bool]


def perform(call: Call, procedure: Procedure) -> Steps[Any]:
    """In a body, a step is a call like any other. In a session, the framework decides what
    follows a failure or a pause, so neither is replayed or passed on to other steps."""
    context = call.context
    assert context is not None
    if not context.is_session:
        return (yield from calls.perform(call, procedure))
    context.assign(call)
    try:
        steps = procedure(call)
        return (yield from steps if _observers.tracer is None else spans.around(call, steps))
    except GeneratorExit:
        raise
    except BaseException:
        context.release(call)
        raise


def record(cls: type[Repeatable], value: Any, likely_new: bool, call: Call) -> Steps[Any]:
    """Store a step as finished, unless it is. Then run the call's body, if any, inside it."""
    step, is_first = None, False
    if call.is_stored or not likely_new:
        step = yield from call_records.first_look(Repeatable, call)
    while step is None or step.is_dropped:
        step = (step or call_records.draft(cls, call)).record((yield NOW), encode(value))
        if (yield from call_records.store(call, step)):
            is_first = step.version == 1
            break
        step = yield from call_records.current(Repeatable, call)
    if call.declared.function is None:
        return None
    return (
        yield from calls.invoke(call, calls.body_context(call, step, is_first=is_first))
    ).unwrap()


def attempt(call: Call, unsaved: list[Repeatable] | None = None) -> Steps[Any]:
    """Run a step's body, even if it has returned before. Its result is not stored.

    With `unsaved`, the end of a body that returns is left there for its session to store.
    """
    assert call.context is not None
    found = yield from call_records.first_look(Repeatable, call)
    while True:
        step = found or call_records.draft(Step, call)
        require_not_pruned(step)
        if step.state == DONE:
            break
        step = step.start((yield NOW), (yield OWN))
        if (yield from call_records.store(call, step)):
            break
        found = yield from call_records.current(Repeatable, call)
    context = calls.body_context(call, step, is_first=step.version == 1 and step.state != DONE)
    outcome = yield from calls.invoke(call, context)
    if step.state != DONE:
        now, children = (yield NOW), max(step.children, context.rows)
        if outcome.error is not None:
            yield from save(step.stop(now, suspend.as_failure(outcome.error), children=children))
        elif unsaved is None or call.context.is_closed:
            yield from save(step.finish(now, encode(None), children=children))
        else:
            unsaved.append(step.finish(now, encode(None), children=children))
    return outcome.unwrap()


def finished(context: ReplayContext, slot: str) -> Steps[Record | None]:
    """A finished step, looked up without being called."""
    step = yield from load(Record, identity.of_slot(context.id, slot))
    if step is None or step.state != DONE:
        return None
    require_not_pruned(step)
    return step


def progress(context: ReplayContext, slot: str) -> Steps[Progress]:
    step = yield from load(Record, identity.of_slot(context.id, slot))
    found: Progress = {}
    unfinished = [step] if step else []
    while unfinished:
        for child in (yield from children_of(unfinished.pop())):
            is_unused = (
                isinstance(child, Question) and (yield from latest(child)).first_dependent is None
            )
            found[child.id] = _is_inheritable(child) and not is_unused
            if not found[child.id] and child.may_have_children:
                unfinished.append(child)
    return found


def _is_inheritable(record: Record) -> bool:
    return record.state != WAITING and not record.left_no_mark


def inherit(source: str, moment: str | Progress, call: Call) -> Steps[dict[str, str]]:
    """Start a step as the one at its address in `source` stood at a moment.

    Returns the new ids of the steps and questions that were open then.
    """
    old = yield from load(Record, identity.of_slot(source, call.slot))
    if old is None:
        return {}
    until = (yield from load_given(moment)).created if isinstance(moment, str) else 0
    now = yield NOW
    step = call_records.draft(Step, call).inherit(now, old.id)
    copies: list[Record] = []
    moved: dict[str, str] = {}
    unfinished = [(old, step.id)]
    while unfinished:
        parent, home = unfinished.pop()
        for child in (yield from children_of(parent)):
            shown = (yield from latest(child)) if isinstance(child, Question) else child
            if isinstance(moment, str):
                existed = child.created <= until
                is_shared = shown.updated <= until and _is_inheritable(shown)
            else:
                existed, is_shared = child.id in moment, moment.get(child.id, False)
            if not existed or not child.slot or isinstance(child, Failure):
                continue
            link = Link.inheriting(child, home, step.run or "")
            if is_shared:
                copies.append(link)
            elif isinstance(shown, Step | Question | Timer | EventWait):
                names = ("id", "parent", "run", "slot", "position", "lane", "created")
                copies.append(shown.copy_paused(now, **{n: getattr(link, n) for n in names}))
                moved[child.id] = moved[shown.id] = link.id
                unfinished.append((child, link.id))
    is_new = (yield from load(CallRecord, step.id)) is None
    if is_new and (yield Commit([put(one) for one in (step, *copies)])):
        assert call.context is not None
        call.context.rows += 1
    return moved


def read_note(name: str, key: str) -> Steps[Any]:
    note = yield from load(Note, identity.of_key(Note.kind, name, key))
    return None if note is None or note.forgotten else decode(note.result or "")


def write_note(
    name: str,
    key: str,
    value: Any,
    *,
    replace: bool,
    likely_new: bool = False,
    run: str | None = None,
) -> Steps[Any]:
    """Store a note, unless there is one and it is not to be replaced. Returns what stands."""
    result, new = encode(value), Note(id=identity.of_key(Note.kind, name, key), name=name)
    stored = None if likely_new else (yield from load(Note, new.id))
    while stored is None or (replace and stored.result != result):
        if (yield from save((stored or new).write((yield NOW), result, run))):
            return value
        stored = yield from load(Note, new.id)
    stored.require_not_forgotten()
    return decode(stored.result or "")
