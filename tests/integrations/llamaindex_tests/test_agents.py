import asyncio

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.tools import AsyncBaseTool, BaseTool, FunctionTool, ToolOutput, calling
from workflows import Context, Workflow, step
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

import resumable
from resumable import InDoubt, effect, interrupt

from .apps import act, acts, killed, model, play, point, reply, within

CHARGE = [("charge", {"order": 7})]


def charge(order: int) -> str:
    """Charge for an order."""
    act("charge")
    point("charge")
    if order < 0:
        raise TimeoutError("no reply")
    return "charged"


def agent(tool, *turns):
    return FunctionAgent(tools=[tool], llm=model(*turns))


def ask(agent, *replies, **options):
    return str(play(agent, *replies, user_msg="Go.", **options))


def test_tool_calls_fire_once_each():
    twice = agent(charge, CHARGE * 2, CHARGE)
    killed("reply", ask, twice)
    assert ask(twice) == ask(twice) == "charged charged charged" and acts() == ["charge"] * 3


def test_the_stream_is_as_on_stock_and_replays():
    def watch(run):
        ask(agent(charge, CHARGE), run=run, events=(events := []))
        return [(type(event).__name__, getattr(event, "delta", None)) for event in events]

    live, replayed = watch("a"), watch("a")
    resumable.unpatch()
    assert watch(None) == live == replayed


@pytest.mark.parametrize("kind", [Memory, ChatMemoryBuffer])
def test_a_given_memory_is_restored(kind):
    async def chat():
        memory, bot = kind.from_defaults(), agent(charge, CHARGE)
        for _ in range(2):
            await bot.run(user_msg="Go.", memory=memory)
        return [message.role.value for message in await memory.aget_all()]

    killed("reply", within, "a", chat)
    assert within("a", chat) == within("a", chat) == ["user", "assistant", "tool", "assistant"] * 2
    assert acts() == ["charge"] * 2


def test_a_context_carries_memory_and_tool_state_into_the_next_turn():
    async def count(ctx: Context) -> str:
        state = await ctx.store.get("state")
        state["n"] += 1
        await ctx.store.set("state", state)
        return act(str(state["n"]))

    async def chat():
        bot = FunctionAgent(tools=[count], llm=model([("count", {})]), initial_state={"n": 0})
        ctx = Context(bot)
        said = [str(await bot.run("Go.", ctx=ctx)) for _ in range(2)]
        return said, len(await (await ctx.store.get("memory")).aget_all())

    killed("reply", within, "a", chat)
    assert within("a", chat) == within("a", chat) == (["1", "2"], 8) and acts() == ["1", "2"]


def test_a_tool_that_returned_keeps_its_store_write():
    async def count(ctx: Context) -> str:
        await ctx.store.set("n", await ctx.store.get("n", 0) + 1)
        return act("count")

    class Counts(Workflow):
        @step
        async def go(self, ctx: Context, ev: StartEvent) -> StopEvent:
            await FunctionTool.from_defaults(count).acall(ctx=ctx)
            FunctionTool.from_defaults(charge).call(order=7)
            point("end")
            return StopEvent(await ctx.store.get("n"))

    killed("end", play, Counts())
    assert play(Counts()) == 1 and acts() == ["count", "charge"]


def test_a_handoff_survives_a_kill():
    handoff = [("handoff", {"to_agent": "till", "reason": "money"})]
    desk = FunctionAgent(name="desk", description="Greets.", llm=model(handoff))
    till = FunctionAgent(name="till", description="Bills.", tools=[charge], llm=model([], CHARGE))
    team = AgentWorkflow([desk, till], root_agent="desk")
    killed("reply", ask, team)
    assert ask(team).endswith("charged") and acts() == ["charge"]


@pytest.mark.parametrize("above", [True, False])
def test_an_effect_on_a_tool_keeps_its_schema_and_stops_in_doubt(above):
    plain = FunctionTool.from_defaults(charge)
    tool = effect(plain) if above else FunctionTool.from_defaults(effect(charge))
    assert tool.metadata.to_openai_tool() == plain.metadata.to_openai_tool()
    killed("charge", ask, agent(tool, CHARGE, CHARGE))
    with pytest.raises(InDoubt) as doubt:
        ask(agent(tool, CHARGE, CHARGE))
    resumable.resolve(doubt.value.id, "settled")
    assert ask(agent(tool, CHARGE, CHARGE)) == "charged settled" and acts() == ["charge"] * 2


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: AgentWorkflow([one])])
def test_a_failed_effect_never_becomes_text_but_a_plain_error_does(wrap):
    failing = [("charge", {"order": -1})]
    with pytest.raises(InDoubt):
        ask(wrap(agent(effect(charge), failing, failing)))
    assert acts() == ["charge"]
    assert ask(wrap(agent(charge, failing, failing)), run="b") == "no reply no reply"


