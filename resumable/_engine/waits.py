"""Pausing a run until its waits end, waking it when one does, and withdrawing those it has left.

No wake-up is lost: a run that pauses writes a new version of each wait in the same commit, and
whoever ends a wait makes the runs that are paused for it due in the same commit.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import _observers
from .._entries import DONE, WAITING, Link, Record, Run, Session, Wait, from_row, put
from .._errors import Expired, Invalid, Unavailable
from .._format import index
from .._format.rows import Durability, Write
from .._warnings import warn
from . import call_records, races
from .context import Call, ReplayContext
from .ops import NOW, Commit, Steps
from .replay import loading
from .storage import (
    children_of,
    followed,
    indexed,
    latest,
    load,
    load_given,
    load_known,
    require_not_pruned,
    save,
)

NO_DEFAULT: Any = object()  # of a wait that raises when it expires


def pause_run(
    run: Run, awaits: Sequence[str], paused: Callable[[float | None], Run], *also: Record
) -> Steps[bool]:
    """Store `paused(due)`, with the time at which a wait first lets it go on, if there is one."""
    while True:
        found = []
        for id in dict.fromkeys(awaits):
            found.append((yield from load_known(Wait, id)))
        still_open = [wait for wait in found if wait.state == WAITING]
        times = [wait.deadline if wait.state == WAITING else wait.updated for wait in found]
        due = min((time for time in times if time is not None), default=None)
        records: list[Record] = [*(wait.touch() for wait in still_open), paused(due), *also]
        if (yield Commit([*map(put, records)])):
            return True
        if not still_open or (yield from load_known(Run, run.id)).version != run.version:
            return False
        for other in also:
            if (yield from load_known(Record, other.id)).version != other.version - 1:
                return False


def end(
    wait: Wait,
    *also: Record,
    durability: Durability = Durability.ORDERED,
    checks: Sequence[Write] = (),
) -> Steps[bool]:
    """Store a wait that is no longer open, and wake the runs that are paused for it."""
    records = (wait, *also, *(yield from woken_by([wait])))
    saved: bool = yield Commit([*map(put, records), *checks], durability)
    return saved


def woken_by(ended: Sequence[Wait]) -> Steps[list[Run]]:
    """The next version of each run that is paused for one of these."""
    woken = {}
    for wait in ended:
        for row in (yield from indexed(index.woken_by(wait.id))):
            if isinstance(run := from_row(row), Run):
                woken[run.id] = run.set_due(min(run.due or wait.updated, wait.updated))
    return list(woken.values())


def deliver(call: Call, wait: Wait) -> Steps[bool]:
    """Note that a wait's outcome is given to its caller. False if it has to be read again."""
    context = call.context
    assert context is not None
    race = (
        (yield from races.await_turn(context, call))
        if (yield from races.is_racing(context, call, wait))
        else None
    )
    try:
        order = race.next_order if race else None
        if wait.is_unused:
            used = wait.use(
                (yield NOW), context.next_position, order, races.in_flight(context) if race else ()
            )
        elif order is not None and wait.use_order is None:
            used = wait.set_use_order(order)
        else:
            return True
        if race is not None:
            race.next_order += 1
        return (yield from save(used))
    finally:
        if race is not None:
            races.end_turn(race, call)


def require_not_withdrawn(call: Call, wait: Wait) -> Steps[None]:
    require_not_pruned(wait)
    if wait.is_withdrawn:
        assert call.context is not None
        yield from call_records.check_fences(call.context, wait.name)
        raise Expired(f"The {wait.label} was withdrawn, as its work was abandoned.", id=wait.id)


def load_given_wait(id: str) -> Steps[Wait]:
    record = yield from followed((yield from load_given(id)))
    if not isinstance(record, Wait):
        raise Invalid(f"The {record.label} is no question. `resumable pending` lists them.")
    return record


def withdraw(
    id: str, why: str, *, answered: bool = False, is_asked_for: bool = False, **how: Any
) -> Steps[bool]:
    """Close an open wait or, with `answered`, also one whose outcome nothing has used."""
    while True:
        wait = yield from latest((yield from load_given_wait(id)))
        if not (wait.is_unused and (answered or wait.state == WAITING)):
            return False
        if (yield from end(wait.withdraw((yield NOW), why, **how))):
            break
    report_withdrawn(wait, why, is_asked_for=is_asked_for)
    return True


def report_withdrawn(wait: Wait, why: str, *, is_asked_for: bool) -> None:
    """Warn of an answer that is lost. Strict mode does not stop what a person has asked for."""
    if wait.has_answer:
        message = f"The answer to the {wait.label} was never used, and is withdrawn: {why}."
        if is_asked_for:
            _observers.warning("%s", message)
        else:
            warn(message)


def withdraw_unreached(context: ReplayContext) -> Steps[None]:
    """Withdraw what earlier executions waited for, where this one has finished without it."""
    of_losers = list(context.waits)  # now, since a task that has been cancelled soon drops its own
    with _unless_unavailable(context):
        if not context.is_loaded and context.record.children:  # it made no call this time
            yield from loading.load_context(context)
        left: list[Record] = []
        for unreached in list(context.slots.unreached.values()):
            left.append((yield from load_known(Record, unreached.id)))
        for id in of_losers:
            wait = yield from load_known(Wait, id)
            left += [wait] if wait.run == context.run else []
        yield from withdraw_cancelled(context)
        yield from withdraw_under(left, _finished_without(context))


def withdraw_late(context: ReplayContext, call: Call) -> Steps[None]:
    """Withdraw the waits of a call that pauses or raises after its context has finished."""
    if call.key is not None or not call.is_stored:  # other runs may be waiting for a keyed call
        return
    with _unless_unavailable(context):
        around = (yield from load(Record, context.id)) or context.record
        # Otherwise a later execution has begun, and may be waiting for the same things.
        if around.state == DONE or around.version == context.record.version:
            left = yield from load_known(Record, call.id)
            yield from withdraw_under([left], _finished_without(context))


def _finished_without(context: ReplayContext) -> str:
    return f"the {context.record.label} finished without it"


@contextmanager
def _unless_unavailable(context: ReplayContext) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:  # the body has finished, and that must still be recorded
        _observers.warning("The waits of the %s stay listed: %s", context.record.label, error)


def withdraw_cancelled(context: ReplayContext) -> Steps[None]:
    """Withdraw the waits whose tasks were cancelled by code that then went on."""
    for id in list(context.failures.cancelled_waits.values()):
        wait = yield from load(Wait, id)
        if wait is not None and (yield from latest(wait)).id not in context.waits:
            yield from withdraw(id, "its run went on without it", answered=True, may_reopen=True)


def withdraw_under(records: list[Record], why: str) -> Steps[None]:
    while records:
        record = records.pop()
        if isinstance(record, Link | Run | Session):
            continue  # these go on by themselves
        if isinstance(record, Wait):
            if not record.addressed:
                yield from withdraw(record.id, why, answered=True, may_reopen=True)
        elif record.state != DONE:
            records += yield from children_of(record)
