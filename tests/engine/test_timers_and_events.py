import asyncio
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest

import resumable
from resumable import AlreadyAnswered, Expired, Invalid, Paused, emit, history, pending, recover
from resumable._engine import events, timers
from resumable._engine.ops import Sleep
from resumable._engine.upkeep.prune import Pruning
from resumable._runtime.driver import drive

DAY = 86_400


@pytest.fixture(params=["sync", "async"])
def waiting(request, name):
    """Makes a workflow that calls `sleep` or `receive`, and then gives the outcome to `then`."""

    def make(call, *args, then=lambda value: value, **options):
        if request.param == "sync":

            @resumable.workflow(id="{id}", name=name)
            def flow(id):
                return then(getattr(resumable, call)(*args, **options))

            return flow

        @resumable.workflow(id="{id}", name=name)
        async def flow(id):
            return then(await getattr(resumable, f"a{call}")(*args, **options))

        return lambda id: asyncio.run(flow(id))

    return make


def pauses(flow, id="w"):
    with pytest.raises(Paused) as raised:
        flow(id)
    return raised.value


def recovered():
    return [(entry.run, entry.state, entry.result) for entry in recover()]


class TestSleep:
    def test_a_long_one_pauses_and_is_continued_on_time(self, waiting, send, advance_clock):
        flow = waiting("sleep", timedelta(days=3), then=lambda _: send("refund"))
        paused = pauses(flow)
        assert (paused.questions, pending()) == ([], [])
        assert "UTC" in str(pickle.loads(pickle.dumps(paused)))
        advance_clock(3 * DAY - 100)
        pauses(flow)
        assert recovered() == []
        advance_clock(101)
        assert recovered() == [("w", "done", "refund#1")]
        assert [(one.kind, one.state) for one in history("w")] == [
            ("timer", "done"),
            ("effect", "done"),
        ]

    def test_the_deadline_is_pinned_whatever_a_later_call_says(self, waiting, advance_clock):
        pauses(waiting("sleep", DAY))
        pauses(waiting("sleep", -1))
        advance_clock(DAY + 1)
        assert waiting("sleep", 9 * DAY, then=lambda _: "woke")("w") == "woke"

    @pytest.mark.parametrize("when", [-5, 0, 0.05, datetime(2001, 1, 1, tzinfo=UTC)])
    def test_a_short_or_past_one_does_not_pause(self, waiting, when, store):
        assert waiting("sleep", when, then=lambda _: "woke")("w") == "woke"
        assert history("w")[0].deadline <= store.now()

    def test_it_waits_in_place_for_the_last_ten_seconds(self, waiting, store, monkeypatch):
        when = datetime.fromtimestamp(int(store.now()) + DAY, timezone(timedelta(hours=-9)))
        flow, deadline = waiting("sleep", when, then=lambda _: "woke"), when.timestamp()
        monkeypatch.setattr(store, "now", lambda: deadline - 10.5)
        pauses(flow)
        monkeypatch.setattr(store, "now", lambda: deadline - 10)
        monkeypatch.setattr(
            timers, "Sleep", lambda *a, **k: setattr(store, "now", lambda: deadline) or Sleep(0)
        )
        assert (flow("w"), history("w")[0].deadline) == ("woke", deadline)

    def test_each_round_of_a_loop_sleeps_again(self, name, send, fired, advance_clock):
        @resumable.workflow(id="{id}", name=name)
        def remind(id):
            for _ in range(2):
                resumable.sleep(DAY)
                send("reminder")

        pauses(remind)
        for count in (1, 2):
            advance_clock(DAY + 1)
            recover(), recover()
            assert len(fired) == count

    def test_inside_an_effect_the_rule_of_asks_first_applies(self):
        for asks_first, error in ((False, Invalid), (True, Paused)):
            slow = resumable.effect(asks_first=asks_first)(lambda: resumable.sleep(DAY))
            with pytest.raises(error), resumable.run(str(asks_first)):
                slow()


