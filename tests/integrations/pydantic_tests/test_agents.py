import asyncio
import threading
from dataclasses import dataclass, field

import pydantic_ai as ai
import pytest
from pydantic_graph import GraphBuilder

import resumable

from .agents import Down, Script, as_text, counted, play


async def by_run(agent, prompt, events):
    result = await agent.run(prompt)
    return result.output, result.usage


async def by_run_stream(agent, prompt, events):
    async with agent.run_stream(prompt) as result:
        events += [text async for text in result.stream_text(delta=True, debounce_by=None)]
        return await result.get_output(), result.usage


async def by_iter(agent, prompt, events):
    async with agent.iter(prompt) as run:
        async for node in run:
            events.append(type(node).__name__)
            if agent.is_model_request_node(node):
                async with node.stream(run.ctx) as stream:
                    events += [event.event_kind async for event in stream]
    return run.result.output, run.result.usage


async def by_events(agent, prompt, events):
    async with agent.run_stream_events(prompt) as stream:
        async for event in stream:
            events.append(event.event_kind)
    return event.result.output, event.result.usage


@pytest.mark.parametrize("way", [by_run, by_run_stream, by_iter, by_events])
def test_each_way_of_running_equals_stock_and_continues_after_a_failure(way):
    def go(script, fired, id):
        async def main():
            async with resumable.run(id):
                agent = script.agent(counted(fired, "pay"))
                return *(await way(agent, "pay pay", events := [])), events

        return asyncio.run(main())

    script, fired = Script(down=1), []
    with pytest.raises(Down):
        go(script, fired, "a")
    continued, replayed = go(script, fired, "a"), go(script, fired, "a")
    assert (fired, script.requests) == (["pay", "pay"], 3)
    live = go(Script(), [], "b")
    resumable.unpatch()
    stock = go(Script(), [], "a")
    assert stock[0] == "got pay1 pay2"
    assert live == continued == stock
    assert replayed[:2] == stock[:2]


def test_new_turns_and_run_ids_fire_again(journal):
    fired = []
    agent = Script().agent(counted(fired, "pay"))
    for id in "aab":
        with resumable.run(id):
            first = agent.run_sync("pay")
            agent.run_sync("pay", message_history=first.all_messages())
            agent.run_sync("pay")
    assert fired == ["pay"] * 6


@dataclass
class Cart:
    items: list = field(default_factory=list)


def test_a_replay_restores_deps_nested_usage_and_what_tools_told_the_run():
    fired, script = [], Script()
    helper = Script().agent(counted(fired, "look"))

    async def delegate(ctx: ai.RunContext[Cart]):
        ctx.deps.items.append((await helper.run("look", usage=ctx.usage)).output)
        ctx.enqueue("fussy", priority="when_idle")
        return ai.ToolReturn("added", metadata={"image": ai.BinaryContent(b"x", media_type="a/b")})

    def fussy():
        fired.append("fussy")
        raise ai.ModelRetry("not now")

    carts = [Cart(), Cart()]
    live, replayed = (play(script.agent(delegate, fussy), "delegate", deps=c) for c in carts)
    assert fired == ["look", "fussy"]
    assert carts == [Cart(["got look1"])] * 2
    assert (replayed.output, replayed.usage) == (live.output, live.usage)
    assert (live.usage.requests, live.usage.tool_calls) == (6, 2)


def test_an_output_function_runs_once():
    fired = []

    def send(text: str):
        fired.append(text)
        return len(fired)

    agent = Script().agent(output_type=ai.TextOutput(send))
    assert [play(agent, "", id).output for id in "aab"] == [1, 1, 2]


@pytest.mark.parametrize("decorator", [resumable.effect, resumable.fork_point])
@pytest.mark.parametrize("where", ["above", "below", "on Tool"])
def test_decorators_on_a_tool_keep_its_schema(decorator, where):
    fired = []

    def pay(ctx: ai.RunContext[object], cents: int = 5) -> str:
        """Take a payment."""
        fired.append(cents)
        return "paid"

    expected, agent = ai.Tool(pay).tool_def, Script().agent()
    if where == "above":
        pay = decorator(agent.tool(pay))
    elif where == "below":
        agent.tool(decorator(pay))
    else:
        agent = Script().agent(decorator(ai.Tool(pay)))
    assert agent._function_toolset.tools["pay"].tool_def == expected
    assert [play(agent, "pay pay", deps=object()).output for _ in "12"] == ["got paid paid"] * 2
    assert fired == [5, 5]
    assert len([one for one in resumable.history("a") if "<locals>.pay" in one.name]) == 2


@pytest.mark.parametrize("handling", ["caught", "retry", "hook"])
def test_an_effect_in_doubt_stops_the_run(handling):
    fired, script = [], Script()

    @resumable.effect
    def charge():
        fired.append("charge")
        raise TimeoutError

    def pay():
        try:
            return charge()
        except TimeoutError:
            if handling == "caught":
                return "try again"
            raise ai.ModelRetry("try again") if handling == "retry" else Down from None

    agent = script.agent(pay, capabilities=[as_text()])
    for _ in range(2):
        with pytest.raises(resumable.InDoubt) as doubt:
            play(agent, "pay")
    assert script.requests == 1
    resumable.resolve(doubt.value.id, "receipt")
    assert (play(agent, "pay").output, fired) == ("got receipt", ["charge"])


def test_an_error_that_the_model_has_seen_is_replayed():
    tries = []

    def pay():
        tries.append("pay")
        if len(tries) == 1:
            raise Down
        return "paid"

    agent = Script().agent(pay, capabilities=[as_text()])
    assert [play(agent, "pay pay").output for _ in "12"] == ["got it failed paid"] * 2
    assert len(tries) == 2


def test_an_agent_in_a_graph_step_continues_with_the_state_as_its_deps():
    fired, script = [], Script(down=1)

    def add(ctx: ai.RunContext[Cart]):
        fired.append("add")
        ctx.deps.items.append("book")

    g = GraphBuilder(name="shop", state_type=Cart, output_type=list)

    @g.step
    async def shop(ctx):
        result = await script.agent(add).run("add", deps=ctx.state)
        return result.all_messages()

    g.add(g.edge_from(g.start_node).to(shop), g.edge_from(shop).to(g.end_node))
    with pytest.raises(Down), resumable.run("a"):
        g.build().run_sync(state=Cart())
    histories = []
    for _ in range(2):
        with resumable.run("a"):
            histories.append(g.build().run_sync(state=(cart := Cart())))
        assert cart.items == ["book"]
    assert histories[0] == histories[1] and fired == ["add"]


@pytest.mark.parametrize("is_async", [True, False])
def test_an_effect_that_times_out_is_not_retried(is_async):
    fired, release = [], threading.Event()

    @resumable.effect(name="pay")
    async def pay_async():
        fired.append("pay")
        await asyncio.sleep(60)

    @resumable.effect(name="pay")
    def pay():
        fired.append("pay")
        release.wait(10)

    tool = ai.Tool(pay_async if is_async else pay, name="pay", timeout=0.2)
    try:
        with pytest.raises(resumable.InDoubt):
            play(Script().agent(tool), "pay pay")
    finally:
        release.set()
    assert fired == ["pay"]


def test_with_no_run_id_it_is_stock_and_warns_once(caplog):
    fired = []
    loose = Script().agent(counted(fired, "pay"))
    loose.name = None
    assert [loose.run_sync("pay").output, loose.run_sync("pay").output] == ["got pay1", "got pay2"]
    assert caplog.text.count("loose is running unprotected") == 1
