"""Telling one checkpointer from another."""

import asyncio
import os
import uuid
import weakref
from typing import Any, NamedTuple

from langgraph.checkpoint.memory import InMemorySaver

from resumable import _seam as seam

# LangGraph copies savers, so what is known hangs on the object that holds their data.
_known: dict[int, "Storage"] = {}
# Not the host: workers reach one server by many names, and a failover changes it.
_POSTGRES_PLACE = (
    "SELECT current_database() || '.' || relnamespace::regnamespace::text AS place "
    "FROM pg_class WHERE oid = 'checkpoints'::regclass"
)


class Storage(NamedTuple):
    """Where a checkpointer keeps its threads."""

    name: str
    volatile: bool = False
    # For threads that a run has rebuilt here: the name of the lost storage that held their steps.
    inherited: dict[str, str] = {}  # noqa: RUF012
    inlines_scalars: bool = False  # it stores them as JSON, without the serializer


async def storage_of(saver: Any) -> Storage:
    if isinstance(saver, InMemorySaver):
        if file := getattr(saver.storage, "filename", None):
            return Storage(os.path.realpath(file))
        return _known.get(id(saver.storage)) or _remember(saver.storage, saver.stack, "")
    conn: Any = getattr(saver, "conn", None)
    drivers = {cls.__module__.partition(".")[0] for cls in type(conn).__mro__}
    if id(conn) in _known:
        return _known[id(conn)]
    is_postgres = any(cls.__name__ == "BasePostgresSaver" for cls in type(saver).__mro__)
    is_async = "aiosqlite" in drivers or (is_postgres and hasattr(saver, "loop"))
    if is_async and seam.is_blocking():  # the saver allows a sync caller on another thread
        if _is_on(saver.loop):
            raise asyncio.InvalidStateError(  # as LangGraph does
                f"Synchronous calls to {type(saver).__name__} are only allowed from a different "
                "thread. Use `await graph.ainvoke(...)`."
            )
        return asyncio.run_coroutine_threadsafe(storage_of(saver), saver.loop).result()
    if is_postgres:
        return Storage(f"postgresql:{await _postgres_place(saver, is_async)}", inlines_scalars=True)
    if "sqlite3" in drivers:
        with saver.lock:
            files = conn.execute("PRAGMA database_list").fetchall()
    elif "aiosqlite" in drivers:
        await saver.setup()
        files = await conn.execute_fetchall("PRAGMA database_list")
    else:
        return Storage(type(saver).__name__)
    return _remember(conn, saver.lock, files[0][2])


def _is_on(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


async def _postgres_place(saver: Any, is_async: bool) -> Any:
    """Asked each time, because an app may switch its connection from one schema to another."""
    if is_async:
        async with saver._cursor() as cursor:
            return (await (await cursor.execute(_POSTGRES_PLACE)).fetchone())["place"]
    with saver._cursor() as cursor:
        return cursor.execute(_POSTGRES_PLACE).fetchone()["place"]


def _remember(holder: Any, lifetime: Any, file: str) -> Storage:
    """`holder` takes no weak reference, so `lifetime` is another part that copies share."""
    found = Storage(os.path.realpath(file)) if file else Storage(uuid.uuid4().hex, True, {})
    weakref.finalize(lifetime, _known.pop, id(holder), None)
    return _known.setdefault(id(holder), found)
