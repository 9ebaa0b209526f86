"""The records that hold a flow's state. A long list in them, such as a chat, is stored once."""

from typing import Any

from resumable import _integration as kit


async def record(session: kit.Session, name: str, key: str, value: Any) -> None:
    await session.record(name, key, await kit.in_parts(session, f"{name} {key}", value))


async def recorded(session: kit.Session, name: str, key: str) -> Any:
    return await kit.from_parts(session, await session.recorded(name, key))
