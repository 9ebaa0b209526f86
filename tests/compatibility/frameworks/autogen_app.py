"""An agent with two turns, a team that hands off to a person, and a team with a custom agent."""

import json
from pathlib import Path

from autogen_agentchat import agents, base, conditions, messages, teams
from autogen_core import FunctionCall, models

import resumable

from .stored import crash, fire


@resumable.effect
def send(what):
    return fire(what)


class Model(models.ChatCompletionClient):
    """Calls the tool that follows what it heard last, or else reports."""

    def __init__(self, **plan):
        self._plan = plan

    async def create(self, messages, **_):
        heard = messages[-1].content
        name = self._plan.get(heard if isinstance(heard, str) else heard[0].content)
        said = fire(f"plan {name}" if name else "report")
        content = [FunctionCall(f"call-{len(messages)}", "{}", name)] if name else said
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


def pay() -> str:
    return fire("pay")


def refund() -> str:
    return fire("refund")


def mail() -> str:
    sent = send("receipt")
    crash()
    return sent + fire("mailed")


def clerk(**plan):
    tools = [pay, refund, mail]
    return agents.AssistantAgent(
        "clerk", Model(**plan), tools=tools, handoffs=["user"], max_tool_iterations=3
    )


def texts(result):
    return [message.to_text() for message in result.messages]


async def chat(id):
    agent = clerk(bill="pay")
    async with resumable.run(id):
        turns = [texts(await agent.run(task="bill")) for _ in range(2)]
    return turns, len(await agent.model_context.get_messages())


def swarm():
    agent = clerk(bill="pay", pay="transfer_to_user", yes="refund")
    ending = conditions.HandoffTermination("user")
    return teams.Swarm([agent], termination_condition=ending, max_turns=1)


async def ask(id):
    async with resumable.run(id):
        await (team := swarm()).run(task="bill")
    Path(f"{id}.json").write_text(json.dumps(await team.save_state(), default=str) + "\n")


async def answer(id):
    await (team := swarm()).load_state(json.loads(Path(f"{id}.json").read_text()))
    yes = messages.HandoffMessage(source="user", target="clerk", content="yes")
    async with resumable.run(f"{id}-answer"):
        return texts(await team.run(task=yes))


async def order(id):
    person = agents.UserProxyAgent("person", input_func=lambda _: fire("input"))
    members = [Auditor("auditor", ""), person, clerk(input="pay", pay="mail")]
    async with resumable.run(id):
        return texts(await teams.RoundRobinGroupChat(members, max_turns=3).run(task="open"))


SCENARIOS = {"finished": (chat, chat), "paused": (ask, answer), "killed": (order, order)}
