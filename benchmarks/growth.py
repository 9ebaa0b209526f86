"""How a SQLite journal grows with a chat that passes its whole history to each model call."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import resumable
from resumable_conformance._frameworks.providers.stand_in import Reply, StandIn

from . import growth_agents, growth_threads
from .harness import PROCESSES
from .report import TIMES, Report

TITLE = "A growing conversation"
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"

Turn = Callable[[str], object]  # takes what the user says
Chat = Callable[[StandIn], Turn]


def run(report: Report) -> None:
    chats: dict[str, Chat] = {"@fork_point": plain, "@fork_point, streamed": streamed}
    if report.has("openai"):
        chats["openai"] = openai_chat
    if report.has("anthropic"):
        chats["anthropic"] = anthropic_chat
    if report.has("agents"):
        chats["openai-agents, with a session"] = agents_chat
    usual = min(report.size.rounds, 20)
    for name, chat in chats.items():
        for layout, is_one_run in {"a run for each turn": False, "one run": True}.items():
            with PROCESSES.Pool(1) as process:  # which keeps the patches from the other groups
                sizes = process.apply(grow, (chat, 10 * usual, is_one_run))
            shown = {f"{turns} turns": f"{sizes[turns]:,} bytes" for turns in (usual, 10 * usual)}
            report.counts.append({"Chat": f"{name}, {layout}", **shown})
            ratio = sizes[10 * usual] / sizes[usual]
            report.check(f"{name}, {layout}: ten times the turns", ratio, TIMES, "≤ 12")
    growth_threads.run(report)
    growth_agents.run(report)


def grow(chat: Chat, turns: int, is_one_run: bool) -> dict[int, int]:
    """The journal's size after each turn, of 200 characters asked and 1,000 replied."""
    resumable.configure(path := f"{os.urandom(8).hex()}.db")
    os.environ["no_proxy"] = "127.0.0.1"
    sizes = {}
    with StandIn(lambda _: Reply(_reply())) as server, contextlib.ExitStack() as runs:
        turn = chat(server)
        for number in range(1, turns + 1):
            if number == 1 or not is_one_run:
                runs.close()
                runs.enter_context(resumable.run(f"chat:{number}"))
            turn(os.urandom(100).hex())
            with contextlib.closing(sqlite3.connect(path)) as db:
                [(sizes[number],)] = db.execute(_SIZE)
    return sizes


def _reply() -> str:
    return os.urandom(500).hex()


def _with_history(model: Callable[[list[Any]], str]) -> Turn:
    history: list[Any] = []

    def turn(said: str) -> None:
        history.append({"role": "user", "content": said})
        history.append({"role": "assistant", "content": model(history)})

    return turn


def plain(_: StandIn) -> Turn:
    return _with_history(resumable.fork_point(name="model")(lambda messages: _reply()))


def streamed(_: StandIn) -> Turn:
    @resumable.fork_point
    def model(messages: list[Any]) -> Iterator[str]:
        yield _reply()

    return _with_history(lambda messages: "".join(model(messages)))


def openai_chat(server: StandIn) -> Turn:
    import openai

    resumable.patch("openai")
    create = openai.OpenAI(base_url=server.url, api_key="none").chat.completions.create
    return _with_history(
        lambda messages: create(model="scripted", messages=messages).choices[0].message.content
    )


def anthropic_chat(server: StandIn) -> Turn:
    import anthropic

    resumable.patch("anthropic")
    create = anthropic.Anthropic(base_url=server.url, api_key="none").messages.create
    return _with_history(
        lambda messages: create(model="scripted", max_tokens=999, messages=messages).content[0].text
    )


def agents_chat(server: StandIn) -> Turn:
    import agents
    import openai

    agents.set_tracing_disabled(True)
    resumable.patch("openai-agents")
    client = openai.AsyncOpenAI(base_url=server.url, api_key="none")
    agent = agents.Agent("clerk", model=agents.OpenAIResponsesModel("scripted", client))
    return partial(agents.Runner.run_sync, agent, session=agents.SQLiteSession("chat"))
