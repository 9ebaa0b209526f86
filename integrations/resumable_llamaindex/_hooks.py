"""Where LlamaIndex is wrapped."""

import importlib.metadata
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any

from workflows.context.external_context import ExternalContext
from workflows.events import InputRequiredEvent
from workflows.runtime.types.step_id import StepId
from workflows.runtime.types.ticks import TickAddEvent

from resumable import _integration as kit
from resumable._integration import Hook

from . import _given, _questions, _steps, _tools, _waits
from ._runs import Run
from ._sessions import Cursor

_KEY = "resumable"  # the key that a saved Context gains. Stock ignores it.
_runs: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


def _protected(adapter: Any) -> Run | None:
    run = _runs.get(adapter.run_id)
    return None if run is None or run.is_stock else run


def _run_workflow(wrapped: Any, runtime: Any, args: Any, kwargs: Any) -> Any:
    adapter = kit.in_callers_run(wrapped, runtime, args, kwargs)
    queues = runtime._queues[adapter.run_id]
    queues.resumable = _runs[adapter.run_id] = Run(queues)
    return adapter


def _control_loop(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    run = _protected(runner.adapter)
    return run.execute(runner, wrapped, kwargs["start_event"]) if run else wrapped(*args, **kwargs)


def _process_tick(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    run = _protected(runner.adapter)
    return run.recorder.process(wrapped, args[0]) if run else wrapped(*args, **kwargs)


def _reduce_tick(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A tick is reduced before it is recorded, so the control loop need not do that again."""
    run = _runs.get(kwargs.get("run_id", ""))
    tick, state, reduced = run.recorder.reduced if run else (None, None, None)
    return reduced if args[0] is tick and args[1] is state else wrapped(*args, **kwargs)


def _send_event(wrapped: Any, face: Any, args: Any, kwargs: Any) -> Any:
    if (run := _protected(face._external_adapter)) is None:
        return wrapped(*args, **kwargs)
    event, step = args
    if step is not None:
        face._workflow._validate_valid_step_message(step, event)
    return run.send(TickAddEvent(event=event, step_id=None if step is None else StepId.root(step)))


async def _stream_events(wrapped: Any, face: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    async for event in wrapped(*args, **kwargs):
        if isinstance(event, InputRequiredEvent) and (run := _protected(face._external_adapter)):
            run.inbox.stale.clear()  # the caller's next answer is to this prompt
        yield event


def _cursor_of(face: Any) -> Cursor | None:
    if not isinstance(face, ExternalContext):
        return getattr(face, "_resumable_cursor", None)
    run = _protected(face._external_adapter)
    return run.cursor() if run else None


def _restore(wrapped: Any, face: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if cursor := (kwargs.get("previous_context") or {}).get(_KEY):
        face._resumable_cursor = Cursor(**cursor)


def _to_dict(wrapped: Any, context: Any, args: Any, kwargs: Any) -> Any:
    saved, face = wrapped(*args, **kwargs), context._face
    if cursor := _cursor_of(face):
        saved[_KEY] = cursor._asdict()
        if isinstance(face, ExternalContext) and (run := _protected(face._external_adapter)):
            run.is_saved = True
    return saved


def _workflow_run(wrapped: Any, context: Any, args: Any, kwargs: Any) -> Any:
    cursor = _cursor_of(context._face)
    handler = wrapped(*args, **kwargs)
    if run := _protected(handler):
        run.origin = cursor
    return handler


def hooks() -> Iterator[Hook]:
    yield Hook("workflows.plugins.basic:BasicRuntime.run_workflow", _run_workflow, ("run_id",))
    loop = "workflows.runtime.control_loop."
    yield Hook(f"{loop}runner:_ControlLoopRunner.run", _control_loop, ("start_event",))
    yield Hook(f"{loop}runner:_ControlLoopRunner._process_tick", _process_tick, ("tick",))
    yield Hook(f"{loop}runner:_ControlLoopRunner.schedule_tick", None, ("tick", "at_time"))
    yield Hook(f"{loop}runner:_reduce_tick", _reduce_tick, ("tick", "init"))
    yield Hook(f"{loop}reduce:_resolve_waiters", _questions.resolve_waiters, ("tick", "state"))

    context = "workflows.context."
    yield Hook(f"{context}context:Context._workflow_run", _workflow_run, ("start_event",))
    yield Hook(f"{context}context:Context.to_dict", _to_dict)
    yield Hook(f"{context}pre_context:PreContext.__init__", _restore, ("previous_context",))
    outside = f"{context}external_context:ExternalContext."
    yield Hook(f"{outside}send_event", _send_event, ("message", "step"))
    yield Hook(f"{outside}stream_events", _stream_events)
    inside = f"{context}internal_context:InternalContext."
    yield Hook(f"{inside}send_event", _steps.send_event, ("message", "step"))
    yield Hook(f"{inside}wait_for_event", _waits.wait_for_event, _waits.PARAMETERS)
    yield Hook(f"{inside}write_event_to_stream", _steps.write_event_to_stream, ("ev",))
    for name in ("_write_state", "_load_state_for_edit"):
        yield Hook(f"{context}state_store:InMemoryStateStore.{name}", None, ("storage",))
    yield from _workflow_attributes()
    if any(importlib.metadata.distributions(name="llama-index-core")):
        yield from _core_hooks()


def _workflow_attributes() -> Iterator[Hook]:
    context = "workflows.context."
    for owner, *names in (
        ("workflows.workflow:Workflow", "_timeout", "_workflow_name", "_step_functions"),
        ("workflows.workflow:Workflow", "_validate_valid_step_message"),
        ("workflows.handler:WorkflowHandler", "run_id"),
        ("workflows.events:DictLikeModel", "_data"),
        ("workflows.plugins.basic:BasicRuntime", "_queues"),
        (f"{context}context:Context", "_face"),
        (f"{context}external_context:ExternalContext", "_external_adapter", "_workflow"),
        (f"{context}internal_context:InternalContext", "_finalize_step"),
        (f"{context}state_store:InMemoryStateStore", "_memory_storage", "_lock"),
        (f"{context}state_store:_WriterLock", "_held_by_current_task"),
    ):
        yield from kit.attributes(owner, *names)


def _core_hooks() -> Iterator[Hook]:
    core = "llama_index.core."
    tool = f"{core}tools.function_tool:FunctionTool"
    yield from kit.attributes(tool, "_fn", "_async_fn", "_real_fn")
    yield Hook(f"{tool}.acall", _tools.call)
    yield kit.sync_hook(f"{tool}.call", _tools.call)
    yield Hook(f"{core}tools.calling:acall_tool", _tools.call_for_model, ("tool",))
    yield kit.sync_hook(f"{core}tools.calling:call_tool", _tools.call_for_model, "tool")
    for agent in ("base_agent:BaseWorkflowAgent", "multi_agent_workflow:AgentWorkflow"):
        yield Hook(f"{core}agent.workflow.{agent}._call_tool", _tools.call_for_model, ("tool",))
        for step in ("setup_agent", "run_agent_step", "call_tool"):
            yield Hook(f"{core}agent.workflow.{agent}.{step}")

    yield from kit.attributes(f"{core}storage.chat_store.sql:SQLAlchemyChatStore", "_async_engine")
    memory, buffer = f"{core}memory.memory:Memory.", f"{core}memory.types:BaseChatStoreMemory."
    for target in (f"{memory}aput", f"{memory}aput_messages", f"{buffer}aput"):
        yield Hook(target, _given.put_messages)
    yield kit.sync_hook(f"{buffer}put", _given.put_messages)
    yield Hook(f"{memory}aset", _given.set_messages)
    yield Hook(f"{buffer}aset", _given.set_messages)
    yield kit.sync_hook(f"{buffer}set", _given.set_messages)
    docstore = f"{core}storage.docstore.keyval_docstore:KVDocumentStore."
    yield kit.sync_hook(f"{docstore}add_documents", _given.add_documents, "docs")
    yield Hook(f"{docstore}async_add_documents", _given.add_documents, ("docs",))
    yield kit.sync_hook(f"{docstore}set_document_hash", _given.set_document_hash, "doc_hash")
    yield Hook(f"{docstore}aset_document_hash", _given.set_document_hash, ("doc_hash",))
