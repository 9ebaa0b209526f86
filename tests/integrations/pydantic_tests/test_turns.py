"""Chats: streams that a server reads later, a browser's results, and turns left unfinished."""

import asyncio
import contextvars
import json
import subprocess
import sys
import threading

import httpx
import pydantic_ai as ai
import pytest
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from starlette.applications import Starlette
from starlette.routing import Route

import resumable

from .agents import Down, Script, counted, only_id, play, resume
from .graphs import line


def said(text):
    return {"id": text, "role": "user", "parts": [{"type": "text", "text": text}]}


def answered(tool, id, **outcome):
    part = {"type": f"tool-{tool}", "toolCallId": id, "input": {}}
    return {"id": id, "role": "assistant", "parts": [part | outcome]}


def body(*messages, chat="chat"):
    return json.dumps({"trigger": "submit-message", "id": chat, "messages": messages}).encode()


def adapter(agent, *messages, chat="chat", **options):
    run_input = VercelAIAdapter.build_run_input(body(*messages, chat=chat))
    return VercelAIAdapter(agent, run_input, sdk_version=6, **options)


async def result_of(id, adapter, **options):
    async with resumable.run(id):
        return [event async for event in adapter.run_stream_native(**options)][-1].result


def post(*arguments, **options):
    return asyncio.run(result_of(*arguments, **options))


def test_a_response_that_streams_after_its_block_stays_in_the_run():
    fired = []

    async def chat(request):
        desk = Script().agent(counted(fired, "pay"))
        desk.name = None
        with resumable.run(request.headers["x-request"]):
            response = await VercelAIAdapter.dispatch_request(request, agent=desk)
        assert desk.name == ("desk" if hasattr(VercelAIAdapter, "_infer_agent_name") else None)
        return response

    async def main():
        app = Starlette(routes=[Route("/", chat, methods=["POST"])])
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            for id, expected in ("a", "pay1"), ("a", "pay1"), ("b", "pay2"):
                headers = {"x-request": id, "content-type": "application/json"}
                reply = await client.post("http://app/", content=body(said("pay")), headers=headers)
                assert expected in reply.text

    asyncio.run(main())
    assert fired == ["pay"] * 2


@pytest.mark.parametrize("way", ["run_stream", "run_stream_events", "iter", "graph"])
def test_a_stream_that_starts_after_its_block_stays_in_the_run(way):
    fired = []
    agent = Script().agent(counted(fired, "pay"))

    async def pay(ctx):
        fired.append("pay")

    async def main(id):
        with resumable.run(id):
            later = line(pay).iter() if way == "graph" else getattr(agent, way)("pay")
        async with later as stream:
            async for _ in stream.stream_text() if way == "run_stream" else stream:
                pass

    for id in "aab":
        asyncio.run(main(id))
    assert fired == ["pay"] * 2


def test_a_generator_that_is_stepped_in_fresh_contexts_stays_in_the_run():
    fired = []
    agent = Script().agent(counted(fired, "pay"))

    async def ship(ctx):
        fired.append("ship")

    def chunks():
        with resumable.run("a"):
            yield "start"
            yield agent.run_sync("pay").output
            yield line(ship).run_sync()
            with agent.run_stream_sync("pay pay") as result:
                output = result.get_output()
            yield output

    for _ in range(2):
        stream = chunks()
        while contextvars.Context().run(next, stream, "end") != "end":
            pass
    assert fired == ["pay", "ship", "pay", "pay"]


