"""A chat's journal holds each message a few times, however many turns follow it."""

import asyncio
import contextlib

import pytest
from integrations.growth import TEXT, copies, prune
from llama_index.core.agent.workflow import AgentInput, FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.tools import FunctionTool
from privacy.encrypting import OLD, cli, files_in, holds, use_keys
from workflows import Context, Workflow, step
from workflows.events import StartEvent, StopEvent
from workflows.runtime.control_loop import reduce

import resumable

from .apps import Done, Job, act, acts, killed, model, play, point, reply, within

LOOK = [("look", {})]


def look() -> str:
    """Look it up."""
    return f"<{act('look')} {len(acts())}> {TEXT}"


def agent(*turns, tool=look):
    return FunctionAgent(tools=[tool], llm=model(*turns), system_prompt="Help.", streaming=False)


def earlier(name="earlier"):
    roles = ("user", "assistant") * 4
    return [ChatMessage(role=role, content=f"<{name} {n}> {TEXT}") for n, role in enumerate(roles)]


def buffer(messages=None):
    return ChatMemoryBuffer.from_defaults(messages or earlier(), token_limit=10**6)


def given(kind, bot):
    """What `run()` takes to go on from the earlier messages."""
    if kind == "chat_history":
        return {"chat_history": earlier()}
    if kind == "buffer":
        return {"memory": buffer()}
    if kind == "Memory":
        return {"memory": Memory.from_defaults("chat", chat_history=earlier())}
    ctx = Context(bot)
    within(None, lambda: ctx.store.set("memory", buffer()))
    return {"ctx": ctx}


def turn(run="a", kind="buffer", **inputs):
    """The reply, what the model was first shown, and what the memory then holds."""
    bot = agent(LOOK)
    inputs = inputs or given(kind, bot)

    async def main():
        handler = bot.run("Go.", **inputs)
        shown = [one.input async for one in handler.stream_events() if isinstance(one, AgentInput)]
        said, memory = str(await handler), await handler.ctx.store.get("memory")
        return said, shown[0], await memory.aget_all()

    return within(run, main)


def texts(outcome):
    return [[message.content for message in messages] for messages in outcome[1:]]


@pytest.mark.parametrize("kind", ["buffer", "Memory", "chat_history", "Context"])
def test_a_finished_turn_stores_no_earlier_message_and_replays_whole(kind):
    killed("reply", turn, kind=kind)
    assert copies("<earlier 1>") == 1
    resumed = turn(kind=kind)
    assert copies("<earlier 1>") == 0 and "no damage" in cli("verify")
    replayed, before = turn(kind=kind), [one.content for one in earlier()]
    assert resumed[0] == replayed[0] and acts() == ["look"]
    assert texts(resumed) == texts(replayed)
    assert texts(replayed) == [["Help.", *before, "Go."], [*before, "Go.", None, *[resumed[0]] * 2]]


def test_other_earlier_messages_are_other_work():
    turn()
    with pytest.raises(resumable.Mismatch, match=r"memory\.history"):
        turn(memory=buffer(earlier("other")))
    turn("b", memory=buffer(earlier("other")))
    assert acts() == ["look"] * 2


def test_a_forced_replay_never_takes_other_messages_for_the_dropped_ones(warnings):
    said, memory = turn()[0], buffer(earlier("other"))

    async def forced():
        async with resumable.run("a", on_mismatch="replay"):
            handler = agent(LOOK).run("Go.", memory=memory)
            shown = [e.input async for e in handler.stream_events() if isinstance(e, AgentInput)]
            return str(await handler), shown[0]

    replayed, shown = within(None, forced)
    assert replayed == said and acts() == ["look"] and memory.get_all() == earlier("other")
    assert any("adds nothing" in one for one in warnings())
    assert not any("placeholders" in one for one in warnings())
    for use in (lambda message: message.content, str):
        with pytest.raises(resumable.Invalid, match="same memory"):
            use(shown[1])


class Transcript(Workflow):
    @step
    async def add(self, ctx: Context, ev: StartEvent) -> StopEvent:
        await ev.memory.aput(ChatMessage(content=act("add")))
        messages = await ev.memory.aget_all()
        await ctx.store.set("messages", messages if ev.to == "store" else [])
        return StopEvent(messages if ev.to == "result" else None)


class Clear(Workflow):
    @step
    async def clear(self, ev: StartEvent) -> StopEvent:
        await ev.memory.aset([ChatMessage(content=act("clear"))])
        return StopEvent()


@pytest.mark.parametrize("turns", [1, 3])
def test_turns_replay_whole_after_a_later_one_has_rewritten_the_memory(turns, warnings):
    async def chat():
        said = [list(await Transcript().run(memory=memory, to="result")) for _ in range(turns)]
        await Clear().run(memory=memory)
        return [[one.content for one in messages] for messages in said]

    memory, before = buffer(), [one.content for one in earlier()]
    expected = [before + ["add"] * (turn + 1) for turn in range(turns)]
    assert within("a", chat) == within("a", chat) == expected
    assert acts() == ["add"] * turns + ["clear"] and not warnings()
    assert [one.content for one in memory.get_all()] == ["clear"]


@pytest.mark.parametrize("to", ["result", "store", "nowhere"])
def test_a_replay_warns_if_it_hands_out_placeholders(to, warnings):
    async def chat(memory):
        async with resumable.run("a", on_mismatch="replay"):
            await Transcript().run(memory=memory, to=to)

    within(None, lambda: chat(buffer()))
    within(None, lambda: chat(buffer(earlier("other"))))
    assert acts() == ["add"]
    assert any("placeholders" in one for one in warnings()) == (to != "nowhere")


