"""Where the patch takes hold. Pydantic AI is optional."""

from importlib.util import find_spec

from resumable._seam import Hook

from . import _graphs


def hooks() -> list[Hook]:
    builder = "pydantic_graph.graph_builder:"
    return [
        Hook(builder + "Graph.iter", _graphs.iterate, ("state", "deps", "inputs", "infer_name")),
        Hook(builder + "_GraphIterator._handle_path", None, ("path", "inputs")),
        Hook(builder + "_GraphIterator._run_task", None, ("task",)),
        Hook("pydantic_graph.join:Join.reduce", None, ("ctx", "current", "inputs")),
        *(_agent_hooks() if find_spec("pydantic_ai") else ()),
    ]


def _agent_hooks() -> list[Hook]:
    from . import _adapt, _agents, _models, _pauses, _tools

    graph, manager = "pydantic_ai._agent_graph:", "pydantic_ai.tool_manager:ToolManager."
    turn = ("user_prompt", "conversation", "message_history", "deferred_tool_results", "deps")
    return [
        Hook("pydantic_ai.agent:Agent.iter", _agents.iterate, turn),
        Hook(graph + "model_request", _models.request, ("model", "run_context")),
        Hook(graph + "model_request_stream", _models.request, ("model", "run_context")),
        Hook(manager + "_raw_execute", _tools.execute, ("validated",)),
        Hook(manager + "resolve_deferred_tool_calls", _pauses.resolve, ("requests",)),
        Hook("pydantic_ai._tool_execution:_ToolCallProcessor._finalize_deferred", _pauses.finalize),
        Hook("pydantic_ai._output:execute_output_function", _tools.output, ("run_context", "args")),
        Hook("pydantic_ai._function_schema:FunctionSchema.call", _adapt.call_decorated),
        *(Hook(f"pydantic_ai:RunContext.{name}", _tools.steer) for name in _tools.STEERING),
    ]
