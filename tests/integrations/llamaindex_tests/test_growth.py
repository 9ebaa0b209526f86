"""A chat's journal holds each message a few times, however many turns follow it."""

import pytest
from integrations.growth import TEXT, copies, prune
from llama_index.core.agent.workflow import AgentInput, FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from privacy.encrypting import OLD, cli, files_in, holds, use_keys
from workflows import Context
from workflows.runtime.control_loop import reduce

import resumable

from .apps import act, acts, killed, model, play, reply, within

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
    with pytest.raises(resumable.Invalid, match="same memory"):
        _ = shown[1].content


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