class Saved(Workflow):
    """Its caller saves the Context during the first step."""

    @step
    async def wait(self, ctx: Context, ev: StartEvent) -> Job:
        ctx.write_event_to_stream(Job())
        await asyncio.sleep(0.05)
        return Job(history=ev.get("history", []))

    @step
    async def fetch(self, ctx: Context, ev: Job) -> Done:
        return Done(history=ev.history, memory=await ctx.store.get("memory", None))

    @step
    async def answer(self, ev: Done) -> StopEvent:
        if acts() == ["down"]:
            raise ConnectionError(act("failed"))
        return StopEvent([*(ev.memory.get_all() if ev.memory else ev.history), act("answer")])


def saved_on_the_way(memory=None, **inputs):
    """Runs a turn, and returns a function that resumes it from the saved Context."""
    workflow, saved = Saved(), {}

    async def main():
        ctx = Context(workflow)
        if memory:
            await ctx.store.set("memory", memory)
        handler = workflow.run(ctx=ctx, **inputs)
        async for event in handler.stream_events():
            if isinstance(event, Job):
                saved.update(ctx.to_dict())
        await handler

    with contextlib.suppress(ConnectionError):
        within("a", main)
    return lambda: within(None, lambda: workflow.run(ctx=Context.from_dict(workflow, saved)))


def test_a_context_saved_in_a_turn_replays_it_whole_after_it_has_finished():
    resume = saved_on_the_way(history=earlier())
    assert resume() == [*earlier(), "answer"] and acts() == ["answer"]


def test_a_saved_context_is_refused_if_a_retry_has_dropped_the_conversation():
    act("down")
    resume = saved_on_the_way(history=earlier())
    assert play(Saved(), history=earlier()) == [*earlier(), "answer"]
    with pytest.raises(resumable.Invalid, match="leaves out the conversation"):
        resume()
    assert play(Saved(), history=earlier()) == [*earlier(), "answer"]
    assert acts() == ["down", "failed", "answer"]


def test_a_saved_context_brings_its_memory_to_the_events_that_held_it():
    act("down")
    resume = saved_on_the_way(buffer())
    assert resume() == resume() == [*earlier(), "answer"]
    assert acts() == ["down", "failed", "answer"]


@pytest.mark.parametrize("delay", range(5))
def test_a_tool_that_is_cancelled_while_the_store_is_recorded_costs_no_step(delay):
    class Impatient(Workflow):
        @step
        async def first(self, ctx: Context, ev: StartEvent) -> Job:
            async def note(ctx: Context) -> None:
                """Take a note."""
                await ctx.store.set("note", "kept")
                has_written.set()

            has_written = asyncio.Event()
            call = asyncio.create_task(FunctionTool.from_defaults(async_fn=note).acall(ctx=ctx))
            await has_written.wait()
            for _ in range(delay):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
            return Job(text=act("first"))

        @step
        async def second(self, ctx: Context, ev: Job) -> StopEvent:
            point("second")
            return StopEvent([act("second"), await ctx.store.get("note")])

    killed("second", play, Impatient())
    assert play(Impatient()) == play(Impatient()) == ["second", "kept"]
    assert acts() == ["first", "second"]


@pytest.mark.parametrize("erase", [lambda: resumable.forget("1"), prune], ids=["forget", "prune"])
def test_a_turn_needs_no_record_of_the_turns_before_it(erase):
    turn("1", memory=(memory := buffer()))
    messages = memory.get_all()
    killed("reply", turn, "2", memory=buffer(list(messages)))
    erase()
    done, again = (turn("2", memory=buffer(list(messages))) for _ in range(2))
    assert texts(done) == texts(again) and len(done[2]) == 16 and acts() == ["look"] * 2
    assert copies("<look 1>") == 0


def test_a_tool_loop_stores_each_result_a_fixed_number_of_times():
    def loop():
        return str(play(agent(*[LOOK] * 12), user_msg="Go."))

    killed("reply", loop)
    assert loop() == loop() and acts() == ["look"] * 12
    assert copies("<look 5>") == copies("<look 9>") > 0


def test_a_turn_that_asked_can_be_forked_after_it_has_finished():
    @resumable.interrupt
    def approve() -> str:
        return "Refund?"

    def ask() -> str:
        """Ask a person."""
        return act(approve())

    bot, saved = agent([("ask", {})], tool=ask), {}

    def save_and_agree(handler):
        saved.update(handler.ctx.to_dict())
        reply(handler, "yes")

    async def refuse():
        with resumable.forking():
            handler = bot.run(ctx=Context.from_dict(bot, saved))
            reply(handler, "no")
        return str(await handler), await (await handler.ctx.store.get("memory")).aget_all()

    assert str(play(bot, save_and_agree, user_msg="Go.", memory=buffer())) == "yes"
    for _ in range(2):
        said, messages = within(None, refuse)
        assert said == "no" and messages[:8] == earlier()
    assert acts() == ["yes", "no"]


def test_earlier_messages_are_encrypted_and_exported(monkeypatch, tmp_path):
    use_keys(monkeypatch, OLD)
    killed("reply", turn)
    assert copies("<earlier 1>") == 1 and not holds(files_in(tmp_path), "<earlier 1>")
    cli("export", "moved.jsonl")
    monkeypatch.setenv("RESUMABLE_URL", url := f"sqlite:///{tmp_path}/moved.db")
    resumable.configure(url)
    cli("import", "moved.jsonl")
    assert turn()[2][:8] == earlier() and acts() == ["look"]


def test_a_tick_is_reduced_once(monkeypatch):
    ticks, body = [], reduce._reduce_tick_body
    monkeypatch.setattr(reduce, "_reduce_tick_body", lambda *a: ticks.append(a[0]) or body(*a))
    play(agent(LOOK), user_msg="Go.")
    assert len(ticks) == len({id(one) for one in ticks}) > 10