class TestEvents:
    def test_a_key_holds_one_event(self):
        assert emit("parcel", {"weight": 2}, by="carrier")
        assert not emit("parcel", {"weight": 2})
        with pytest.raises(AlreadyAnswered, match="weight"):
            emit("parcel", {"weight": 3})
        assert emit("another parcel", {"weight": 3})

    def test_it_wakes_every_run_that_waits_and_serves_those_that_come_later(self, waiting):
        flow = waiting("receive", "parcel")
        assert "'parcel'" in str(pauses(flow, "a"))
        pauses(flow, "b")
        emit("other")
        assert (recovered(), pending()) == ([], [])
        emit("parcel", (1, 2), by="carrier")
        assert sorted(recovered()) == [("a", "done", (1, 2)), ("b", "done", (1, 2))]
        assert flow("c") == (1, 2)
        [wait] = history("a")
        assert (wait.kind, wait.key, wait.by, wait.result) == ("event", "parcel", "carrier", (1, 2))

    def test_it_wins_if_it_came_in_time_however_late_the_run_looks(self, waiting, advance_clock):
        pauses(waiting("receive", "parcel", timeout=DAY, default="lost"))
        emit("parcel", "here")
        advance_clock(2 * DAY)
        assert recovered() == [("w", "done", "here")]

    def test_a_late_one_loses_even_before_the_run_looks(self, waiting, advance_clock):
        flow = waiting("receive", "parcel", timeout=DAY, default="lost")
        pauses(flow)
        advance_clock(DAY + 1)
        emit("parcel", "here")
        assert recovered() == [("w", "done", "lost")]
        assert flow("a new run") == "here"

    def test_a_timeout_raises_on_every_replay(self, advance_clock):
        def program():
            with resumable.run("r"):
                resumable.receive("parcel", timeout=DAY)

        with pytest.raises(Paused):
            program()
        advance_clock(DAY + 1)
        for _ in range(2):
            with pytest.raises(Expired, match="parcel"):
                program()
            emit("parcel")

    def test_recover_finishes_an_emit_that_died(self, waiting, monkeypatch):
        pauses(waiting("receive", "parcel"))
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(events, "deliver", lambda event: 1 / 0)
            emit("parcel", "here")
        assert recovered() == [("w", "done", "here")]

    def test_prune_spares_what_an_unfinished_run_has_received_or_awaits(self):
        def program(id, *keys):
            with resumable.run(id):
                return [resumable.receive(key) for key in keys]

        emit("used", 1), emit("unused", 2)
        with pytest.raises(Paused):
            program("open", "used", "awaited")
        drive(Pruning(-1, dry_run=False, tick=lambda: None).run())
        emit("awaited", 3)
        assert program("open", "used", "awaited") == program("new", "used", "awaited") == [1, 3]
        assert not emit("unused", 2)
        with pytest.raises(AlreadyAnswered):
            emit("unused", 5)
        with pytest.raises(Invalid, match="pruned"):
            program("late", "unused")


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: resumable.sleep(datetime(2030, 1, 1)), "time zone"),
        (lambda: resumable.sleep("3 days"), "timedelta"),
        (lambda: resumable.sleep(float("nan")), "timedelta"),
        (lambda: resumable.sleep(10**400), "timedelta"),
        (lambda: resumable.receive(""), "empty"),
        (lambda: resumable.receive("k", default=1), "timeout="),
        (lambda: emit(" "), "empty"),
        (lambda: emit("k", object()), "register"),
    ],
)
def test_bad_input_changes_nothing(call, advice):
    with resumable.run("r"), pytest.raises(Invalid, match=advice):
        call()
    assert history("r") == []
    assert emit("k", 1)


@pytest.mark.parametrize("call", [lambda: resumable.sleep(-1), lambda: resumable.receive("k")])
def test_waiting_needs_a_run(call):
    with pytest.raises(Invalid, match="outside any run"):
        call()


@resumable.interrupt(answer=bool)
async def approve(what):
    return f"Approve {what}?"


