"""Each tool call that a model asks for is a step, and our errors never become its text."""

import asyncio
import copy
from collections.abc import Callable
from typing import Any

from autogen_agentchat.tools._task_runner_tool import TaskRunnerTool
from autogen_core.models import FunctionExecutionResult
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench

from resumable import Invalid

from ._callbacks import in_context
from ._frames import CURRENT, Frame, Step, replayed_frame
from ._values import dump, pack, unpack


class _Events:
    """Stands in for the queue that a streaming tool's events go to."""

    def __init__(self, queue: Any) -> None:
        self.queue = queue
        self.packed: list[Any] = []

    async def put(self, event: Any) -> None:
        self.packed.append(pack(event))
        await self.queue.put(event)

    def save(self, result: FunctionExecutionResult) -> Any:
        return [self.packed, dump(result)]

    def load(self, saved: Any) -> FunctionExecutionResult:
        for event in saved[0]:
            self.queue.put_nowait(unpack(event))
        return FunctionExecutionResult.model_validate(saved[1])


async def execute(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if (frame := replayed_frame()) is None:
        return await wrapped(*args, **kwargs)
    call, events = kwargs["tool_call"], _Events(kwargs["stream"])
    address = frame.next("tool", call.id, call.name, call.arguments)
    name = f"tool {call.name}"

    async def body() -> Any:
        return (await wrapped(*args, **kwargs | {"stream": events}))[1]

    try:
        if not _runs_an_agent(call.name, kwargs["workbench"]):
            step = Step(frame, address)
            return call, await step.once(name, body, save=events.save, load=events.load)
        # Replaying it rebuilds the agent's history. But a failure that the model has read stands.
        if failure := await frame.recorded(name, address):
            return call, events.load(failure)
        result = await Frame(frame.work, frame, address).run(body)
        if result.is_error:
            await frame.session.record(name, address, events.save(result))
        return call, result
    except (Exception, asyncio.CancelledError) as error:
        # Raising would hang the agent. Halted, it shows this result to nobody.
        frame.halt(error)
        return call, FunctionExecutionResult(content="", name=call.name, call_id=call.id)


def _runs_an_agent(name: str, workbenches: Any) -> bool:
    return any(
        isinstance(tool, TaskRunnerTool)
        and tool.name == bench._override_name_to_original.get(name, name)
        for bench in workbenches
        if isinstance(bench, StaticWorkbench)
        for tool in bench._tools
    )


async def run_json(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Any workbench may make text of what this raises."""
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        if frame := CURRENT.get():
            frame.notice(error)
        raise


def format_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A streaming tool's errors come here without passing `run_json`."""
    if frame := CURRENT.get():
        frame.notice(args[0] if args else kwargs["error"])
    return wrapped(*args, **kwargs)


def run_function(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    if CURRENT.get() is None or asyncio.iscoroutinefunction(tool._func):
        return wrapped(*args, **kwargs)
    return in_context(wrapped, tool, "_func")(*args, **kwargs)


def adapt(target: Any, decorate: Callable[[Any], Any]) -> Any:
    """Our decorators, applied to a tool object."""
    if not isinstance(target, BaseTool):
        return None
    if not isinstance(target, FunctionTool):
        raise Invalid(f"The tool {target.name} has no function. Decorate its run method.")
    tool = copy.copy(target)
    tool._func = decorate(target._func)
    return tool
