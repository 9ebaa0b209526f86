"""A work item: one step handling one event, over all its attempts and waits."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ._values import Packed, likeness

Writes = dict[str, list[list[Packed]]]  # for each key of the store, [before, after] in order


def address(step: Any, work: Any, event: Any) -> tuple[str, str]:
    """Contexts saved by old versions of LlamaIndex have no work item ids."""
    return str(step), work.work_item_id or likeness(event)


def unfinished(state: Any) -> list[tuple[str, str]]:
    return sorted(
        {
            address(step, work, work.event)
            for step, worker in state.workers.items()
            for work in (*worker.collected_waiters, *worker.in_progress, *worker.queue)
        }
    )


@dataclass
class Attempt:
    """One execution of a step's function."""

    run: Any
    address: tuple[str, str]
    # What an attempt that was cut short has done already, and this one has yet to reach.
    rewrites: Writes
    resends: list[str]
    seen: dict[str, Packed] = field(default_factory=dict)  # the store, as last read
    written: list[str] = field(default_factory=list)
    sent: list[str] = field(default_factory=list)
    held: list[Any] = field(default_factory=list)  # sends that wait for `resends` to be matched
    streamed: list[Any] = field(default_factory=list)
    places: set[str] = field(default_factory=set)  # where it may be suspended
    context: Any = None
    stop: BaseException | None = None
    task: asyncio.Task[Any] = field(init=False)
    outputs: asyncio.Future[list[Any]] = field(init=False)
    woken: asyncio.Future[Any] | None = None


CURRENT: ContextVar[Attempt | None] = ContextVar("resumable.llamaindex", default=None)


def current() -> Attempt | None:
    attempt = CURRENT.get()
    return attempt if attempt and not attempt.task.done() else None
