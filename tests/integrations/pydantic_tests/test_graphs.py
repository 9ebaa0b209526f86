import asyncio
import collections
import itertools
import subprocess
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from pydantic_graph import BaseNode, End, Graph, StepContext
from pydantic_graph.join import ReduceFirstValue

import resumable
from resumable._runtime import journal as journals

from .graphs import Down, State, builder, fail_once, fan, line, play


def test_finished_steps_are_skipped_and_their_changes_restored(journal):
    fired, fail = [], fail_once()

    async def charge(ctx):
        fired.append("charge")
        ctx.state.count += 1
        ctx.state.table["tags"] = {"paid"}
        ctx.deps.items.append("receipt")
        return 5

    async def ship(ctx):
        ctx.state.count += 10
        fail()
        fired.append("ship")
        return ctx.inputs

    graph = line(charge, ship)
    with pytest.raises(Down):
        play(graph, state=State(), deps=State())
    for _ in range(2):
        state, deps = State(), State()
        assert play(graph, state=state, deps=deps) == 5
        assert (state, deps.items) == (State(11, [], {"tags": {"paid"}}), ["receipt"])
    assert fired == ["charge", "ship"]
    play(graph, "b", state=State(), deps=State())
    play(graph, state=State(count=3), deps=State())
    assert fired == ["charge", "ship"] * 3


def test_a_retry_with_the_same_objects_continues_and_a_new_turn_fires_again(caplog):
    fired, fail = [], fail_once()

    async def charge(ctx):
        fired.append("charge")
        ctx.state.count += 1
        ctx.deps.items.append("receipt")

    async def ship(ctx):
        ctx.state.items.append("parcel")
        fail()

    graph, state, deps = line(charge, ship), State(), State()
    with pytest.raises(Down):
        play(graph, state=state, deps=deps)
    play(graph, state=state, deps=deps)
    assert (fired, state, deps.items) == (["charge"], State(1, ["parcel"]), ["receipt"])
    assert "other deps: deps.items" in caplog.text
    play(graph, state=state, deps=deps)
    assert fired == ["charge"] * 2


def test_parallel_steps_keep_their_order_and_an_unfinished_one_leaves_no_writes():
    fired, fail, joined = [], fail_once(), []

    async def work(ctx):
        ctx.state.items.append(ctx.inputs)
        while len(joined) < {"last": 2, "second": 1, "first": 0}[ctx.inputs]:
            await asyncio.sleep(0.001)
        if ctx.inputs == "last":
            fail()
        ctx.state.count += 1
        fired.append(ctx.inputs)
        return ctx.inputs

    def collect(ctx, found, one):
        joined.append(one)
        ctx.state.table[one] = ctx.state.table.get(one, 0) + 1
        return [*found, one]

    graph, inputs = fan(work, collect), ["last", "second", "first"]
    with pytest.raises(Down):
        play(graph, state=State(), inputs=inputs)
    for _ in range(2):
        state = State()
        assert play(graph, state=state, inputs=inputs) == fired == inputs[::-1]
        assert state == State(3, ["second", "first", "last"], dict.fromkeys(inputs, 1))


@pytest.mark.parametrize("finishes", [True, False])
def test_a_sum_that_an_unfinished_step_added_to_is_refused(finishes):
    joined = []

    async def work(ctx):
        ctx.state.count += 1
        while ctx.inputs == "slow" and not joined:
            await asyncio.sleep(0.001)
        if ctx.inputs == "slow" and not finishes:
            raise Down

    graph = fan(work, lambda found, one: joined.append(one))
    if finishes:
        for _ in range(2):
            play(graph, state=(state := State()), inputs=["slow", "quick"])
            assert state.count == 2
        return
    with pytest.raises(Down):
        play(graph, state=State(), inputs=["slow", "quick"])
    with pytest.raises(resumable.Mismatch, match=r"state\.count"):
        play(graph, state=State(), inputs=["slow", "quick"])


def test_the_loser_of_a_race_does_not_start_on_a_replay():
    started = []

    async def work(ctx):
        started.append(ctx.inputs)
        await asyncio.sleep(ctx.inputs)
        return ctx.inputs

    graph = fan(work, ReduceFirstValue())
    assert [play(graph, inputs=[60, 0]) for _ in range(2)] == [0, 0]
    assert started == [60, 0]


def test_steps_that_have_returned_are_recorded_although_the_graph_is_cancelled():
    started, barrier, tasks = [], asyncio.Barrier(5), []

    async def work(ctx):
        started.append(ctx.inputs)
        if await barrier.wait() == 0:  # all return now, and queue for their commits
            tasks[0].cancel()
        return ctx.inputs

    async def main():
        tasks.append(asyncio.current_task())
        async with resumable.run("a"):
            await graph.run(inputs=[*range(5)])

    graph = fan(work)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [entry.state for entry in resumable.history("a") if entry.name == "work"] == ["done"] * 5
    assert sorted(play(graph, inputs=[*range(5)])) == sorted(started) == [*range(5)]


