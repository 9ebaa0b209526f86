"""`cancel`.

The run's new version fails the fence of every call under it. Its sessions and child workflows can
also execute without it, so they are cancelled next, which `recover` finishes if the caller dies.
"""

from .._entries import CANCELLED, Link, Note, Record, Run, Session, Wait, put
from .._format import identity
from .._format.rows import Durability, Write
from . import call_records, waits
from .context import ReplayContext
from .ops import NOW, Alive, Commit, Read, Steps
from .replay import loading
from .storage import children_of, followed, load, load_known, require_version, save

_NESTED = "nested run"


def cancel(run_id: str, by: str | None, reason: str | None, seen: int | None = None) -> Steps[bool]:
    while (run := (yield from load(Run, identity.of_run(run_id)))) is not None and run.is_open:
        require_version(run, seen)
        cancelled = run.cancel((yield NOW), by, reason, has_more_to_cancel=True)
        if (yield from save(cancelled)):
            yield from finish(cancelled)
            return True
    if run is not None:
        yield from finish(run)  # another caller's, which must be complete before we return too
    return False


def finish(run: Run) -> Steps[None]:
    """Cancel what is open under a run, and look again until nothing is."""
    while run.has_more_to_cancel and run.state == CANCELLED:
        found, now, why = (
            (yield from _open_under(run)),
            (yield NOW),
            f"its {run.label} was cancelled",
        )
        unused = [one for one in found if isinstance(one, Wait)]
        withdrawn = [one.withdraw(now, why, may_reopen=True) for one in unused]
        ended: list[Record] = [*withdrawn]
        ended += [one.cancel(now, run.cancelled_by, why) for one in found if isinstance(one, Run)]
        for session in (one for one in found if isinstance(one, Session)):
            ended.append(session.cancel(now, is_held=(yield Alive(session.owner))))
        if ended:
            records = {one.id: one for one in (*(yield from waits.woken_by(withdrawn)), *ended)}
            if (yield Commit([*map(put, records.values()), Write(run.id, run.version)])):
                # A framework may use an answer without marking it.
                for wait in (one for one in unused if not one.addressed):
                    waits.report_withdrawn(wait, why, is_asked_for=True)
        else:
            yield from save(run.finish_cancelling(), Durability.SYNCED)
        run = yield from load_known(Run, run.id)


def note_nested_run(outer: ReplayContext, run_id: str) -> Steps[None]:
    """Remember a run that begins inside another, and is cancelled and forgotten with that."""
    id = identity.of_run(run_id)
    if (yield Read(id)) is None:
        if not outer.is_loaded:
            yield from loading.load_context(outer)
        note = Note(
            id=identity.of_slot(outer.id, id), name=_NESTED, key=run_id, **outer.next_place()
        )
        if (yield from save(note.write((yield NOW), "null"), fences=outer.fences())):
            outer.rows += 1
        else:
            yield from call_records.check_fences(outer, f"The run {run_id!r}")


def nested_run_of(record: Record) -> str | None:
    """The entry id of the run that a note of `note_nested_run` names."""
    is_note = isinstance(record, Note) and record.name == _NESTED
    return identity.of_run(record.key or "") if is_note else None


def _open_under(parent: Record) -> Steps[list[Record]]:
    found: list[Record] = []
    for placed in (yield from children_of(parent)):
        record = yield from followed(placed)
        if nested := nested_run_of(record):
            record = (yield from load(Run, nested)) or record
        if record.forgotten or (isinstance(placed, Link) and not _is_own(record, placed)):
            continue
        if isinstance(record, Run):
            found += [record] if record.is_open else []
            if record.is_open or record.state == CANCELLED:
                found += yield from _open_under(record)
            continue
        is_open = (
            record.is_unused
            if isinstance(record, Wait)
            else isinstance(record, Session) and record.is_open
        )
        found += [record] if is_open else []
        found += (yield from _open_under(record)) if record.may_have_children else []
    return found


def _is_own(record: Record, link: Link) -> bool:
    """A workflow or keyed call that other work started goes on for that."""
    return record.started_in == link.parent if isinstance(record, Run) else record.run == link.run
