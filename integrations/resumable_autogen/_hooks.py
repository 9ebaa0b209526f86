"""Everything that the patch wraps."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import wrapt
from autogen_agentchat.agents import BaseChatAgent
from autogen_core.models import ChatCompletionClient

from resumable._seam import Hook

from . import _callbacks, _models, _states, _teams, _tools, _turns
from ._values import family

_AGENTS = "autogen_agentchat.agents:"
_TEAM = "autogen_agentchat.teams:BaseGroupChat"
_CHAT = "autogen_agentchat.teams._group_chat."


def hooks() -> list[Hook]:
    return [
        Hook(f"{_TEAM}.save_state", _states.save),
        Hook(f"{_TEAM}.load_state", _states.load, ("state",)),
        Hook(f"{_TEAM}.reset", _states.reset),
        Hook(f"{_AGENTS}BaseChatAgent.save_state", None),
        Hook(f"{_AGENTS}BaseChatAgent.load_state", None, ("state",)),
        Hook(f"{_AGENTS}BaseChatAgent.on_reset", None),
        Hook(f"{_TEAM}.run_stream", _turns.team_stream, ("task",)),
        Hook(f"{_AGENTS}BaseChatAgent.on_messages", None, ("messages",)),
        Hook(f"{_AGENTS}BaseChatAgent.on_messages_stream", None, ("messages",)),
        Hook(
            f"{_AGENTS}AssistantAgent._execute_tool_call",
            _tools.execute,
            ("tool_call", "workbench", "cancellation_token", "stream"),
        ),
        Hook(f"{_AGENTS}UserProxyAgent._get_input", _callbacks.user_input, ("prompt",)),
        Hook(f"{_AGENTS}CodeExecutorAgent.execute_code_block", _callbacks.approve_code),
        Hook("autogen_core.models:ChatCompletionClient.create", None, ("messages",)),
        Hook("autogen_core.models:ChatCompletionClient.create_stream", None, ("messages",)),
        Hook("autogen_core.tools:BaseTool.run_json", _tools.run_json),
        Hook("autogen_core.tools:FunctionTool.run", _tools.run_function),
        Hook("autogen_core.tools:StaticWorkbench._format_errors", _tools.format_error, ("error",)),
        Hook(
            f"{_CHAT}_sequential_routed_agent:SequentialRoutedAgent.on_message_impl",
            _teams.deliver,
            ("message", "ctx"),
        ),
        Hook(
            f"{_CHAT}_base_group_chat_manager:BaseGroupChatManager._apply_termination_condition",
            _teams.terminate,
        ),
        Hook(f"{_CHAT}_selector_group_chat:SelectorGroupChatManager.select_speaker", _teams.select),
        Hook(
            f"{_CHAT}_graph._digraph_group_chat:GraphFlowManager.select_speaker",
            _teams.select_in_graph,
        ),
    ]


@contextlib.contextmanager
def subclasses() -> Iterator[None]:
    """Apps define agents and model clients of their own, before the patch and after it."""
    with (
        _everywhere(
            BaseChatAgent,
            on_messages=_turns.agent_reply,
            on_messages_stream=_turns.agent_stream,
            save_state=_states.save,
            load_state=_states.load,
            on_reset=_states.reset,
        ),
        _everywhere(
            ChatCompletionClient, create=_models.create, create_stream=_models.create_stream
        ),
    ):
        yield


@contextlib.contextmanager
def _everywhere(base: Any, **wrappers: Any) -> Iterator[None]:
    """Wrap methods in a class and in all its subclasses, present and future."""
    active = True

    def is_active() -> bool:
        return active

    def wrap(cls: type) -> None:
        for name, wrapper in wrappers.items():
            method = inspect.getattr_static(cls, name)
            is_ours = getattr(method, "_self_enabled", None) is is_active
            if not (is_ours or getattr(method, "__isabstractmethod__", False)):
                ours = wrapt.FunctionWrapper(method, wrapper, enabled=is_active)
                undo.callback(unwrap, cls, name, ours, vars(cls).get(name))
                setattr(cls, name, ours)

    def unwrap(cls: type, name: str, ours: Any, original: Any) -> None:
        if vars(cls).get(name) is ours:
            delattr(cls, name) if original is None else setattr(cls, name, original)

    def on_subclass(cls: Any, /, **options: Any) -> None:
        if stock is None:
            super(base, cls).__init_subclass__(**options)
        else:
            stock.__get__(None, cls)(**options)
        wrap(cls)

    with contextlib.ExitStack() as undo:
        for cls in family(base):
            wrap(cls)
        stock, hook = vars(base).get("__init_subclass__"), classmethod(on_subclass)
        undo.callback(unwrap, base, "__init_subclass__", hook, stock)
        base.__init_subclass__ = hook
        try:
            yield
        finally:
            active = False
