"""What the console reads, and its decisions that hold only for the entry as it was read.

Reading neither writes nor upgrades a journal, except for `journal_id(create=True)`.
"""

import uuid
from collections.abc import Sequence
from typing import Any

from .._engine import cancellation, resolutions, steps
from .._engine import redo as redoing
from .._engine.listing import STATES
from .._engine.overview import inbox, tool_calls
from .._engine.overview import runs as reading
from .._engine.overview.inbox import Backlog
from .._engine.overview.items import Item, Value
from .._engine.overview.paging import Page
from .._engine.overview.runs import RunView
from .._engine.overview.tool_calls import Decision, ToolCall
from .._format.values import check_id
from .._runtime.driver import drive
from .declare import count
from .operating import check_state

__all__ = ["STATES", "Backlog", "Decision", "Item", "Page", "RunView", "ToolCall", "Value"]

_JOURNAL_ID = ("journal id", "")


def questions(after: str | None = None, limit: int = 50) -> Page[Item]:
    """Open questions, oldest first."""
    return drive(inbox.questions(after or None, count(limit, "limit")))


def doubts(after: str | None = None, limit: int = 50) -> Page[Item]:
    """Effects in doubt, and what could not be sent or undone."""
    return drive(inbox.doubts(after or None, count(limit, "limit")))


def stuck(after: str | None = None, limit: int = 50) -> Page[Item]:
    """Runs that will not go on by themselves. The `error` of each says why."""
    return drive(inbox.stuck(after or None, count(limit, "limit")))


def backlog() -> Backlog | None:
    """The runs that have been able to go on for ten seconds or more, if there are any."""
    return drive(inbox.backlog())


def runs(
    search: str = "",
    state: str | None = None,
    name: str | None = None,
    after: str | None = None,
    limit: int = 50,
) -> Page[Item]:
    """Runs, newest first. With `search`, those whose id starts with it, in order of id."""
    check_state(state)
    name = None if name is None else check_id(name, "name")
    after = check_id(after, "after") if after else None
    return drive(reading.search(search, state, name, after, count(limit, "limit")))


def run(run_id: str) -> RunView | None:
    """A run, with what it waits for or why it is stuck, and its branches."""
    return drive(reading.view(check_id(run_id, "run id")))


def timeline(run_id: str, after: str | None = None, limit: int = 50) -> Page[Item]:
    """A run's calls in the order they started, each followed by those made inside it."""
    return drive(reading.timeline(check_id(run_id, "run id"), after, count(limit, "limit")))


def entry(id: str) -> Item | None:
    """The entry with this whole id, or the one that it links to."""
    return drive(reading.entry(id))


def resolve(item: Item, verdict: Any, by: str | None) -> None:
    """Like `resumable.resolve`, but raises `Invalid` if the entry has changed since it was read."""
    drive(resolutions.resolve(item.id, verdict, by, item.version))


def redo(item: Item, by: str | None) -> None:
    """Like `resumable.redo`, but raises `Invalid` if the entry has changed since it was read."""
    drive(redoing.redo(item.id, by, item.version))


def cancel(item: Item, by: str | None, reason: str | None) -> bool:
    """Like `resumable.cancel`, but raises `Invalid` if the run has changed since it was read."""
    return drive(cancellation.cancel(item.run or "", by, reason, item.version))


def tool_answer(item: Item, decisions: Sequence[Decision]) -> Any:
    """The answer to a tool approval, from a decision for each of its `tool_calls`."""
    return tool_calls.answer(item.schema or {}, item.tool_calls, decisions)


def journal_id(create: bool = False) -> str | None:
    """A random id that tells this journal from others. It has none until one is created."""
    found: str | None = drive(
        steps.write_note(*_JOURNAL_ID, uuid.uuid4().hex, replace=False)
        if create
        else steps.read_note(*_JOURNAL_ID)
    )
    return found
