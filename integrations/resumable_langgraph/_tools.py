"""Each call in a ToolNode is a step, and our errors never become text for the model."""

import asyncio
from typing import Any

from resumable import ResumableError
from resumable import _seam as seam

from ._questions import blame
from ._runs import CURRENT, Attempt
from ._values import likeness, pack, unpack


async def run_one(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    node = CURRENT.get()
    if node is None:
        return await seam.call(wrapped, *args, **kwargs)
    name, serde = args[0]["name"], node.run.serde
    address = node.slot("tool", name, args[0].get("id"), likeness(args[0].get("args")))
    attempt = Attempt(node.run, node.task, address)

    async def body() -> Any:
        result = await seam.call(wrapped, *args, **kwargs)
        if attempt.stop is not None:  # middleware swallowed it
            raise attempt.stop
        if getattr(result, "status", None) == "error" and (place := seam.current_place()):
            await place.check_settled()
        return result

    if not seam.is_blocking() and (task := asyncio.current_task()):
        node.tools.add(task)
    token = CURRENT.set(attempt)
    try:
        return await node.run.invocation.session.step(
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
        if not seam.is_blocking():
            node.tools.discard(asyncio.current_task())


async def execute_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Below any middleware, which may catch an error or try again."""
    attempt = CURRENT.get()
    if attempt is not None and attempt.stop is not None:
        raise attempt.stop
    try:
        return await seam.call(wrapped, *args, **kwargs)
    except ResumableError as error:
        if attempt is not None:
            attempt.stop = error
        raise


def handle_tool_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(args[0], ResumableError):
        raise args[0]
    return wrapped(*args, **kwargs)
