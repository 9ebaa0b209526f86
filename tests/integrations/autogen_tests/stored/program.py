"""A team that has paused on a handoff, and that the answer takes into a tool where it is killed.

With RESUMABLE_RUN_ID=a and an empty journal, `python program.py write` made state.json, and
`resumable export` then made journal.jsonl. They are never made again: every later release must
carry on from them. The app is its own, so that the other tests' apps can change.
"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from uuid import uuid4

from autogen_agentchat import agents, base, conditions, messages, teams
from autogen_core import FunctionCall, models

import resumable

STATE = Path(__file__).with_name("state.json")


def fire(what):
    print(what, flush=True)
    return what


class Model(models.ChatCompletionClient):
    async def create(self, messages, **_):
        heard = messages[-1].content
        heard = heard if isinstance(heard, str) else heard[0].content
        fire(f"model {heard}")
        plan = {"start": "transfer_to_user", "yes": "quote", "quoted": "refund", "go": "quote"}
        content = [FunctionCall(uuid4().hex, "{}", plan[heard])] if heard in plan else "done"
        usage = models.RequestUsage(0, 0)
        return models.CreateResult(finish_reason="stop", content=content, usage=usage, cached=False)

    create_stream = close = actual_usage = total_usage = None
    count_tokens = remaining_tokens = capabilities = None
    model_info = {"function_calling": True, "vision": False}  # noqa: RUF012


class Auditor(agents.BaseChatAgent):
    produced_message_types = (messages.TextMessage,)

    async def on_messages(self, _, cancellation_token):
        return base.Response(chat_message=messages.TextMessage(source="a", content=fire("audit")))

    async def on_reset(self, cancellation_token):
        pass


@resumable.effect(name="pay")
def pay():
    return fire("pay")


def quote() -> str:
    return fire("quoted")


def refund() -> str:
    pay()
    if sys.argv[1] == "write":
        os.kill(os.getpid(), signal.SIGKILL)
    return fire("refunded")


def clerk(steps):
    return agents.AssistantAgent(
        "clerk", Model(), tools=[quote, refund], handoffs=["user"], max_tool_iterations=steps
    )


def swarm():
    return teams.Swarm(
        [clerk(2)], termination_condition=conditions.HandoffTermination("user"), max_turns=1
    )


async def main():
    person = agents.UserProxyAgent("person", input_func=lambda _: fire("input") and "go")
    desk = teams.RoundRobinGroupChat([Auditor("auditor", ""), person, clerk(1)], max_turns=3)
    for _ in range(2):
        await desk.run(task="open")
    async with resumable.run("request"):
        await (team := swarm()).run(task="start")
    if sys.argv[1] == "write":
        STATE.write_text(json.dumps(await team.save_state(), default=str) + "\n")
    await (team := swarm()).load_state(json.loads(STATE.read_text()))
    async with resumable.run("answer"):
        yes = messages.HandoffMessage(source="user", target="clerk", content="yes")
        print("result", (await team.run(task=yes)).messages[-1].to_text())


if __name__ == "__main__":
    resumable.patch("autogen")
    asyncio.run(main())
