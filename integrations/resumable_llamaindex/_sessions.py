"""An invocation's session, and where a saved Context stands in it."""

import secrets
from typing import Any, NamedTuple

from resumable import Busy
from resumable import _integration as kit

_WANTED = "llamaindex.wanted"
_WAIT = 60


class Cursor(NamedTuple):
    """Where a saved Context stands in its invocation."""

    session: str
    position: int
    input: str
    is_finished: bool
    is_asking: bool
    unfinished: str  # the store's unfinished writes, encoded
    thread: str = ""  # the conversation that it is a turn of
    shown: list[str] | None = None  # digests of prompts that were streamed ahead of their wait


def name_of(workflow: Any) -> str:
    return str(workflow._workflow_name or type(workflow).__qualname__)


async def rejoin(id: str) -> kit.Session:
    """Ask a holder that is only waiting for an answer to let go."""
    for _ in range(_WAIT):
        try:
            return await kit.rejoin_session(id, wait=0)
        except Busy:
            await kit.put_note(_WANTED, id, secrets.token_hex(8))
        try:
            return await kit.rejoin_session(id, wait=1)
        except Busy:
            continue
    return await kit.rejoin_session(id, wait=0)


async def wanted(session: kit.Session) -> Any:
    """A value that changes whenever someone asks for the session."""
    return await kit.note(_WANTED, session.id)


async def series(scope: Any, name: str) -> list[Any]:
    """The values that were recorded under the keys 0, 1 and so on."""
    values: list[Any] = []
    while (value := await scope.recorded(name, str(len(values)))) is not None:
        values.append(value)
    return values