@pytest.mark.parametrize("keeper", ["browser", "server", "app"])
@pytest.mark.parametrize("asks", ["external", "interrupt"])
def test_a_browsers_result_answers_its_call_once(keeper, asks):
    fired = []
    colour = resumable.interrupt(lambda: "Which colour?", name="colour")

    def pick():
        if asks == "external":
            raise ai.CallDeferred
        return colour().upper()

    agent = Script().agent(pick, counted(fired, "paint"))
    first = post("a", adapter(agent, said("pick paint")))

    def send(id, output):
        picked = answered("pick", only_id(first), state="output-available", output=output)
        if keeper == "browser":
            return post(id, adapter(agent, said("pick paint"), picked))
        history = first.all_messages()
        if keeper == "server":
            held = adapter(agent, picked, manage_message_history="server")
            return post(id, held, message_history=history)
        results = adapter(agent, picked).deferred_tool_results
        return play(agent, id=id, message_history=history, deferred_tool_results=results)

    expected = "got teal paint1" if asks == "external" else "got TEAL paint1"
    assert [send(id, "teal").output for id in "bc"] == [expected] * 2
    assert (fired, resumable.pending()) == (["paint"], [])
    if asks == "external":
        with pytest.raises(resumable.AlreadyAnswered):
            send("d", "red")


class Shop:
    """Its model charges until it is shown a receipt. The client goes away at `leaves`."""

    def __init__(self, leaves):
        self.charges, self.seen, self.leaves, self.task = [], [], leaves, None

        @resumable.effect(name="charge")
        async def charge():
            self.charges.append(1)
            await self.pass_by("charge")
            return "receipt"

        async def mail():
            await self.pass_by("mail")

        model = FunctionModel(stream_function=self.stream)
        self.agent = ai.Agent(model, name="shop", tools=[charge, mail], system_prompt="Be brief")

    async def pass_by(self, point):
        if point == self.leaves:
            self.leaves = None
            self.task.cancel()
            await asyncio.Event().wait()

    async def stream(self, messages, info):
        self.seen = [part for message in messages for part in message.parts]
        results = [part.content for part in self.seen if part.part_kind == "tool-return"]
        if "receipt" not in results:
            yield {0: DeltaToolCall("charge", "{}", tool_call_id=f"c{len(self.charges)}")}
        elif len(results) == 1:
            yield {0: DeltaToolCall("mail", "{}", tool_call_id="m")}
        else:
            yield "paid"

    def abandon(self, turn):
        async def main():
            self.task = asyncio.create_task(turn)
            await asyncio.wait([self.task])
            assert self.task.cancelled()

        asyncio.run(main())

    async def turn(self, id, prompt, **options):
        async with resumable.run(id), self.agent.run_stream_events(prompt, **options) as events:
            return [event async for event in events][-1].result


@pytest.mark.parametrize("known_by", ["id", "history"])
def test_an_effect_in_doubt_bars_its_namesake_on_that_conversation(known_by):
    shop = Shop("charge")
    history = play(Script().agent(), "", "hello").all_messages()
    options = {"conversation_id": "chat"} if known_by == "id" else {"message_history": history}
    shop.abandon(shop.turn("a", "pay", **options))
    for id in "bc":
        with pytest.raises(resumable.InDoubt) as doubt:
            asyncio.run(shop.turn(id, "did it work?", **options))
    assert shop.charges == [1]
    assert asyncio.run(shop.turn("d", "pay", conversation_id="other")).output == "paid"
    resumable.resolve(doubt.value.id, resumable.NOT_DONE)
    assert asyncio.run(shop.turn("c", "did it work?", **options)).output == "paid"
    assert shop.charges == [1, 1, 1]


@pytest.mark.parametrize("history", ["none", "prompt only", "cut off", "store"])
def test_a_new_turn_is_told_what_the_abandoned_one_did(history):
    shop = Shop("mail")
    options = {"conversation_store": InMemoryConversationStore()} if history == "store" else {}
    if history == "store":
        options["manage_message_history"] = "server"
        asyncio.run(options["conversation_store"].save(ai.Conversation(conversation_id="chat")))
    shop.abandon(result_of("a", adapter(shop.agent, said("pay"), **options)))
    kept = [] if history in ("none", "store") else [said("pay")]
    kept += [answered("charge", "c0", state="input-available")] * (history == "cut off")
    live = post("b", adapter(shop.agent, *kept, said("well?"), **options))
    shown = [getattr(part, "tool_name", None) or part.content for part in shop.seen]
    assert shown == ["Be brief", "pay", "charge", "charge", "mail", "mail", "well?"]
    assert shop.seen[3].content == "receipt" and "did not finish" in shop.seen[5].content
    assert shop.charges == [1]
    if history == "store":
        post("c", adapter(shop.agent, said("thanks"), **options))
        assert len(shop.seen) == len(shown) + 2
    else:
        replayed = post("b", adapter(shop.agent, *kept, said("well?")))
        assert len(replayed.all_messages()) == len(live.all_messages())
        post("c", adapter(shop.agent, said("pay")))
        assert shop.charges == [1, 1]


