"""`runs`, `pending` and `status`."""

from collections import Counter
from typing import Any, NamedTuple

import click

from ..._api.entries import KINDS
from ..._engine import listing, views
from ..._engine.losses import NO_NEW_EFFECTS
from ..._engine.ops import NOW, Read, Scan, Steps
from ..._engine.survey import Report, survey
from ..._entries import DONE, RUNS, Effect, Question, Run, skim
from ..._entry import Entry
from ..._errors import Corrupt
from ..._format import index
from ..._format.rows import Row
from ..app import command, journal, json_option, perform
from ..arguments import read_age, read_name
from ..lookup import find_any
from ..output import Progress, complain, counted, say, say_json, say_table, when
from ..render import say_entry, summary

_RUN_FIELDS = ("created", "run", "updated", "state", "name", "origin", "pruned")


class _Query(NamedTuple):
    states: tuple[str, ...]
    name: str | None
    stuck: bool | None
    limit: int | None
    after: str | None


@command()
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(listing.STATES, case_sensitive=False),
    help="Only runs in this state. May be repeated.",
)
@click.option("--name", metavar="WORKFLOW", callback=read_name, help="Only this workflow's runs.")
@click.option("--stuck", is_flag=True, help="Only runs that will not go on by themselves.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@click.option(
    "--after", metavar="RUN", help="The next page: runs older than this, the top one of the last."
)
@json_option
def runs(
    states: tuple[str, ...],
    name: str | None,
    stuck: bool,
    limit: int | None,
    after: str | None,
    as_json: bool,
) -> None:
    """List runs, oldest first, and say why any is stuck."""
    after = None if after is None else perform(find_any(after))
    damage: list[Corrupt] = []
    entries = _find(_Query(states, name, stuck or None, limit, after), damage.append)
    entries = sorted(entries, key=_place)[:limit][::-1]
    if limit is None:  # pages keep the order of the index, which tells only milliseconds apart
        entries.sort(key=lambda entry: entry.created)
    found, forgotten = perform(_summaries(entries))
    if as_json:
        say_json(found)
    elif found:
        why = "STUCK" if any(run["error"] for run in found) else ""
        rows = [_columns(run, run["id"] in forgotten) for run in found]
        say_table([("STARTED", "STATE", "WORKFLOW", "RUN", why), *rows])
    elif not damage:
        say("No runs.")
    for error in damage:
        complain(f"Error: {error}")
    click.get_current_context().exit(1 if damage else 0)


def _find(query: _Query, report: Report) -> list[Entry]:
    if journal().store.has_index:
        try:
            pages = [perform(listing.runs(state, *query[1:])) for state in query.states or [None]]
            return list({entry.id: entry for page in pages for entry in page}.values())
        except Corrupt:
            pass  # the scan reports it, and lists the rest
    with Progress("Reading") as progress:
        return perform(_scan(query, report, progress))


def _scan(query: _Query, report: Report, progress: Progress) -> Steps[list[Entry]]:
    """Find runs without the index, in a journal that is damaged or has format 1."""
    found: list[Entry] = []
    start = (yield from listing.position(query.after)) if query.after else ""

    def note(row: Row) -> Steps[None]:
        progress.tick()
        run = yield from listing.entry_of(skim(row))
        is_wanted = run.state in (query.states or [run.state]) and query.name in (None, run.name)
        if is_wanted and (run.error or not query.stuck) and _place(run) > start:
            found.append(run)

    yield from survey(note, Scan(parent=RUNS), report)
    return found


def _place(run: Entry) -> str:
    return index.newest_first(run.created, run.id)


def _summaries(entries: list[Entry]) -> Steps[tuple[list[dict[str, Any]], set[str | None]]]:
    """Also gives the ids of the runs that were forgotten."""
    found, forgotten = [], set()
    for entry in entries:
        record = skim((yield Read(entry.id)))
        if record.forgotten:
            forgotten.add(entry.run)
        data = summary(record) | {"state": entry.state}
        fields = {name: data[name] for name in _RUN_FIELDS}
        found.append({"id": entry.run, **fields, "error": entry.error})
    return found, forgotten


