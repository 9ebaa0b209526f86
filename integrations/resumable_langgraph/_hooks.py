"""Where LangGraph is wrapped."""

import importlib
from collections.abc import Iterator
from typing import Any

from langgraph.pregel._runner import PregelRunner

from resumable import _seam as seam
from resumable._seam import Hook

from . import _checkpoints, _loops, _nodes, _threads, _tools

_LOOP = "langgraph.pregel._loop:"
_RUNNER = "langgraph.pregel._runner:"
_TOOLS = "langgraph.prebuilt.tool_node:"
_SERDE = "langgraph.checkpoint.serde.jsonplus:JsonPlusSerializer."
_SAVERS = "langgraph.checkpoint."


def _pair(sync: str, asynchronous: str, logic: Any, *parameters: str) -> list[Hook]:
    def blocking(*call: Any) -> Any:
        return seam.blocking(logic(*call))

    return [Hook(sync, blocking, parameters), Hook(asynchronous, logic, parameters)]


def hooks() -> Iterator[Hook]:
    sync, asynchronous = f"{_LOOP}SyncPregelLoop.", f"{_LOOP}AsyncPregelLoop."
    yield from _pair(f"{sync}__enter__", f"{asynchronous}__aenter__", _loops.enter)
    yield from _pair(f"{sync}__exit__", f"{asynchronous}__aexit__", _loops.leave, "exc_value")
    yield Hook(f"{_LOOP}PregelLoop._first", _loops.first, ("input_keys", "updated_channels"))
    yield Hook(f"{_LOOP}PregelLoop.tick", _loops.tick)
    yield Hook(f"{_LOOP}PregelLoop._put_checkpoint", None, ("metadata",))
    yield Hook(f"{_LOOP}PregelLoop._emit", None, ("mode", "values"))
    yield Hook(f"{_SERDE}dumps_typed", _checkpoints.dumps_typed, ("obj",))
    yield Hook(f"{_SERDE}loads_typed", _checkpoints.loads_typed, ("data",))

    for name in ("run_with_retry", "arun_with_retry"):
        yield Hook(_RUNNER + name, _nodes.run_with_retry, ("task", "retry_policy"))
    retry = "langgraph.pregel._retry:_should_retry_on"
    yield Hook(retry, _nodes.should_retry_on, ("retry_policy", "exc"))
    if hasattr(PregelRunner, "_should_route_to_error_handler"):
        route = f"{_RUNNER}PregelRunner._should_route_to_error_handler"
        yield Hook(route, _nodes.should_route_to_error_handler, ("task",))

    node = f"{_TOOLS}ToolNode."
    yield from _pair(f"{node}invoke", f"{node}ainvoke", _tools.run_all)
    yield from _pair(f"{node}_run_one", f"{node}_arun_one", _tools.run_one, "call")
    yield from _pair(f"{node}_execute_tool_sync", f"{node}_execute_tool_async", _tools.execute_tool)
    yield Hook(f"{_TOOLS}_handle_tool_error", _tools.handle_tool_error, ("e",))

    delete = _threads.delete_thread
    yield _pair(f"{_SAVERS}memory:InMemorySaver.delete_thread", "", delete, "thread_id")[0]
    for module, saver in (("sqlite", "SqliteSaver"), ("postgres", "PostgresSaver")):
        try:
            importlib.import_module(_SAVERS + module)
        except ImportError:  # it is missing, or its driver is, so no graph uses it
            continue
        yield from _pair(
            f"{_SAVERS}{module}:{saver}.delete_thread",
            f"{_SAVERS}{module}.aio:Async{saver}.adelete_thread",
            delete,
            "thread_id",
        )
