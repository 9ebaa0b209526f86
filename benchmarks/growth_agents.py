"""How the journal grows with a chat that a framework's agent or flow holds."""

import asyncio
import contextlib
import io
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import resumable
from resumable._runtime import journal as journals

from .harness import PROCESSES
from .report import TIMES, Report

Turn = Callable[[str], Any]  # takes what the user says, and may give something to await
Chat = Callable[[], Turn]


def llamaindex_agent(calls: int = 1) -> Any:
    """It makes `calls` tool calls, one after another, in each turn."""
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
    from llama_index.core.llms.mock import MockFunctionCallingLLM

    def reply(messages: list[Any], **_: Any) -> Any:
        asked = max(at for at, message in enumerate(messages) if message.role == "user")
        if len(messages) - asked > 2 * calls:
            return ChatMessage(role="assistant", content=_text())
        call = ToolCallBlock(tool_call_id=_text()[:16], tool_name="look_up", tool_kwargs={})
        return ChatMessage(role="assistant", blocks=[call])

    model = MockFunctionCallingLLM(response_generator=reply, is_chat_model=True)
    return FunctionAgent(tools=[look_up], llm=model, system_prompt="Help.", timeout=None)


def llamaindex_context() -> Turn:
    from workflows import Context

    agent = llamaindex_agent()
    return partial(agent.run, ctx=Context(agent))


def llamaindex_memory() -> Turn:
    from llama_index.core.memory import Memory

    return partial(llamaindex_agent().run, memory=Memory.from_defaults("chat"))


def llamaindex_history() -> Turn:
    agent, history = llamaindex_agent(), list[Any]()

    async def turn(said: str) -> None:
        await (handler := agent.run(said, chat_history=list(history)))
        history[:] = await (await handler.ctx.store.get("memory")).aget_all()

    return turn


def llamaindex_loop(calls: int) -> Turn:
    return partial(llamaindex_agent(calls).run, max_iterations=calls + 2)


def crewai_flow(replies: int = 1) -> Turn:
    os.environ["CREWAI_STORAGE_DIR"] = os.getcwd()
    from crewai.flow import Flow, router, start
    from crewai.flow.persistence import SQLiteFlowPersistence, persist

    @persist(SQLiteFlowPersistence(f"flows-{os.urandom(8).hex()}.db"))
    class Clerk(Flow):  # type: ignore[type-arg]
        _skip_auto_memory: bool = True

        @start("again")
        def listen(self) -> None:
            self.state.setdefault("messages", []).append({"role": "user", "content": _text()})

        @router(listen)
        def reply(self) -> str:
            self.state["messages"].append({"role": "assistant", "content": _text()})
            return "again" if len(self.state["messages"]) % (2 * replies) else "done"

    options: dict[str, Any] = {"max_method_calls": 2 * replies, "suppress_flow_events": True}
    return lambda said: Clerk(**options).kickoff_async(inputs={"id": "chat", "said": said})


def pydantic_agent() -> Turn:
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    async def reply(messages: list[Any], _: Any) -> ModelResponse:
        has_looked = isinstance(messages[-1].parts[-1], ToolReturnPart)
        return ModelResponse([TextPart(_text()) if has_looked else ToolCallPart("look_up", {})])

    agent, history = Agent(FunctionModel(reply), name="clerk", tools=[look_up]), list[Any]()

    async def turn(said: str) -> None:
        history[:] = (await agent.run(said, message_history=history)).all_messages()

    return turn


def autogen_agent() -> Turn:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core import FunctionCall, models

    class Model(models.ChatCompletionClient):
        async def create(self, messages: Any, **_: Any) -> models.CreateResult:
            has_looked = isinstance(messages[-1], models.FunctionExecutionResultMessage)
            return models.CreateResult(
                finish_reason="stop" if has_looked else "function_calls",
                content=_text() if has_looked else [FunctionCall(_text()[:16], "{}", "look_up")],
                usage=models.RequestUsage(0, 0),
                cached=False,
            )

        def unused(self, *_: Any, **__: Any) -> Any:
            raise NotImplementedError

        create_stream = close = actual_usage = total_usage = unused
        count_tokens = remaining_tokens = unused
        model_info: Any = {"function_calling": True, "vision": False}  # noqa: RUF012
        capabilities = model_info

    agent = AssistantAgent("clerk", Model(), tools=[look_up], max_tool_iterations=2)
    return lambda said: agent.run(task=said)


# Name: the integration, the package that it needs, and the app.
CHATS: dict[str, tuple[str, str, Chat]] = {
    "LlamaIndex agent, with a Context": ("llamaindex", "llama_index", llamaindex_context),
    "LlamaIndex agent, with a Memory": ("llamaindex", "llama_index", llamaindex_memory),
    "LlamaIndex agent, with chat_history": ("llamaindex", "llama_index", llamaindex_history),
    "CrewAI flow, with @persist": ("crewai", "crewai", crewai_flow),
    "Pydantic AI agent": ("pydantic", "pydantic_ai", pydantic_agent),
    "AutoGen agent": ("autogen", "autogen_agentchat", autogen_agent),
}
# These take all their steps in one turn.
LOOPS: dict[str, tuple[str, str, Callable[[int], Turn]]] = {
    "LlamaIndex agent, one tool loop": ("llamaindex", "llama_index", llamaindex_loop),
    "CrewAI flow, one loop": ("crewai", "crewai", crewai_flow),
}


def run(report: Report) -> None:
    usual = min(report.size.rounds, 5)
    lengths = usual, 10 * usual
    cases: dict[str, list[tuple[Any, ...]]] = {}
    for name, (integration, package, chat) in CHATS.items():
        if report.has(package):
            cases[name] = [(integration, chat, n) for n in lengths]
    for name, (integration, package, loop) in LOOPS.items():
        if report.has(package):
            cases[name] = [(integration, partial(loop, n), 1) for n in lengths]
    for name, both in cases.items():
        with PROCESSES.Pool(1) as process:  # which keeps the patch from the other groups
            sizes = [process.apply(_grow, one) for one in both]
        for turns, size in zip(lengths, sizes, strict=True):
            report.check(f"{name}: rows after {turns} turns", size / 1e3, "{:,.0f} kB")
        report.check(f"{name}: ten times the turns", sizes[1] / sizes[0], TIMES, "≤ 12")


def _grow(integration: str, chat: Chat, turns: int) -> int:
    """The bytes of the journal's rows after a chat with a run for each turn."""
    resumable.configure(f"{os.urandom(8).hex()}.db")
    resumable.patch(integration)

    async def talk() -> None:
        turn = chat()
        for number in range(turns):
            async with resumable.run(f"chat:{number}"):
                await turn(_text())

    with contextlib.redirect_stdout(io.StringIO()):  # CrewAI prints each step
        asyncio.run(talk())
    return sum(len(row.data) for row in journals.current().store.scan(limit=1_000_000))


async def look_up() -> str:
    """Find the order."""
    return _text()


def _text() -> str:
    return os.urandom(250).hex()