def _columns(run: dict[str, Any], is_forgotten: bool) -> tuple[str, ...]:
    state = "forgotten" if is_forgotten else "pruned" if run["pruned"] else run["state"]
    return when(run["created"]), state, run["name"] or "-", run["run"], run["error"] or ""


@command()
@click.option("--run", metavar="RUN", callback=read_name, help="Only this run's, by its whole id.")
@click.option("--kind", type=click.Choice(KINDS, case_sensitive=False), help="Only this kind.")
@json_option
def pending(run: str | None, kind: str | None, as_json: bool) -> None:
    """List open questions, effects in doubt, and what could not be sent or undone."""
    found = [summary(record) for record in perform(views.pending(run, kind))]
    if as_json:
        say_json(found)
        return
    for data in found:
        say_entry(data, brief=True, run=True)
        id = data["id"]
        if data["kind"] == Question.kind:
            say(f"  resumable answer {id} VALUE")
        elif data["kind"] != Effect.kind:
            say("  resumable recover MODULE")
        elif data["state"] == DONE:
            say(f"  resumable resolve {id} --done (let it stand) | --not-done (undone by hand)")
        else:
            say(f"  resumable resolve {id} --done [--result JSON] | --not-done")
        say()
    if not found:
        say("Nothing is pending.")


@command()
@click.option(
    "--older-than",
    "age",
    callback=read_age,
    metavar="AGE",
    help="Also exit 1 if a question has been open for this long, such as 2d.",
)
@json_option
def status(age: float | None, as_json: bool) -> None:
    """Count runs, questions, doubts and stuck runs. Exits 1 if something needs a person."""
    with Progress("Counting") as progress:
        by_state = listing.count() if journal().store.has_index else _count_by_scan(progress)
        counts = perform(_count(age, *perform(by_state)))
    lost_commits = journal().store.has_lost_commits()
    if as_json:
        say_json(counts | {"lost_commits": lost_commits})
    else:
        states = ", ".join(f"{n:,} {state}" for state, n in counts["runs"].items() if n)
        say(f"Runs: {states or 'none'}.")
        late = "" if age is None else f", {counts['old_questions']:,} for too long"
        for number, text, where in (
            (
                counts["questions"],
                counted(counts["questions"], "question") + f" open{late}",
                "pending",
            ),
            (counts["doubts"], counted(counts["doubts"], "doubt"), "pending"),
            (counts["stuck"], counted(counts["stuck"], "stuck run"), "runs --stuck"),
        ):
            say(f"{text}. See `resumable {where}`." if number else f"{text}.")
        if lost_commits:
            say(f"The journal went back in time: {NO_NEW_EFFECTS}.")
    needs_someone = lost_commits or counts["doubts"] or counts["stuck"] or counts["old_questions"]
    click.get_current_context().exit(1 if needs_someone else 0)


def _count_by_scan(progress: Progress) -> Steps[tuple[dict[str, int], int]]:
    states, stuck = Counter(dict.fromkeys(listing.STATES, 0)), 0

    def note(row: Row) -> Steps[None]:
        nonlocal stuck
        progress.tick()
        run = yield from listing.entry_of(skim(row))
        states[run.state] += 1
        stuck += run.error is not None

    yield from survey(note, Scan(parent=RUNS))
    return dict(states), stuck


def _count(age: float | None, states: dict[str, int], stuck: int) -> Steps[dict[str, Any]]:
    pending, now = (yield from views.pending()), (yield NOW)
    ages = [now - one.created for one in pending if one.kind == Question.kind]
    return {
        "runs": states,
        "questions": len(ages),
        "old_questions": sum(age is not None and one > age for one in ages),
        # With what could not be sent or undone. A run that could not is among the stuck.
        "doubts": sum(one.kind not in (Question.kind, Run.kind) for one in pending),
        "stuck": stuck,
    }
