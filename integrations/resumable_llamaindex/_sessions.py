"""Which invocation a call of `run()` is, and the log that it has written."""

import re
import secrets
import sys
from typing import Any, NamedTuple

from resumable import Busy, Corrupt
from resumable import _seam as seam

from . import _memory
from ._values import fields, likeness

_ENTRY, _WANTED = "tick", "llamaindex.wanted"
_WAIT = 60
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


class Mark(NamedTuple):
    """Where a saved Context stands in its invocation."""

    session: str
    position: int
    input: str
    is_finished: bool
    is_asking: bool
    unfinished: str  # the store's ledger, encoded


def name_of(workflow: Any) -> str:
    return str(workflow._workflow_name or type(workflow).__qualname__)


def input_of(start: Any) -> str:
    return likeness(type(start).__name__, None if start is None else _steady(fields(start)))


def _steady(value: Any) -> Any:
    """A document that is loaded again gets another random id, so its content names it."""
    schema = sys.modules.get("llama_index.core.schema")
    if schema and isinstance(value, schema.BaseNode) and _RANDOM_ID.fullmatch(value.id_):
        return [type(value).__name__, value.hash]
    if type(value) is dict:
        return {key: _steady(item) for key, item in value.items()}
    return [_steady(item) for item in value] if type(value) is list else value


async def open_new(
    workflow: Any, start: Any, origin: dict[str, Any], state: Any, after: Mark | None
) -> seam.Session | None:
    """A Context that was paused before the patch takes no occurrence, so a repeat is seen."""
    held = {key: value for key, value in fields(state).items() if not _memory.is_memory(value)}
    turn = origin if start is None else after.session if after else origin["work_item_seq"]
    agent = vars(workflow).get("name") if hasattr(workflow, "take_step") else None
    key = likeness(agent, input_of(start), _steady(held), turn)
    return await seam.open_session(name_of(workflow), key, counted=start is not None)


async def rejoin(id: str) -> seam.Session:
    """Ask a holder that is only waiting for an answer to let go."""
    for _ in range(_WAIT):
        try:
            return await seam.rejoin_session(id, wait=0)
        except Busy:
            await seam.put_note(_WANTED, id, secrets.token_hex(8))
        try:
            return await seam.rejoin_session(id, wait=1)
        except Busy:
            continue
    return await seam.rejoin_session(id, wait=0)


async def wanted(session: seam.Session) -> Any:
    """A value that changes whenever someone asks for the session."""
    return await seam.note(_WANTED, session.id)


async def read(session: seam.Session) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    if not session.is_new:
        while (entry := await session.recorded(_ENTRY, str(len(entries)))) is not None:
            entries.append(entry)
        if await session.recorded(_ENTRY, str(len(entries) + 1)) is not None:
            raise lost(session, len(entries))
    return entries


async def write(session: seam.Session, position: int, entry: dict[str, Any]) -> None:
    await session.jot(_ENTRY, str(position), entry)


def lost(session: seam.Session, position: int) -> Corrupt:
    return Corrupt(
        f"The workflow in run {session.run!r} has lost tick {position} of its record. Restore "
        "the journal from a backup.",
        id=session.id,
    )