class TestRaces:
    @pytest.fixture(params=[True, False], ids=["losers cancelled", "losers left"])
    def race(self, request, name, send_async):
        @resumable.workflow(id="{id}", name=name)
        async def flow(id):
            tasks = {
                asyncio.create_task(resumable.areceive("parcel")): "event",
                asyncio.create_task(approve("early")): "answer",
                asyncio.create_task(resumable.asleep(DAY)): "timer",
            }
            done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in rest if request.param else ():
                task.cancel()
            [winner] = done
            winner.result()
            await send_async(tasks[winner])
            await resumable.areceive("closing")
            return await send_async(f"{tasks[winner]} again")

        return lambda id: asyncio.run(flow(id))

    @pytest.mark.parametrize("order", ["e", "a", "t", "eat", "aet", "te", "ta"])
    def test_the_first_wins_on_every_replay(self, race, order, fired, advance_clock):
        [question] = pauses(race).questions
        for step in order:
            {
                "e": lambda: emit("parcel"),
                "a": lambda: resumable.answer(question.id, True),
                "t": lambda: advance_clock(DAY),
            }[step]()
            advance_clock(1)
        winner = {"e": "event", "a": "answer", "t": "timer"}[order[0]]
        assert recovered() == [("w", "waiting", None)]
        assert fired == [winner]
        emit("parcel"), advance_clock(DAY), recover()
        emit("closing")
        assert recovered() == [("w", "done", f"{winner} again#2")]
        assert (fired, pending()) == ([winner, f"{winner} again"], [])

    def test_an_event_that_is_there_already_wins_at_once(self, race, fired):
        emit("parcel"), emit("closing")
        assert race("w") == "event again#2"
        assert pending() == []

    @pytest.mark.parametrize("kind", ["sleep", "receive"])
    def test_a_later_wait_does_not_inherit_a_losers_deadline(self, name, kind, advance_clock):
        def wait(seconds):
            if kind == "sleep":
                return resumable.asleep(seconds)
            return resumable.areceive("never", timeout=seconds, default=None)

        @resumable.workflow(id="{id}", name=name)
        async def flow(id):
            tasks = [asyncio.create_task(one) for one in (wait(DAY), resumable.areceive("parcel"))]
            _, [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            loser.cancel()
            await asyncio.gather(loser, return_exceptions=True)
            await wait(14 * DAY)

        pauses(lambda id: asyncio.run(flow(id)))
        emit("parcel")
        assert recovered() == [("w", "waiting", None)]
        advance_clock(13 * DAY)
        assert recovered() == []
        pauses(lambda id: asyncio.run(flow(id)))
        advance_clock(DAY)
        assert recovered() == [("w", "done", None)]

    def test_gather_still_needs_all(self, name, send_async, fired):
        @resumable.workflow(id="{id}", name=name)
        async def flow(id):
            async def one(key):
                return await send_async(await resumable.areceive(key))

            return await asyncio.gather(one("a"), one("b"))

        pauses(lambda id: asyncio.run(flow(id)))
        emit("b", "second")
        assert (recovered(), fired) == ([("w", "waiting", None)], ["second"])
        emit("a", "first")
        assert recovered() == [("w", "done", ["first#2", "second#1"])]


class TestConcurrentTasks:
    @pytest.fixture
    def start(self, name):
        def start(body):
            pauses(lambda id: asyncio.run(resumable.workflow(id=id, name=name)(body)()))

        return start

    @pytest.mark.parametrize("before", ["a call", "an await"])
    def test_timers_stay_with_their_tasks_in_any_order(
        self, before, start, send_async, fired, advance_clock
    ):
        delays = [0.05]

        async def slow():
            if before == "a call":
                await send_async("ship", delay=0.05)
            await asyncio.sleep(delays.pop() if delays else 0)
            await resumable.asleep(30 * DAY)
            await send_async("charge")

        async def quick():
            await asyncio.sleep(0.01)
            await resumable.asleep(3600)
            await send_async("mail")

        async def both():
            await asyncio.gather(slow(), quick())

        start(both)
        advance_clock(3601), recover()
        assert fired[-1:] == ["mail"] and "charge" not in fired
        advance_clock(30 * DAY), recover()
        assert fired[-2:] == ["mail", "charge"]

    def test_a_tasks_first_timer_is_pinned_whatever_time_it_gives_later(self, start, advance_clock):
        days = iter(range(1, 9))

        async def flow():
            await asyncio.create_task(resumable.asleep(next(days) * DAY))

        start(flow), start(flow)
        advance_clock(DAY + 1)
        assert recovered() == [("w", "done", None)]

    def test_reminders_go_on_beside_the_main_wait_until_that_ends(
        self, start, send_async, fired, advance_clock
    ):
        async def remind():
            for day in range(9):
                await resumable.asleep(DAY)
                await send_async(f"mail {day}", delay=0.02), await send_async(f"text {day}")

        async def flow():
            reminders = asyncio.create_task(remind())
            try:
                await resumable.areceive("signed")
            finally:
                reminders.cancel()
            await send_async("thanks")
            await resumable.asleep(3 * DAY)
            await send_async("survey")

        start(flow)
        advance_clock(DAY + 1), recover()
        advance_clock(DAY + 1), emit("signed"), recover()
        advance_clock(2 * DAY), recover()
        assert fired == ["mail 0", "text 0", "mail 1", "text 1", "thanks"]
        advance_clock(DAY + 1)
        assert (recovered(), fired[5:], pending()) == ([("w", "done", None)], ["survey"], [])

    def test_a_task_that_takes_a_while_to_reach_its_wait_still_races(
        self, start, send_async, fired
    ):
        async def parcel():
            await asyncio.sleep(0.1)
            await resumable.areceive("parcel")

        async def flow():
            event, timer = map(asyncio.create_task, (parcel(), resumable.asleep(DAY)))
            done, _ = await asyncio.wait([event, timer], return_when=asyncio.FIRST_COMPLETED)
            timer.cancel()
            await send_async(event in done)
            await resumable.areceive("closing")

        emit("parcel")
        start(flow)
        assert fired == [True]

    def test_a_timer_that_beat_a_call_beats_its_replay(self, start, send_async, fired):
        async def flow():
            decided = asyncio.Event()
            reply = resumable.fork_point(name="reply")(decided.wait)
            model, timer = map(asyncio.create_task, (reply(), resumable.asleep(0.01)))
            done, _ = await asyncio.wait([model, timer], return_when=asyncio.FIRST_COMPLETED)
            decided.set()
            await send_async("model" if model in done else "fallback")
            await model
            await resumable.areceive("closing")

        start(flow)
        emit("closing")
        assert (recovered(), fired) == ([("w", "done", None)], ["fallback"])