def test_an_output_that_is_part_of_the_state_or_deps_still_is_on_a_replay():
    fail = fail_once()

    async def pick(ctx):
        ctx.state.items.append(State())
        return ctx.state.items[0], ctx.deps["client"]

    async def mark(ctx):
        fail()
        ctx.inputs[0].count = 7
        return ctx.inputs[1]

    graph, state, client = line(pick, mark), State(), object()
    with pytest.raises(Down):
        play(graph, state=State(), deps={"client": object()})
    assert play(graph, state=state, deps={"client": client}) is client
    assert state.items == [State(7)]


def test_an_output_that_cannot_be_stored_works_until_a_replay_needs_it(caplog):
    made = []

    async def connect(ctx):
        made.append(memoryview(b""))
        return [made[0]]

    assert play(line(connect))[0] is made[0]
    assert "connect made a memoryview" in caplog.text
    with pytest.raises(resumable.Invalid, match="register"):
        play(line(connect))
    assert len(made) == 1


def test_a_replay_that_takes_another_way_is_refused():
    fired = []

    async def charge(ctx):
        fired.append(ctx.inputs)

    g, serials = builder(), itertools.count()
    step = g.step(charge)
    g.add(g.edge_from(g.start_node).transform(lambda ctx: next(serials)).to(step))
    g.add_edge(step, g.end_node)
    play(g.build())
    with pytest.raises(resumable.Mismatch, match="charge"):
        play(g.build())
    assert fired == [0]


def test_a_stream_step_starts_again_until_it_has_ended():
    made, fired, fail = [], [], fail_once()

    async def source(ctx):
        for number in (1, 1, 2):
            while len(ctx.state.table) < (number - 1):
                await asyncio.sleep(0.001)
            if number == 2:
                fail()
            made.append(number)
            ctx.state.items.append(number)
            yield number

    async def work(ctx):
        fired.append(ctx.inputs)
        return ctx.inputs

    def collect(ctx, found, one):
        if len(found) == 1:
            ctx.state.table["both"] = True
        return [*found, one]

    graph = fan(work, collect, source)
    with pytest.raises(Down):
        play(graph, state=State())
    for _ in range(2):
        assert play(graph, state=(state := State())) == state.items == [1, 1, 2]
    assert (made, fired) == ([1, 1, 1, 1, 2], [1, 1, 2])


@dataclass
class Tick(BaseNode[State, None, int]):
    async def run(self, ctx) -> "Tick | End[int]":
        ctx.state.count += 1
        ctx.deps["fired"]("tick")
        return Tick() if ctx.state.count < 3 else ctx.deps["step"]().as_node(ctx.state.count)


def test_iterating_gives_the_events_of_stock_live_and_replayed():
    fired, g = [], builder()

    @g.step
    async def finish(ctx):
        return ctx.inputs * 2

    g.add(g.node(Tick), g.edge_from(g.start_node).to(Tick), g.edge_from(finish).to(g.end_node))
    graph = g.build(validate_graph_structure=False)

    async def events():
        state, deps = State(), {"fired": fired.append, "step": lambda: finish}
        async with resumable.run("a"), graph.iter(state=state, deps=deps, inputs=Tick()) as run:
            assert run.graph is graph
            return [(repr(event), state.count) async for event in run]

    live, replayed = asyncio.run(events()), asyncio.run(events())
    assert fired == ["tick"] * 3
    resumable.unpatch()
    assert live == replayed == asyncio.run(events())
    assert fired == ["tick"] * 6


@pytest.mark.parametrize("decorator", [resumable.effect, resumable.fork_point])
@pytest.mark.parametrize("where", ["above", "below", "inside"])
def test_decorators_on_and_in_a_step(decorator, where):
    fired, fail, g = [], fail_once(), builder()

    async def charge(ctx: StepContext):
        fired.append("charge")
        return "receipt"

    async def outer(ctx):
        receipt = await decorator(charge)(ctx)
        fail()
        return receipt

    if where == "inside":
        graph = line(outer)
        with pytest.raises(Down):
            play(graph, deps=object())
    else:
        graph = line(decorator(g.step(charge)) if where == "above" else decorator(charge))
    assert [play(graph, id, deps=object()) for id in "aab"] == ["receipt"] * 3
    assert fired == ["charge"] * 2
    assert len([one for one in resumable.history("a") if "<locals>.charge" in one.name]) == 1


