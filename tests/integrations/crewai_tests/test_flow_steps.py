import asyncio
import logging
import threading
import time

import pytest
from integrations.crewai_tests.flow_apps import (  # noqa: F401
    Shop,
    act,
    acts,
    die_once,
    fail_once,
    first_time,
    folder,
    killed,
)

# isort: split
from crewai import Agent, BaseLLM, CheckpointConfig, Crew, Task
from crewai.events import crewai_event_bus
from crewai.flow import Flow, and_, listen, or_, router, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from privacy.encrypting import cli
from pydantic import BaseModel

import resumable
from resumable import effect, fork_point

pytestmark = pytest.mark.usefixtures("folder", "patched")
ID = {"id": "order-1"}


def checkout(between=lambda: None, base=Shop):
    class Checkout(base):
        @start()
        def reserve(self):
            self.state.items.append(act("reserve"))

        @router(reserve)
        async def choose(self):
            return "card" if first_time("choice") else "cash"

        @listen(or_("card", "cash"))
        def pay(self, how):
            between()
            self.state.items.append(act(how))
            return " ".join(self.state.items)

    return Checkout


def streamed(flow):
    session = flow.stream_events(ID)
    list(session)
    return session.result


async def astreamed(flow):
    session = flow.astream(ID)
    async for _ in session:
        pass
    return session.result


@pytest.mark.parametrize(
    "call",
    [
        lambda flow: flow.kickoff(ID),
        lambda flow: asyncio.run(flow.akickoff(ID)),
        streamed,
        lambda flow: asyncio.run(astreamed(flow)),
    ],
    ids=["sync", "async", "stream", "astream"],
)
def test_a_restart_skips_what_returned_and_keeps_the_route(call):
    flow = persist()(checkout(die_once))
    killed(lambda: call(flow()))
    assert call(flow()) == call(flow()) == "reserve card"
    assert acts() == "reserve card"


def test_the_same_instance_can_try_again():
    flow = persist()(checkout(fail_once))()
    with pytest.raises(ConnectionError):
        flow.kickoff(ID)
    assert flow.kickoff(ID) == acts() == "reserve card"


def test_other_inputs_another_id_and_another_run_fire_again():
    flow = checkout()
    for inputs in (ID, {**ID, "note": "more"}, ID, {"id": "order-2"}):
        flow().kickoff(inputs)
    for run in ("a", "b", "a"):
        with resumable.run(run):
            flow().kickoff(ID)
    assert acts().count("reserve") == 6


def test_a_random_id_comes_from_the_run(monkeypatch):
    flow = checkout(fail_once)
    with pytest.raises(ConnectionError), resumable.run("a"):
        flow().kickoff()
    with resumable.run("a"):
        assert flow().kickoff() == "reserve card"
        assert flow().kickoff() == "reserve cash"  # a second call in the run
    monkeypatch.setenv("RESUMABLE_RUN_ID", "b")
    assert flow().kickoff() == "reserve cash"
    assert acts() == "reserve card reserve cash reserve cash"


def test_a_random_id_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("RESUMABLE_RUN_ID", "a")
    flow = checkout(die_once)
    killed(lambda: flow().kickoff())
    assert flow().kickoff() == acts() == "reserve card"


def test_with_no_identity_it_runs_as_on_stock_and_warns_once(caplog):
    flow = checkout()(name="Anonymous")
    with caplog.at_level(logging.WARNING, "resumable"):
        flow.kickoff()
        flow.kickoff()
    assert acts() == "reserve card reserve cash"
    assert caplog.text.count("Anonymous is running unprotected") == 1


