"""Each call in a ToolNode is a step, and neither doubt nor our errors become text for the model."""

import asyncio
import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from resumable import ResumableError
from resumable import _seam as seam

from ._questions import blame
from ._runs import CURRENT, Attempt
from ._values import key, likeness, pack, unpack


@dataclasses.dataclass
class _Batch:
    """One call of a ToolNode."""

    doubt: ResumableError | None  # left by an earlier one in the same node
    addresses: list[tuple[str, str]] = dataclasses.field(default_factory=list)


_BATCH: ContextVar[_Batch | None] = ContextVar("resumable.tool_batch", default=None)


async def run_all(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """If a ToolNode fails and is tried again, as by `with_retry`, it makes the same calls."""
    node = CURRENT.get()
    if node is None:
        return await seam.call(wrapped, *args, **kwargs)
    batch = _Batch(node.doubt())
    token = _BATCH.set(batch)
    try:
        return await seam.call(wrapped, *args, **kwargs)
    except Exception:
        if node.tools and not seam.is_blocking():
            await asyncio.wait(node.tools)
        for like, address in batch.addresses:
            node.failed[like].append(address)
        raise
    finally:
        _BATCH.reset(token)


async def run_one(wrapped: Any, tools: Any, args: Any, kwargs: Any) -> Any:
    node, batch = CURRENT.get(), _BATCH.get() or _Batch(None)
    if node is None:
        return await seam.call(wrapped, *args, **kwargs)
    name = args[0]["name"]
    what = ("tool", name, args[0].get("id"), likeness(args[0].get("args")))
    like = key(*what)
    if batch.doubt and not node.failed[like]:
        raise batch.doubt
    address = node.failed[like].pop(0) if node.failed[like] else node.slot(*what)
    batch.addresses.append((like, address))
    if _has_middleware(tools):
        name += " (middleware)"
    if not seam.is_blocking() and (task := asyncio.current_task()):
        node.tools.add(task)
    try:
        return await _step(node, name, address, partial(wrapped, *args, **kwargs))
    finally:
        if not seam.is_blocking():
            node.tools.discard(asyncio.current_task())


async def execute_tool(wrapped: Any, tools: Any, args: Any, kwargs: Any) -> Any:
    """Below middleware the tool is a step of its own, so that a retry replays its effects.

    Its first address is the one that it has with no middleware, which may come or go in a deploy.
    """
    around = CURRENT.get()
    if around is None or not _has_middleware(tools):
        return await seam.call(wrapped, *args, **kwargs)
    name = args[0].tool_call["name"]
    failed = around.failed[name]
    if failed:
        address = failed.pop(0)
    else:
        count = next(around.executions)
        address = key(around.address, count) if count else around.address
    try:
        return await _step(around, name, address, partial(wrapped, *args, **kwargs))
    except Exception:
        failed.append(address)
        raise


def _has_middleware(tools: Any) -> bool:
    return bool(tools._wrap_tool_call or tools._awrap_tool_call)


async def _step(outer: Attempt, name: str, address: str, call: Callable[[], Any]) -> Any:
    attempt, serde = Attempt(outer.run, outer.task, address, tool=name), outer.run.serde

    async def body() -> Any:
        async with attempt.reporting_doubt():
            result = await seam.call(call)
            # Whatever caught the error, the model's retry would be a new effect.
            if doubt := attempt.doubt() or await attempt.own_doubt():
                raise doubt
            return result

    token = CURRENT.set(attempt)
    try:
        return await outer.run.invocation.session.step(
            name,
            address,
            body,
            save=lambda result: pack(serde, result),
            load=lambda packed: unpack(serde, packed, name),
        )
    except BaseException as error:
        blame(error, attempt)
        raise
    finally:
        CURRENT.reset(token)


def handle_tool_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(args[0], ResumableError):
        raise args[0]
    return wrapped(*args, **kwargs)