@pytest.mark.parametrize("ambient", [True, False])
def test_interrupts_pause_the_graph_once_running_steps_have_ended(ambient, monkeypatch):
    fired = []

    @resumable.interrupt
    def approve(item):
        return f"Ship {item}?"

    @resumable.effect
    async def pack(item):
        await asyncio.sleep(0.03)
        fired.append(item)

    async def work(ctx):
        if ctx.inputs == "free" or approve(ctx.inputs):
            await pack(ctx.inputs)

    def go():
        graph, inputs = fan(work), ["a", "b", "free"]
        return graph.run_sync(inputs=inputs) if ambient else play(graph, inputs=inputs)

    monkeypatch.setenv("RESUMABLE_RUN_ID", "a")
    with pytest.raises(resumable.Paused) as paused:
        go()
    assert fired == ["free"] and len(paused.value.questions) == 2
    for question in resumable.pending():
        resumable.answer(question.id, question.prompt == "Ship a?")
    go()
    assert fired == ["free", "a"]


def test_a_pause_passes_through_a_stream_and_a_nested_graph():
    fired = []

    @resumable.interrupt
    def how_many():
        return "How many?"

    async def source(ctx):
        for number in range(how_many()):
            yield number

    async def work(ctx):
        fired.append(ctx.inputs)

    async def outer(ctx):
        return await fan(work, source=source).run()

    with pytest.raises(resumable.Paused) as paused:
        play(line(outer))
    resumable.answer(paused.value.questions[0].id, 2)
    assert (play(line(outer)), fired) == ([None, None], [0, 1])


class Line(BaseModel):
    cents: int = 0


class Bill(BaseModel):
    lines: list[Line] = []


def test_state_that_fails_its_schema_is_refused_and_the_run_goes_on_once_fixed():
    fired, amounts = [], ["lots", 5]

    async def start(ctx):
        fired.append("start")
        ctx.state.lines.append(Line())

    async def price(ctx):
        ctx.state.lines[0].cents = amounts.pop(0)

    graph, bill = line(start, price), Bill()
    with pytest.raises(resumable.Invalid, match="cents"):
        play(graph, state=bill)
    play(graph, state=bill)
    assert (fired, bill) == (["start"], Bill(lines=[Line(cents=5)]))


def test_with_no_run_id_it_is_stock_and_warns_once(caplog):
    fired = []

    async def charge(ctx):
        fired.append("charge")

    unprotected = line(charge)
    unprotected.name = None
    for _ in range(2):
        unprotected.run_sync()
    assert fired == ["charge"] * 2
    assert caplog.text.count("unprotected is running unprotected") == 1


def test_unpatch_restores_stock():
    patched = vars(Graph)["iter"]
    resumable.unpatch()
    assert vars(Graph)["iter"] is patched.__wrapped__


ALONE = """
import sys
sys.modules["pydantic_ai"] = None  # as if it were not installed
import resumable
resumable.patch("pydantic")
from pydantic_graph import GraphBuilder

g = GraphBuilder()

@g.step
async def charge(ctx):
    print("charge")

g.add_edge(g.start_node, charge)
g.add_edge(charge, g.end_node)
for _ in range(2):
    with resumable.run("a"):
        g.build().run_sync()
"""


def test_patching_before_import_and_without_pydantic_ai():
    done = subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("charge\n", "")


def test_a_sum_in_deps_that_an_unfinished_step_added_to_is_refused():
    joined = []

    async def work(ctx):
        ctx.deps.count += 1
        while ctx.inputs == "slow" and not joined:
            await asyncio.sleep(0.001)
        if ctx.inputs == "slow":
            raise Down

    graph = fan(work, lambda found, one: joined.append(one))
    with pytest.raises(Down):
        play(graph, deps=State(), inputs=["slow", "quick"])
    with pytest.raises(resumable.Mismatch, match=r"deps\.count"):
        play(graph, deps=State(), inputs=["slow", "quick"])


def test_a_graph_that_finishes_withdraws_what_it_no_longer_asks():
    asks = [resumable.interrupt(lambda: "Ship?", name="approve")]

    async def ship(ctx):
        return all(ask() for ask in asks)

    with pytest.raises(resumable.Paused):
        play(line(ship))
    asks.clear()
    assert (play(line(ship)), resumable.pending()) == (True, [])


def test_a_step_of_new_work_makes_two_commits_and_no_read(monkeypatch, tmp_path):
    resumable.configure(tmp_path / "counted.db")
    store, counts = journals.current().store, collections.Counter()

    def counted(name, stock):
        return lambda *args: counts.update([name]) or stock(*args)

    for name in ("read", "commit"):
        monkeypatch.setattr(store, name, counted(name, getattr(store, name)))

    def step(number):
        async def work(ctx):
            ctx.state.count += 1

        work.__name__ = f"work{number}"
        return work

    def cost(steps):
        counts.clear()
        play(line(*map(step, range(steps))), f"run-{steps}", state=State())
        return counts.copy()

    cost(1)
    short, long = cost(2), cost(7)
    assert long - short == {"commit": 10}