@pytest.mark.parametrize("events", [["method_execution_finished"], ["*"]])
def test_any_checkpoint_continues_the_turn(checkpoints, events):
    flow = checkout(die_once)
    killed(lambda: flow(checkpoint=CheckpointConfig(location="saved", on_events=events)).kickoff())
    saved = checkpoints()
    for path in (saved[-1], saved[len(saved) // 2], saved[0]):
        assert flow.from_checkpoint(CheckpointConfig(restore_from=path)).kickoff() == "reserve card"
    assert acts() == "reserve card"


def test_a_checkpoint_that_collides_with_an_event_is_taken_again(checkpoints, monkeypatch):
    from crewai.state import checkpoint_listener

    panics = [type("PanicException", (BaseException,), {})() for _ in range(2)]
    prepare = checkpoint_listener._prepare_entities

    def colliding(root):
        if panics:
            raise panics.pop()
        return prepare(root)

    monkeypatch.setattr(checkpoint_listener, "_prepare_entities", colliding)
    flow = checkout()(checkpoint=CheckpointConfig(location="saved", on_events=["flow_started"]))
    assert flow.kickoff() == acts() == "reserve card"
    assert (panics, len(checkpoints())) == ([], 1)


def test_checkpoints_of_a_restored_flow_continue_the_turn_too(checkpoints):
    def fail_twice():
        fail_once("first")
        fail_once("second")

    class Saved(Shop):
        checkpoint = CheckpointConfig(location="saved", on_events=["*"])

    flow = checkout(fail_twice, Saved)

    def latest():
        return flow.from_checkpoint(CheckpointConfig(restore_from=checkpoints()[-1]))

    for make in (flow, latest):
        with pytest.raises(ConnectionError):
            make().kickoff()
    assert latest().kickoff() == acts() == "reserve card"


def test_going_back_to_a_checkpoint_fires_again_only_when_asked(checkpoints):
    class Steps(Shop):
        @start()
        def one(self):
            act("one")

        @listen(one)
        def two(self):
            act("two")

    config = CheckpointConfig(location="saved", on_events=["method_execution_finished"])
    Steps(checkpoint=config).kickoff()
    first, _ = checkpoints()
    Steps.from_checkpoint(CheckpointConfig(restore_from=first)).kickoff()
    assert acts() == "one two"
    with resumable.forking():
        Steps.from_checkpoint(CheckpointConfig(restore_from=first)).kickoff()
    Steps.fork(CheckpointConfig(restore_from=first)).kickoff()
    assert acts() == "one two two two"


def test_an_instance_made_before_the_patch_fires_at_each_kickoff():
    resumable.unpatch()
    flow = persist()(checkout())()
    resumable.patch("crewai")
    flow.kickoff()
    assert flow.kickoff() == "reserve card reserve cash"


def test_a_run_may_have_the_id_of_its_flow():
    for _ in range(2):
        with resumable.run("order-1"):
            assert checkout()().kickoff(ID) == acts() == "reserve card"


def test_a_networked_store_needs_a_chosen_journal(monkeypatch):
    class PostgresPersistence(SQLiteFlowPersistence):
        pass

    monkeypatch.setattr(resumable._integration.intent, "journal_is_default", lambda: True)
    with pytest.raises(resumable.Invalid, match="RESUMABLE_URL"):
        checkout()(persistence=PostgresPersistence()).kickoff(ID)
    assert checkout()(persistence=SQLiteFlowPersistence()).kickoff(ID) == acts()


@pytest.mark.parametrize("slow_append", [False, True])
def test_an_unfinished_siblings_writes_apply_once(slow_append):
    packing, wrote = threading.Event(), threading.Event()

    @persist()
    class Parallel(Shop):
        @start()
        def label(self):
            if is_first := first_time("label"):
                packing.wait()
            self.state.total += 10
            self.state.items.append("label")
            wrote.set()
            time.sleep(30 if is_first else 0)

        @start()
        def pack(self):
            def packed():
                packing.set()
                wrote.wait()
                time.sleep(0.1)
                return act("pack")

            if slow_append:
                self.state.total += 1
                self.state.items.append(packed())
            else:
                item = packed()
                self.state.total += 1
                self.state.items.append(item)

        @listen(pack)
        def weigh(self):
            die_once()

        @listen(and_(weigh, label))
        def ship(self):
            return self.state.total, sorted(self.state.items)

    killed(lambda: Parallel().kickoff(ID))
    assert Parallel().kickoff(ID) == (11, ["label", "pack"])
    assert acts() == "pack"


def test_the_winner_of_an_or_stays_the_winner():
    won, lost = threading.Event(), threading.Event()

    class Race(Shop):
        @start()
        def a(self):
            assert won.wait(20)
            act("a")
            lost.set()
            return "a"

        @start()
        def b(self):
            return act("b")

        @listen(or_(a, b))
        def winner(self, name):
            won.set()
            assert lost.wait(20)
            fail_once()
            return name

    with pytest.raises(ConnectionError):
        Race().kickoff(ID)
    assert Race().kickoff(ID) == "b"
    assert acts() == "b a"


def test_a_method_beside_a_failure_is_recorded():
    class Pair(Shop):
        @start()
        def slow(self):
            time.sleep(0.1)
            self.state.total += 1
            act("slow")

        @start()
        async def flaky(self):
            self.state.total += 10
            fail_once()

    with pytest.raises(ConnectionError):
        Pair().kickoff(ID)
    (flow := Pair()).kickoff(ID)
    assert (flow.state.total, acts()) == (11, "slow")


class Line(BaseModel):
    cents: int = 0


class Basket(BaseModel):
    lines: list[Line] = []
    total: int = 0
    loose: str = None  # pydantic checks no default


@pytest.mark.parametrize("nested", [False, True])
def test_invalid_state_is_never_stored(nested):
    @persist()
    class Sums(Flow[Basket]):
        _skip_auto_memory: bool = True

        @start()
        def add(self):
            self.state.lines.append(Line(cents=1))
            act("add")

        @listen(add)
        def count(self):
            value = "many" if first_time("count") else 2
            setattr(*((self.state.lines[0], "cents") if nested else (self.state, "total")), value)
            return value

    flow = Sums(checkpoint=CheckpointConfig(location="saved", on_events=["*"]))
    flow.state.loose = "set"
    with pytest.raises(resumable.Invalid, match="count left the flow's state invalid"):
        flow.kickoff(ID)
    crewai_event_bus.flush()
    assert "many" not in str(flow.persistence.load_state("order-1")) + str(flow.state)
    assert Sums().kickoff(ID) == 2
    assert acts() == "add"


def test_what_cannot_be_stored_works_until_it_must_be_replayed():
    class Client(Flow):
        _skip_auto_memory: bool = True

        @start()
        def connect(self):
            self.state["lock"] = threading.Lock()
            act("connect")

        @listen(connect)
        def use(self):
            if self.state["id"] == "flaky":
                fail_once()
            return self.state["lock"].locked()

    assert Client().kickoff(ID) is False
    with pytest.raises(ConnectionError):
        Client().kickoff({"id": "flaky"})
    with pytest.raises(resumable.Invalid, match="state's lock was a lock"):
        Client().kickoff({"id": "flaky"})
    assert acts() == "connect connect"


def test_decorators_inside_and_on_methods_in_a_loop():
    @effect
    def mail():
        act("mail")

    class Rounds(Shop):
        @effect
        @start("again")
        def above(self):
            self.state.total += 1
            act("above")

        @listen(above)
        @effect
        async def below(self):
            act("below")

        @fork_point
        @router(below)
        def check(self):
            mail()
            if self.state.total == 2:
                fail_once()
            return "again" if self.state.total < 2 else "done"

    with pytest.raises(ConnectionError):
        Rounds().kickoff(ID)
    assert Rounds().kickoff(ID) == "done"
    assert acts() == "above below mail above below mail"


def test_doubt_stops_listeners_whose_errors_crewai_swallows():
    tried = threading.Event()

    @effect
    def charge():
        act("charge")
        die_once()

    class Racing(Shop):
        @start()
        def begin(self):
            pass

        @listen(begin)
        def card(self):
            try:
                charge()
            finally:
                tried.set()

        @listen(begin)
        def cash(self):
            assert tried.wait(20)

        @listen(or_(card, cash))
        def paid(self):
            return "paid"

    killed(lambda: Racing().kickoff(ID))
    with pytest.raises(resumable.InDoubt):
        Racing().kickoff(ID)
    assert acts() == "charge"


def test_a_crew_and_a_flow_are_scoped_by_their_method():
    class Model(BaseLLM):
        def call(self, *args, **kwargs):
            return f"Final Answer: {act('model')}"

    inner = checkout()

    class Outer(Shop):
        @start()
        def work(self):
            clerk = Agent(role="clerk", goal="work", backstory="none", llm=Model(model="scripted"))
            task = Task(description="Bill", expected_output="text", agent=clerk)
            output = Crew(agents=[clerk], tasks=[task]).kickoff()
            inner().kickoff()
            fail_once()
            return output

        @listen(work)
        def report(self, output):
            fail_once("later")
            return output.raw

    for _ in range(2):
        with pytest.raises(ConnectionError):
            Outer().kickoff(ID)
    assert Outer().kickoff(ID) == Outer().kickoff({"id": "order-2"}) == "model"
    assert acts() == "model reserve card model reserve cash"


def chat(between=lambda: None):
    @persist()
    class Chat(Flow):
        conversational = True
        _skip_auto_memory: bool = True

        def route_turn(self, context):
            return act("order")

        @listen("order")
        def take(self):
            between()
            return f"ordered {len(self.state.messages)}"

    return Chat


def test_prune_frees_the_old_turns_of_a_conversation_that_goes_on():
    outages = [None, ConnectionError(), None, None]

    def between():
        if outage := outages.pop():
            raise outage

    flow = chat(between)
    for message in ("one", "two"):
        flow().handle_turn(message, session_id="s")
    with pytest.raises(ConnectionError):
        flow().handle_turn("three", session_id="s")
    assert "Pruned 0" not in cli("prune", "--older-than", "0s")
    assert flow().handle_turn("three", session_id="s") == "ordered 5"
    assert acts() == "order order order"


@pytest.mark.parametrize("is_in_use", [True, False])
def test_prune_keeps_the_turn_that_a_paused_run_will_replay(is_in_use):
    approve = resumable.interrupt(name="approve")(lambda: "Send?")

    class Desk(Flow):
        @start()
        def take(self):
            act(self.state["item"])
            return f"took-{self.state['item']}"

    def work():
        with resumable.run("request"):
            return Desk().kickoff(ID | {"item": "b"}), approve()

    def left():
        time.sleep(0.003)  # times are stored to the millisecond
        cli("prune", "--older-than", "0s")
        return [item for item in "ab" if f"took-{item}" in cli("export")]

    Desk().kickoff(ID | {"item": "a"})
    with pytest.raises(resumable.Paused):
        work()
    if is_in_use:
        Desk().kickoff(ID | {"item": "c"})
    kept = left()
    resumable.answer(resumable.pending()[0].id, "sent")
    assert (work(), acts()) == (("took-b", "sent"), "a b c" if is_in_use else "a b")
    assert (kept, left()) == (["b"], [])
    cli("verify")


def test_the_same_message_twice_is_two_turns_unless_the_first_broke_off():
    flow = chat(fail_once)
    with pytest.raises(ConnectionError):
        flow().handle_turn("again", session_id="s")
    assert flow().handle_turn("again", session_id="s") == "ordered 1"
    assert (last := flow()).handle_turn("again", session_id="s") == "ordered 3"
    assert [m.content for m in last.state.messages] == ["again", "ordered 1", "again", "ordered 3"]
    assert acts() == "order order"


def test_a_retried_request_gets_its_own_turn():
    flow, replies = chat(), []
    for request in ("a", "b", "a", "c"):
        with resumable.run(request):
            replies.append(flow().handle_turn("again", session_id="s"))
    assert replies == ["ordered 1", "ordered 3", "ordered 1", "ordered 5"]


def test_state_persisted_before_the_patch_carries_on():
    flow = persist()(checkout())
    resumable.unpatch()
    flow().kickoff(ID)
    resumable.patch("crewai")
    assert flow().kickoff(ID) == "reserve card reserve cash"
    copy = flow()
    assert copy.kickoff(restore_from_state_id="order-1").endswith("cash reserve cash")
    assert copy.flow_id != "order-1"
    resumable.unpatch()
    assert flow().kickoff(ID) == "reserve card reserve cash reserve cash"


def test_a_write_that_no_method_claims_stops_a_restart_that_could_double_it():
    def parallel(between):
        held, counted, appended, weighed = (threading.Event() for _ in range(4))

        def slowly(name):
            held.set()
            assert counted.wait(20)
            time.sleep(0.1)  # a change just after a read belongs to the reader
            return name

        class Parallel(Shop):
            @start()
            def label(self):
                self.state.items.append(slowly("label"))  # the list is held across slow work
                appended.set()
                assert weighed.wait(20)

            @start()
            def pack(self):
                assert held.wait(20)
                self.state.total += 1
                counted.set()
                assert appended.wait(20)
                time.sleep(0.5)  # so that the change is seen before a method ends
                act("pack")

            @listen(pack)
            def weigh(self):
                try:
                    between()
                finally:
                    weighed.set()

            @listen(and_(weigh, label))
            def ship(self):
                return self.state.total, self.state.items

        return Parallel()

    killed(lambda: parallel(die_once).kickoff(ID))
    with pytest.raises(resumable.Invalid, match=r"label.*items.*pack"):
        parallel(die_once).kickoff(ID)
    assert acts() == "pack"
    with pytest.raises(ConnectionError):  # here label is recorded too, so nothing is in doubt
        parallel(fail_once).kickoff({"id": "order-2"})
    assert parallel(fail_once).kickoff({"id": "order-2"}) == (1, ["label"])


@pytest.mark.parametrize("on_method", [False, True])
def test_a_networked_store_is_found_in_persist(on_method, monkeypatch):
    class RedisPersistence(SQLiteFlowPersistence):
        pass

    class Ours(RedisPersistence):
        pass

    stored = persist(Ours())

    class Saved(Shop):
        @start()
        @(stored if on_method else lambda method: method)
        def begin(self):
            act("begin")

    monkeypatch.setattr(resumable._integration.intent, "journal_is_default", lambda: True)
    with pytest.raises(resumable.Invalid, match="RESUMABLE_URL"):
        (Saved if on_method else stored(Saved))().kickoff(ID)
    assert acts() == ""


def test_state_set_before_a_kickoff_is_never_silently_dropped():
    class Mail(Shop):
        @start()
        def send(self):
            return act(self.state.note)

    def send(note, inputs=ID):
        flow = Mail()
        flow.state.note = note
        return flow.kickoff(inputs)

    assert send("ann") == send("ann") == Mail().kickoff(ID) == "ann"
    with pytest.raises(resumable.Mismatch, match="another note"):
        send("bob")
    assert send("bob", {"id": "order-2"}) == "bob"
    assert acts() == "ann bob"


def test_what_a_failed_first_method_left_in_the_state_is_no_new_input():
    class Count(Shop):
        @start()
        def count(self):
            self.state.total += 1
            fail_once()
            return self.state.total

    flow = Count()
    with pytest.raises(ConnectionError):
        flow.kickoff({**ID, "note": "more"})
    assert flow.kickoff({**ID, "note": "more"}) == 1
