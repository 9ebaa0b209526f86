"""A flow's journal holds each message a few times, however many turns follow it."""

import asyncio

import pytest
from integrations.crewai_tests.flow_apps import act, acts, fail_once, folder  # noqa: F401
from integrations.growth import TEXT, copies, prune, stored
from integrations.long_runs import redo_last
from privacy.encrypting import cli

# isort: split
from crewai.flow import Flow, listen, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist

import resumable
from resumable import _integration as kit

pytestmark = [
    pytest.mark.usefixtures("folder", "patched"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


@resumable.fork_point
def model():
    return act("model") + str(len(acts().split()))


def chat():
    @persist(SQLiteFlowPersistence("flows.db"))
    class Chat(Flow):
        _skip_auto_memory: bool = True

        @start()
        def hear(self):
            self.state.update({f"option {n}": n for n in range(8)})
            self.state.setdefault("messages", []).append(f"<{self.state['said']}> {TEXT}")

        @listen(hear)
        def answer(self):
            self.state["messages"].append(act("answer") + TEXT)
            return self.state["messages"]

        @listen(answer)
        def send(self, messages):
            if self.state["said"] == "fails":
                fail_once()
            return messages

    return lambda said: Chat().kickoff({"id": "chat", "said": said})


def expected(*said):
    return [text for one in said for text in (f"<{one}> {TEXT}", f"answer{TEXT}")]


def test_later_turns_store_no_earlier_message_again():
    say = chat()
    for turn in range(6):
        say(turn)
    before = copies("<1>"), copies("<4>")
    for turn in range(6, 10):
        messages = say(turn)
    assert (copies("<1>"), copies("<4>")) == before
    assert messages == say(9) == expected(*range(10)) and acts().count("answer") == 10


def test_an_open_turn_keeps_what_it_builds_on_when_old_turns_are_pruned():
    say = chat()
    for turn in range(6):
        say(turn)
    with pytest.raises(ConnectionError):
        say("fails")
    size = stored()
    assert prune() > size / 2 and "no damage" in cli("verify")
    assert say("fails") == expected(*range(6), "fails") and acts().count("answer") == 7
    assert say(7) == say(7) == expected(*range(6), "fails", 7)
    resumable.forget("chat")
    assert copies("word") == 0


def test_a_chat_that_was_pruned_as_a_whole_runs_nothing_again():
    say = chat()
    for turn in range(5):
        say(turn)
    prune()
    assert copies("<1>") == 0
    with pytest.raises(resumable.Invalid, match="pruned"):
        say(4)
    assert acts().count("answer") == 5


def test_a_list_is_stored_again_after_a_redo(monkeypatch):
    class Drafts(Flow):
        _skip_auto_memory: bool = True

        @start()
        def fill(self):
            self.state["messages"] = [TEXT] * 8
            return model()

    in_parts = kit.in_parts

    async def cut_short(session, address, value):
        short = await in_parts(session, address, value)
        if short is not value:
            raise ConnectionError
        return short

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(kit, "in_parts", cut_short)
        Drafts().kickoff({"id": "chat"})
    redo_last("chat", "model")
    for _ in range(2):
        assert (flow := Drafts()).kickoff({"id": "chat"}) == "model2"
        assert flow.state["messages"] == [TEXT] * 8


def test_a_method_that_is_cancelled_after_it_returned_is_recorded(monkeypatch):
    class Fills(Flow):
        _skip_auto_memory: bool = True

        @start()
        async def fill(self):
            self.state["messages"] = [act("fill") + TEXT] * 8

    in_parts = kit.in_parts

    async def cancelled(session, address, value):
        if address.startswith("fill"):
            asyncio.current_task().cancel()
        return await in_parts(session, address, value)

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(kit, "in_parts", cancelled)
        Fills().kickoff({"id": "chat"})
    (flow := Fills()).kickoff({"id": "chat"})
    assert flow.state["messages"] == [f"fill{TEXT}"] * 8 and acts() == "fill"
