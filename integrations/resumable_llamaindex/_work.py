"""A work item: one step handling one event, over all its attempts and waits."""

import asyncio
import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ._values import Packed, call_signature

Address = tuple[str, str]  # a step's name and a work item's id
Writes = dict[str, list[list[Packed]]]  # for each key of the store, [before, after] in order


def address(step: Any, work: Any, event: Any) -> Address:
    """Contexts saved by old versions of LlamaIndex have no work item ids."""
    return str(step), work.work_item_id or call_signature(event)


def in_progress(state: Any) -> set[Address]:
    return {
        address(step, work, work.event)
        for step, worker in state.workers.items()
        for work in worker.in_progress
    }


def unfinished(state: Any) -> list[Address]:
    return sorted(
        {
            address(step, work, work.event)
            for step, worker in state.workers.items()
            for work in (*worker.collected_waiters, *worker.in_progress, *worker.queue)
        }
    )


@dataclass(eq=False)
class Attempt:
    """One execution of a step's function."""

    run: Any
    address: Address
    # What an attempt that was cut short has done already, and this one has yet to reach.
    rewrites: Writes
    resends: list[str]
    seen: dict[str, Packed] = field(default_factory=dict)  # the store, as last read
    written: list[str] = field(default_factory=list)
    sent: list[str] = field(default_factory=list)
    held: list[Any] = field(default_factory=list)  # sends that wait for `resends` to be matched
    streamed: list[Any] = field(default_factory=list)
    scopes: set[str] = field(default_factory=set)  # where it may be suspended
    prompt: Any = None  # the last one streamed, until a wait takes it
    prompts: dict[str, list[str]] = field(default_factory=dict)  # digests, for each wait
    # For each new waiter: the id of the scope that waits, then those of its questions, if known.
    asked: dict[str, list[Any]] = field(default_factory=dict)
    waits: set[str] = field(
        default_factory=set
    )  # the waiters that are recorded among the step's calls
    waits_at_once: bool | None = None  # before it awaits anything else. None until that is known.
    latest_wait: Any = None  # the last waiter that it has asked for, recorded or not
    wait: Any = None  # the waiter that it is unwinding for
    context: Any = None
    stop: BaseException | None = None
    task: asyncio.Task[Any] = field(init=False)
    outputs: asyncio.Future[list[Any]] = field(init=False)
    woken: asyncio.Future[Any] | None = None


# Weak, because a timer that a step sets keeps a copy of the step's context variables.
CURRENT: ContextVar[weakref.ref[Attempt] | None] = ContextVar("resumable.llamaindex", default=None)


def current() -> Attempt | None:
    reference = CURRENT.get()
    attempt = reference() if reference else None
    return attempt if attempt and not attempt.task.done() else None
