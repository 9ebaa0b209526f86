"""Kickoffs, tasks and guardrails: once one has returned, a restart gets its output."""

import weakref
from functools import partial
from typing import Any

from crewai.lite_agent import LiteAgent
from crewai.utilities.agent_utils import is_inside_event_loop

from resumable import _integration as kit

from .._checkpoints import running
from .._data import Data, role_of
from .._values import call_signature
from .batches import kick_off_rows
from .outlines import Outline
from .paths import CURRENT, kick_off

# Streaming crews and background tasks that are about to start in a thread of CrewAI's.
_threaded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _given(names: str, args: Any, kwargs: Any) -> list[Any]:
    named = dict(zip(names.split(), args, strict=False)) | kwargs
    return [named.get(name) for name in names.split()]


def _restores(checkpoint: Any) -> bool:
    """Whether this call only hands over to a restored copy."""
    return getattr(checkpoint, "restore_from", None) is not None


def _crew_key(crew: Any, inputs: Any, files: Any) -> str:
    roles = [role_of(agent) for agent in crew.agents]
    return call_signature([roles, [task.key for task in crew.tasks], inputs or {}, files or {}])


def _task_key(agent: Any, task: Any, context: Any) -> str:
    return call_signature([role_of(agent), task.description, task.expected_output, context])


def _task_data(agent: Any, task: Any, tools: Any) -> Data:
    return Data().add_agent(agent).add_task(task).add_tools(tools)


def _codec(name: str) -> dict[str, Any]:
    return {"load": partial(kit.unpack_output, maker=name)}


async def _note_callbacks(*callbacks: Any) -> None:
    """Callbacks may act, so mark the record as holding more than a model's replies."""
    if any(callbacks) and (path := CURRENT.get()):
        await path.session.record("callbacks", path.address, None)


def note_streaming(wrapped: Any, crew: Any, args: Any, kwargs: Any) -> Any:
    if crew.stream:
        _threaded[id(crew)] = crew
    return kit.in_callers_run(wrapped, crew, args, kwargs)


def note_background(wrapped: Any, task: Any, args: Any, kwargs: Any) -> Any:
    _threaded[id(task)] = task
    return kit.in_callers_run(wrapped, task, args, kwargs)


async def crew(wrapped: Any, crew: Any, args: Any, kwargs: Any) -> Any:
    inputs, files, checkpoint = _given("inputs input_files from_checkpoint", args, kwargs)
    if crew.stream or _restores(checkpoint):
        return await kit.call(note_streaming, wrapped, crew, args, kwargs)
    if not inputs and crew.checkpoint_kickoff_event_id is not None:
        inputs = crew._inputs

    async def body() -> Any:
        descriptions = [task.description for task in crew.tasks]
        try:
            with running(crew):
                result = await kit.call(wrapped, *args, **kwargs)
        except BaseException:
            if crew.planning and CURRENT.get():  # with its plan added, it would be another crew
                for task, description in zip(crew.tasks, descriptions, strict=False):
                    task.description = description
            raise
        await _note_callbacks(*crew.after_kickoff_callbacks)
        return result

    def save(result: Any) -> Any:
        return kit.pack_output([result, crew.usage_metrics, [task.output for task in crew.tasks]])

    def load(packed: Any) -> Any:
        result, crew.usage_metrics, outputs = kit.unpack_output(packed, "The crew")
        crew.token_usage = crew.usage_metrics
        for task, output in zip(crew.tasks, outputs, strict=False):
            task.output = output
        return result

    key, threaded = _crew_key(crew, inputs, files), _threaded.pop(id(crew), None) is not None
    data = Data().add_crew(crew, inputs).add_inputs(inputs=inputs, input_files=files)
    options = {"tasks": crew.tasks, "outline": Outline(crew, inputs, files, data)}
    return await kick_off(
        "Crew.kickoff", key, body, data, threaded=threaded, save=save, load=load, **options
    )


async def for_each(wrapped: Any, crew: Any, args: Any, kwargs: Any) -> Any:
    body = partial(kit.call, wrapped, *args, **kwargs)
    if crew.stream:
        return await body()
    key = _crew_key(crew, *_given("inputs input_files", args, kwargs))
    return await kick_off_rows(key, body)


async def task(wrapped: Any, task: Any, args: Any, kwargs: Any) -> Any:
    agent, context, tools = _given("agent context tools", args, kwargs)
    agent, name = agent or task.agent, task.name or "task"
    # Later tasks may have been served from the tool cache, and must be again.
    cache = getattr(getattr(agent, "tools_handler", None), "cache", None)

    async def body() -> Any:
        output = await kit.call(wrapped, *args, **kwargs)
        if inside := CURRENT.get():
            await inside.kickoff.note_progress()
        await _note_callbacks(task.callback)
        return output

    def save(output: Any) -> Any:
        cached = dict(cache._cache) if cache else {}
        texts = {call: str(one) for call, one in cached.items() if not kit.is_storable(one)}
        return kit.pack_output([output, cached | texts])

    def load(packed: Any) -> Any:
        task.output, cached = kit.unpack_output(packed, f"The task {task.description!r:.60}")
        task.agent, task.prompt_context = agent, context
        task.end_time = task.start_time
        if cache:
            cache._cache.update(cached)
        return task.output

    path, threaded = CURRENT.get(), _threaded.pop(id(task), None) is not None
    positions = [at for at, one in enumerate(path.kickoff.tasks if path else ()) if one is task]
    if path is None or not positions:
        key, data = _task_key(agent, task, context), _task_data(agent, task, tools)
        return await kick_off(
            "Task.execute", key, body, data, threaded=threaded, save=save, load=load
        )
    with path.kickoff.busy():
        inner = path.child(path.next("task", positions[0]))
        return await inner.step(name, body, passive=True, save=save, load=load)


async def lone_task(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """`Agent.execute_task`, when the app calls it itself."""
    body = partial(kit.call, wrapped, *args, **kwargs)
    if CURRENT.get():
        return await body()
    task, context, tools = _given("task context tools", args, kwargs)
    key, data = _task_key(agent, task, context), _task_data(agent, task, tools)
    return await kick_off("Agent.execute_task", key, body, data, **_codec("The agent"))


async def agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    names = "messages response_format input_files from_checkpoint"
    messages, shape, files, checkpoint = _given(names, args, kwargs)
    goes_async = kit.is_blocking() and is_inside_event_loop() and not isinstance(agent, LiteAgent)
    if goes_async or _restores(checkpoint):
        return await kit.call(wrapped, *args, **kwargs)

    async def body() -> Any:
        with running(agent):
            return await kit.call(wrapped, *args, **kwargs)

    key = call_signature([role_of(agent), messages, getattr(shape, "__name__", None), files])
    data = Data().add_agent(agent).add_inputs(messages=messages, input_files=files)
    return await kick_off("Agent.kickoff", key, body, data, **_codec("The agent"))


async def guardrail(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Record each verdict, since another on a replay would send the agent back to its tools."""
    path = CURRENT.get()
    if path is None:
        return wrapped(*args, **kwargs)
    _, _, retries, owner = _given("output guardrail retry_count event_source", args, kwargs)

    def is_recorded(verdict: Any) -> bool:
        """Not the verdict that fails the task, so that a restart judges again."""
        return bool(verdict.success or retries < owner.guardrail_max_retries)

    inner, body = path.child(path.next("guardrail")), partial(kit.call, wrapped, *args, **kwargs)
    return await inner.step("guardrail", body, accept=is_recorded, **_codec("The guardrail"))
