"""Telling one checkpointer from another."""

import os
import uuid
import weakref
from typing import Any, NamedTuple

from langgraph.checkpoint.memory import InMemorySaver

from resumable import _seam as seam

# LangGraph copies savers, so what is known hangs on the object that holds their data.
_known: dict[int, "Storage"] = {}


class Storage(NamedTuple):
    """Where a checkpointer keeps its threads."""

    name: str
    volatile: bool = False
    # For threads that a run has rebuilt here: the name of the lost storage that held their steps.
    inherited: dict[str, str] = {}  # noqa: RUF012


async def storage_of(saver: Any) -> Storage:
    if isinstance(saver, InMemorySaver):
        if file := getattr(saver.storage, "filename", None):
            return Storage(os.path.realpath(file))
        return _known.get(id(saver.storage)) or _remember(saver.storage, saver.stack, "")
    conn: Any = getattr(saver, "conn", None)
    drivers = {cls.__module__.partition(".")[0] for cls in type(conn).__mro__}
    if id(conn) in _known:
        return _known[id(conn)]
    if "sqlite3" in drivers:
        with saver.lock:
            files = conn.execute("PRAGMA database_list").fetchall()
    elif "aiosqlite" in drivers and not seam.is_blocking():
        await saver.setup()
        files = await conn.execute_fetchall("PRAGMA database_list")
    elif "aiosqlite" in drivers:  # a sync caller on another thread, as the saver allows
        import asyncio

        return asyncio.run_coroutine_threadsafe(storage_of(saver), saver.loop).result()
    else:
        return Storage(type(saver).__name__)
    return _remember(conn, saver.lock, files[0][2])


def _remember(holder: Any, lifetime: Any, file: str) -> Storage:
    """`holder` takes no weak reference, so `lifetime` is another part that copies share."""
    found = Storage(os.path.realpath(file)) if file else Storage(uuid.uuid4().hex, True, {})
    weakref.finalize(lifetime, _known.pop, id(holder), None)
    return _known.setdefault(id(holder), found)
