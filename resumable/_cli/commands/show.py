"""`show`."""

from typing import Any

import click

from ..._engine import listing, views
from ..._engine.listing import Activity
from ..._engine.ops import Scan, Steps
from ..._engine.storage import followed, load_known
from ..._engine.survey import Report, survey
from ..._engine.upkeep.verify import check_children
from ..._entries import Record, Run, from_row
from ..._errors import Corrupt
from ..._format.rows import Row
from ..app import command, json_option, perform
from ..lookup import find_any
from ..output import complain, say, say_json
from ..render import say_entry, summary

Lines = list[tuple[int, Record]]


@command()
@click.argument("id", metavar="RUN_OR_ENTRY")
@click.option("--full", is_flag=True, help="Do not shorten long values in the timeline.")
@json_option
def show(id: str, full: bool, as_json: bool) -> None:
    """Show a run or an entry, and the calls made in it.

    Takes a run's id, an entry's id, or the start of either.
    """
    damage: list[Corrupt] = []
    record, lines = perform(_read(perform(find_any(id)), damage.append))
    head = summary(record) if record else {}
    if isinstance(record, Run) and not damage:
        head |= perform(_outlook(record.id))
    if as_json:
        calls = [{**summary(line), "depth": depth} for depth, line in lines]
        say_json({**head, "calls": calls, "damage": [str(error) for error in damage]})
    else:
        if record is not None:
            say_entry(head, brief=False, run=True, forgotten=record.forgotten)
        for depth, line in lines:
            say()
            say_entry(summary(line), depth + 1, brief=not full, forgotten=line.forgotten)
    for error in damage:
        complain(f"Error: {error}")
    click.get_current_context().exit(1 if damage else 0)


def _outlook(id: str) -> Steps[dict[str, Any]]:
    """What a run waits for, or why it is stuck, and what would let it go on."""
    run = yield from load_known(Run, id)
    activity, reason, _ = yield from listing.standing(run)
    waits = []
    for awaited in run.awaits if activity is Activity.WAITING else ():
        waits.append(summary((yield from load_known(Record, awaited))))
    return {"waits_for": waits, "error": reason, "advice": listing.outlook(run, activity)}


def _read(id: str, report: Report) -> Steps[tuple[Record | None, Lines]]:
    try:
        record = yield from _followed((yield from load_known(Record, id)))
    except Corrupt as error:
        report(error)
        return None, (yield from _salvage(Run(id=id), 0, report))
    try:
        return record, (yield from views.timeline(record))
    except Corrupt as error:
        report(error)
        first = str(error)
    lines = yield from _salvage(record, 0, lambda error: str(error) == first or report(error))
    return record, lines


def _followed(record: Record) -> Steps[Record]:
    return (yield from views.observed((yield from followed(record))))


def _salvage(parent: Record, depth: int, report: Report) -> Steps[Lines]:
    """What can still be read of a damaged timeline."""
    found: list[tuple[int, float, Lines]] = []

    def note(row: Row) -> Steps[None]:
        placed = from_row(row)
        record = yield from _followed(placed)
        nested = record.may_have_children
        inner = (yield from _salvage(record, depth + 1, report)) if nested else []
        found.append((placed.position, placed.created, [(depth, record), *inner]))

    yield from survey(note, Scan(parent=parent.id), report)
    yield from check_children(parent, report)
    return [line for *_, lines in sorted(found, key=lambda one: one[:2]) for line in lines]
