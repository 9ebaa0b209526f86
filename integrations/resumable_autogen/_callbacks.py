"""What people and the app's callbacks decide is asked for once."""

import asyncio
import contextlib
import contextvars
import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

from autogen_agentchat.agents._user_proxy_agent import cancellable_input
from autogen_core.code_executor import CodeResult

from resumable import _seam as seam

from ._frames import Step, replayed_frame

_POLL_SECONDS = 0.2


def in_context(wrapped: Any, owner: Any, attribute: str) -> Any:
    """`wrapped`, bound to a copy of `owner` whose function keeps our scope in its thread."""
    twin = copy.copy(owner)
    setattr(twin, attribute, partial(contextvars.copy_context().run, getattr(owner, attribute)))
    return partial(wrapped.__func__, twin)


@contextlib.contextmanager
def recording(owner: Any, attribute: str, is_async: str) -> Iterator[None]:
    """Make a callback of `owner` a step. `is_async` names the flag that says to await it."""
    frame, function, flag = replayed_frame(), getattr(owner, attribute), getattr(owner, is_async)
    if frame is None or function is None:
        yield
        return

    async def recorded(*args: Any) -> Any:
        name = attribute.lstrip("_")
        return await Step(frame, frame.next(name)).once(name, lambda: seam.call(function, *args))

    vars(owner).update({attribute: recorded, is_async: True})
    try:
        yield
    finally:
        vars(owner).update({attribute: function, is_async: flag})


async def approve_code(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """Approval and execution are two steps, so a crash in the second does not ask again."""
    if (frame := replayed_frame()) is None:
        return await wrapped(*args, **kwargs)
    twin = copy.copy(agent)

    class Executor:
        async def execute_code_blocks(self, *args: Any, **kwargs: Any) -> Any:
            assert frame is not None
            return await Step(frame, frame.next("code")).once(
                "code",
                partial(agent._code_executor.execute_code_blocks, *args, **kwargs),
                save=lambda result: [result.exit_code, result.output],
                load=lambda saved: CodeResult(*saved),
            )

    twin._code_executor = Executor()
    with recording(twin, "_approval_func", "_approval_func_is_async"):
        return await wrapped.__func__(twin, *args, **kwargs)


async def user_input(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """The prompt is also a question in `pending()`, and the first answer from either side holds."""
    if (frame := replayed_frame()) is None:
        return await wrapped(*args, **kwargs)
    address = frame.next("input")

    async def body() -> Any:
        prompt = args[0] if args else kwargs["prompt"]
        question = await frame.session.ask(agent.name, address, prompt, answer=str)
        if question.state == "done":
            return question.value
        get = wrapped if agent._is_async else in_context(wrapped, agent, "input_func")
        # A thread that waits for a line cannot be called off, and would take the next one.
        can_cancel = agent._is_async and agent.input_func is not cancellable_input
        try:
            asking = get(*args, **kwargs)
            text = await (_first_answer(asking, question.id) if can_cancel else asking)
        except seam.Pause:
            await seam.withdraw(question.id, "its input function asks a question of its own")
            raise
        except RuntimeError as error:  # which is what AutoGen makes of any error
            frame.notice(error.__cause__ or error)
            raise
        if question.state == "waiting":
            await seam.answer(question.id, text)
        return text

    return await Step(frame, address).once("input", body)


async def _first_answer(asking: Any, id: str) -> Any:
    task = asyncio.ensure_future(asking)
    try:
        while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
            if (question := await seam.question(id)).state == "done":
                return question.value
        return task.result()
    finally:
        task.cancel()