KILLED = """
import os, signal
import pydantic_ai as ai
from pydantic_ai.models.test import TestModel
import resumable

resumable.patch("pydantic")

@resumable.effect(name="charge")
def charge():
    os.kill(os.getpid(), signal.SIGKILL)

with resumable.run("a"):
    ai.Agent(TestModel(), name="shop", tools=[charge]).run_sync("pay", conversation_id="chat")
"""


def test_a_turn_that_was_killed_in_an_effect_bars_its_namesake():
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -9
    shop = Shop(None)
    with pytest.raises(resumable.InDoubt):
        asyncio.run(shop.turn("b", "did it work?", conversation_id="chat"))
    assert shop.charges == []


@pytest.mark.parametrize("tool", ["charge", "checkout"])
def test_an_effect_that_ends_in_a_thread_after_the_client_left_is_reported(tool):
    started, release = threading.Event(), threading.Event()

    @resumable.effect
    def charge():
        started.set()
        release.wait(30)
        return "receipt"

    def checkout():
        return charge().upper()

    async def turn(id, prompt):
        async with resumable.run(id):
            return await Script().agent(charge, checkout).run(prompt, conversation_id="chat")

    async def main():
        task = asyncio.create_task(turn("a", tool))
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        await asyncio.wait([task], timeout=0.5)  # since anyio 4.17, the task waits for its thread
        release.set()
        await asyncio.wait([task])
        while resumable.history("a")[-1].state == "running":
            await asyncio.sleep(0.01)
        return (await turn("b", "")).output

    output = asyncio.run(main())
    assert output == "got receipt" if tool == "charge" else "completed: charge." in output


def test_the_messages_of_a_failed_turn_do_not_run_its_tools_again():
    agent = Script(down=1).agent(counted(fired := [], "pay"))
    with pytest.raises(Down), ai.capture_run_messages() as messages:
        play(agent, "pay")
    assert (play(agent, id="b", message_history=messages[:2]).output, fired) == (
        "got pay1",
        ["pay"],
    )


@pytest.mark.parametrize("differs", ["history", "deps"])
def test_a_turn_that_may_be_another_users_is_not_shown(differs, caplog):
    agent = Script(down=1).agent(counted([], "pay"))
    shared = {"message_history": play(agent, "", "template").all_messages()}
    options = shared if differs == "history" else {"conversation_id": "chat"}
    with pytest.raises(Down):
        play(agent, "pay", deps="ann", **options)
    result = play(agent, "", "b", deps="ann" if differs == "history" else "bob", **options)
    assert b"pay1" not in result.all_messages_json() and "is not told of them" in caplog.text


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_new_turn_withdraws_the_questions_of_a_pause(is_answered, caplog):
    agent = Script().agent(counted(fired := [], "pay", requires_approval=True))
    paused, other = (play(agent, "pay", id, conversation_id=id) for id in "ab")
    if is_answered:
        resumable.answer(resumable.pending()[0].id, True)
    play(agent, "", "c", conversation_id="a")
    assert [one.run for one in resumable.pending()] == ["b"]
    assert ("never used" in caplog.text) == is_answered
    with pytest.raises(resumable.Expired):
        resume(agent, paused, approvals={only_id(paused): True})
    resume(agent, other, approvals={only_id(other): True})
    assert fired == ["pay"]


def test_a_turn_that_was_streamed_to_its_end_is_not_abandoned():
    agent = Script().agent(counted([], "pay"))
    with resumable.run("a"), agent.run_stream_sync("pay", conversation_id="chat") as result:
        result.get_output()
    assert len(play(agent, "", "b", conversation_id="chat").all_messages()) == 2