def test_the_calling_helper_does_not_try_a_failed_effect_again():
    class Calls(Workflow):
        @step
        async def go(self, ev: StartEvent) -> StopEvent:
            tool = FunctionTool.from_defaults(effect(charge))
            return StopEvent(await calling.acall_tool(tool, {"order": -1}))

    with pytest.raises(InDoubt):
        play(Calls())
    assert acts() == ["charge"]


@interrupt(answer=str)
def approve():
    return "Pay?"


@effect(asks_first=True)
async def inside_an_effect(ctx: Context) -> str:
    return act((await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent())).response)


async def natively(ctx: Context) -> str:
    return act((await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent())).response)


def with_interrupt() -> str:
    return act(approve())


@pytest.mark.parametrize("tool", [natively, with_interrupt, inside_an_effect])
def test_a_tool_pauses_the_agent(tool):
    bot = agent(tool, [(tool.__name__, {})])
    killed("asked", ask, bot, lambda _: point("asked"))
    assert len(resumable.pending()) == 1
    assert ask(bot, "yes") == ask(bot) == "yes" and acts() == ["yes"]


def test_a_fork_keeps_what_the_tool_did_before_it_asked():
    async def pay(ctx: Context) -> str:
        effect(charge)(7)
        return await natively(ctx)

    bot, contexts = agent(pay, [("pay", {})]), []

    def approve_and_save(handler):
        contexts.append(handler.ctx.to_dict())
        reply(handler, "yes")

    async def fork():
        with resumable.forking():
            reply(handler := bot.run(ctx=Context.from_dict(bot, contexts[0])), "no")
        return str(await handler)

    assert ask(bot, approve_and_save) == "yes"
    assert within(None, fork) == within(None, fork) == "no"
    assert acts() == ["charge", "yes", "no"]


def test_a_memory_in_a_database_gets_each_message_once():
    async def chat():
        memory = Memory.from_defaults("s", async_database_uri="sqlite+aiosqlite:///memory.db")
        await agent(charge, CHARGE).run(user_msg="Go.", memory=memory)
        roles = [message.role.value for message in await memory.aget_all()]
        await memory.sql_store._async_engine.dispose()
        return roles

    killed("reply", within, "a", chat)
    assert within("a", chat) == within("a", chat) == ["user", "assistant", "tool", "assistant"]


def catches() -> str:
    try:
        return effect(charge)(-1)
    except Exception:
        return "failed"


def catches_and_reports() -> str:
    return effect(act)(catches())


def wraps_a_tool() -> str:
    try:
        return str(FunctionTool.from_defaults(effect(charge)).call(order=-1))
    except Exception:
        return "failed"


class OwnTool(BaseTool):
    metadata = FunctionTool.from_defaults(catches).metadata

    def __call__(self, *_, **__):
        return ToolOutput(content=catches(), tool_name="catches", raw_input={}, raw_output=None)


class OwnAsyncTool(OwnTool, AsyncBaseTool):
    call = OwnTool.__call__

    async def acall(self, *_, **__):
        return self()


@pytest.mark.parametrize(
    "tool",
    [
        *map(FunctionTool.from_defaults, (catches, catches_and_reports, wraps_a_tool)),
        OwnAsyncTool(),
    ],
    ids=["catches", "reports", "wraps", "own"],
)
def test_doubt_stops_the_agent_whoever_catches_it(tool):
    calls = [(tool.metadata.name, {})]
    for _ in range(2):
        with pytest.raises(InDoubt) as doubt:
            ask(agent(tool, calls, calls))
    resumable.resolve(doubt.value.id, "settled")
    assert ask(agent(tool, calls)) == "settled" and acts().count("charge") == 1


def test_a_caught_refusal_reaches_the_model():
    def tries() -> str:
        try:
            return effect(fail_on=TimeoutError)(charge)(-1)
        except TimeoutError:
            return "refused"

    calls = [("tries", {})]
    assert ask(agent(tries, calls, calls)) == "refused refused" and acts() == ["charge"] * 2


def test_a_custom_tool_may_end_while_the_effect_of_one_beside_it_runs():
    started, release = asyncio.Event(), asyncio.Event()

    @effect
    async def slow():
        started.set()
        await release.wait()
        return act("slow")

    class Custom(AsyncBaseTool):
        metadata, call = FunctionTool.from_defaults(charge).metadata, None

        async def acall(self, order):
            said = await (slow() if order else started.wait())
            return ToolOutput(content=str(said), tool_name="charge", raw_input={}, raw_output=said)

    class Both(Workflow):
        @step
        async def both(self, ev: StartEvent) -> StopEvent:
            first = asyncio.create_task(calling.acall_tool(Custom(), {"order": 1}))
            try:
                second = await calling.acall_tool(Custom(), {"order": 0})
            finally:
                release.set()
            return StopEvent([(await first).content, second.content])

    assert play(Both()) == ["slow", "True"] and acts() == ["slow"]
