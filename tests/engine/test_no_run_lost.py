"""An unfinished run is executing, waits for something, will be recovered, or is listed as stuck."""

import asyncio
import contextlib
import contextvars
import dataclasses
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import pytest

import resumable
from resumable import Invalid, Paused, history, pending, recover, runs
from resumable._entries import from_row

DAY = 86_400


@resumable.interrupt(answer=bool)
def approve(what):
    return f"Approve {what}?"


def ids(entries):
    return [entry.run for entry in entries]


def test_pages_come_newest_first_under_any_filter(name, advance_clock):
    flow = resumable.workflow(id="w{n}", name=name)(lambda n: n % 2 and approve(n))
    for n in range(7):
        advance_clock(1)
        with (
            contextlib.suppress(Paused),
            resumable.run("block") if n == 6 else contextlib.nullcontext(),
        ):
            flow(n) if n < 6 else None
    assert ids(runs()) == ["block", "w5", "w4", "w3", "w2", "w1", "w0"]
    page = runs(name=name, limit=4)
    assert ids(page) == ["w5", "w4", "w3", "w2"]
    assert ids(runs(name=name, limit=4, after=page[-1].id)) == ["w1", "w0"]
    assert ids(runs(state="waiting", after=page[0].id)) == ["w3", "w1"]
    assert runs(state="done", name=name)[0].arguments == {"n": 4}
    assert runs(limit=0) == runs(stuck=True) == []


@pytest.mark.parametrize(
    "bad", [{"state": "stuck"}, {"limit": -1}, {"after": "x"}, {"stuck": "yes"}]
)
def test_bad_filters_are_refused(bad):
    with pytest.raises(Invalid):
        runs(**bad)


def test_an_entry_says_what_a_form_needs(store):
    @dataclasses.dataclass
    class Review:
        verdict: Literal["yes", "no"]
        notes: list[str] | None = None

    ask = resumable.interrupt(answer=Review, timeout=60)(lambda order: "Review it")
    with pytest.raises(Paused), resumable.run("r"):
        ask(7)
    [question] = pending(run="r", kind="question")
    assert pending(run="other") == pending(kind="effect") == []
    assert (question.arguments, round(question.deadline - question.created)) == ({"order": 7}, 60)
    assert question.schema["required"] == ["verdict"]
    assert question.schema["properties"] == {
        "verdict": {"enum": ["yes", "no"]},
        "notes": {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
    }
    assert question == dataclasses.replace(question, arguments=None, deadline=None, schema=None)


def test_resolve_records_who_decided():
    with pytest.raises(ZeroDivisionError), resumable.run("r"):
        resumable.effect(lambda: 1 / 0)()
    [doubt] = pending()
    assert "ZeroDivisionError" in doubt.error
    resumable.resolve(doubt.id, resumable.DONE, by="ann")
    assert (history("r")[0].by, history("r")[0].error) == ("ann", None)


def test_drift_after_a_deploy_is_stuck_with_its_reason_until_it_is_mended(
    name, send, advance_clock
):
    steps = []
    flow = resumable.workflow(id="w", name=name)(lambda: [*map(send, steps), approve("it")])
    with pytest.raises(Paused):
        flow()
    resumable.answer(pending()[0].id, True)
    assert runs(stuck=True) == []
    advance_clock(61)
    assert "nobody has continued it" in runs(stuck=True)[0].error
    steps.append("a new step")
    recover()
    [stuck] = runs(stuck=True)
    assert (stuck.state, stuck.error[:8], runs(stuck=False)) == ("failed", "Mismatch", [])
    steps.clear(), advance_clock(3)
    assert [run.state for run in recover()] == ["done"]


def test_an_unstorable_result_and_a_branch_that_nobody_starts_are_stuck(name, advance_clock):
    with pytest.raises(Invalid):
        resumable.workflow(id="w", name=name)(lambda: object())()
    [stuck] = runs(stuck=True)
    assert "cannot be stored" in stuck.error
    assert stuck == dataclasses.replace(stuck, error=None)
    with resumable.run("r"):
        resumable.fork_point(lambda: "heads")()
    advance_clock(1)
    branch = resumable.fork(history("r")[0].id, "tails")
    advance_clock(61)
    [first] = runs(stuck=True, limit=1)
    assert (first.run, ids(runs(stuck=True, after=first.id))) == (branch, ["w"])


@pytest.mark.parametrize("stop", [SystemExit, KeyboardInterrupt])
def test_a_run_that_its_process_stopped_is_continued(stop, name, send, fired):
    stops = [stop]

    @resumable.workflow(id="w", name=name)
    def flow():
        send("charge")
        if stops:
            raise stops.pop()
        send("ship")

    with pytest.raises(stop):
        flow()
    assert runs(stuck=True) == []
    assert (ids(recover()), fired) == (["w"], ["charge", "ship"])


@pytest.mark.parametrize(
    ("option", "how", "is_continued"),
    [("stuck", "cancel", False), ("recover", "cancel", True), ("stuck", "exit", True)],
)
def test_a_cancelled_task_is_stuck_unless_it_says_otherwise(option, how, is_continued, name):
    first = [True]

    @resumable.workflow(id="w", name=name, on_task_cancel=option)
    async def flow():
        if first and first.pop():
            stop = sys.exit if how == "exit" else asyncio.current_task().cancel
            asyncio.get_running_loop().call_soon(stop)
            await asyncio.sleep(60)

    with pytest.raises((asyncio.CancelledError, SystemExit)):
        asyncio.run(flow())
    assert ids(runs(stuck=True)) == ["w"] * (not is_continued)
    assert ids(recover()) == ["w"] * is_continued


def test_a_parent_is_woken_for_a_child_that_paused_in_a_thread(name):
    child = resumable.workflow(id="child", name=f"{name} child")(lambda: approve("it"))

    @resumable.workflow(id="parent", name=name)
    def parent():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(child).result()

    with pytest.raises(Paused):
        parent()
    resumable.answer(pending()[0].id, True)
    recover()
    assert [run.state for run in runs()] == ["done", "done"]


def test_an_idle_sweep_reads_no_waiting_run(name, store, monkeypatch):
    flow = resumable.workflow(id="{n}", name=name)(
        lambda n: approve(n) if n % 2 else resumable.sleep(DAY)
    )
    resumable.notifier(lambda entry: None)
    for n in range(10):
        with pytest.raises(Paused):
            flow(n)
    recover()
    rows = []
    for method in ("scan", "range"):
        real = getattr(store, method)
        monkeypatch.setattr(
            store, method, lambda *a, real=real, **k: rows.extend(real(*a, **k)) or []
        )
    read = store.read
    monkeypatch.setattr(store, "read", lambda id: rows.append(read(id)) or rows[-1])
    assert recover() == []
    assert [from_row(row).name for row in rows] == ["notifiers"]


@pytest.mark.parametrize("seed", range(8))
def test_whatever_happens_a_run_stays_in_sight(seed, name, advance_clock):
    """A run that is not stuck must finish once all that it names has come, with no other help."""
    dice, trouble = random.Random(seed), []

    def hazard():
        if trouble and dice.random() < 0.25:
            raise dice.choice([ValueError, SystemExit, TimeoutError])

    act = resumable.effect(name="act")(lambda n: hazard())
    calls = [act, approve, lambda n: resumable.sleep(DAY), lambda n: resumable.receive(f"e{n}")]

    def body(plan):
        for n, call in enumerate(plan):
            hazard(), calls[call](n)

    flow = resumable.workflow(id="{id}", name=name)(lambda id, plan: body(plan))

    def settle(entry):
        if entry.kind == "question":
            resumable.answer(entry.id, True)
        else:
            resumable.resolve(entry.id, resumable.DONE)

    trouble.append(True)
    for id in range(12):
        plan = [dice.randrange(4) for _ in range(3)]
        with contextlib.suppress(Exception, SystemExit):
            if id % 4:
                flow(id, plan)
            else:
                with resumable.run(id):
                    body(plan)
        with contextlib.suppress(SystemExit):
            dice.choice(
                [recover, partial(resumable.cancel, id), lambda: [*map(settle, pending())]]
            )()
    trouble.clear()
    for n in range(4):
        [*map(settle, pending())], resumable.emit(f"e{n}"), advance_clock(DAY + 1), recover()
        [*map(settle, pending())], advance_clock(DAY + 1), recover()
    advance_clock(61)
    unfinished = [run for run in runs() if run.state not in ("done", "cancelled")]
    assert unfinished == runs(stuck=True)
    assert all(run.error for run in unfinished)
    assert not [run for run in unfinished if run.name and run.state != "failed"]


class TestNotifier:
    def test_it_is_told_once_of_each_question_doubt_and_stuck_run(self, advance_clock):
        told = []
        resumable.notifier(lambda entry: told.append((entry.kind, entry.run)))
        with pytest.raises(Paused), resumable.run("asks"):
            approve("it")
        with pytest.raises(ZeroDivisionError), resumable.run("fails"):
            resumable.effect(lambda: 1 / 0)()
        recover(), advance_clock(DAY), recover()
        assert told == [("question", "asks"), ("effect", "fails"), ("run", "fails")]

    def test_it_reminds_until_the_answer_and_retries_under_one_key(self, advance_clock):
        keys, outages = [], [ConnectionError]

        @resumable.notifier(remind=DAY)
        async def mail(entry):
            keys.append(resumable.idempotency_key())
            if outages:
                raise outages.pop()

        with pytest.raises(Paused), resumable.run("r"):
            approve("it")
        for seconds in (0, 0, 3, 3600, DAY):
            advance_clock(seconds), recover()
        assert (len(keys), keys[0] == keys[1] != keys[2]) == (3, True)
        resumable.answer(pending()[0].id, True), resumable.cancel("r")
        advance_clock(2 * DAY), recover()
        assert len(keys) == 3

    def test_it_reminds_of_a_doubt_and_a_stuck_run_until_each_is_settled(self, advance_clock):
        told = []
        resumable.notifier(remind=DAY)(lambda entry: told.append(entry.kind))

        def next_day():
            told.clear(), advance_clock(DAY + 1), recover()
            return sorted(told)

        with pytest.raises(ZeroDivisionError), resumable.run("r"):
            resumable.effect(lambda: 1 / 0)()
        assert next_day() == next_day() == ["effect", "run"]
        resumable.resolve(pending()[0].id, resumable.DONE)
        assert next_day() == ["run"]
        resumable.cancel("r")
        assert next_day() == []

    def test_each_of_a_factory_is_told_also_if_it_is_added_later(self):
        told = []
        with pytest.raises(Paused), resumable.run("r"):
            approve("it")
        for channel in ("chat", "pager"):
            resumable.notifier(lambda entry, channel=channel: told.append(channel))
            recover(), recover()
        assert told == ["chat", "pager"]

    def test_a_run_that_got_further_and_is_stuck_again_is_news(self, send):
        told = []
        resumable.notifier(told.append)
        for steps in (0, 0, 1):
            with pytest.raises(ConnectionError), resumable.run("r"):
                [send("a") for _ in range(steps)]
                raise ConnectionError
            recover()
        assert len(told) == 2


class TestArecover:
    def test_a_slow_workflow_holds_up_no_other(self, name):
        release, loops = threading.Event(), []

        @resumable.workflow(id="slow", name=f"{name} slow")
        def slow():
            resumable.receive("go")
            return release.wait(60)

        @resumable.workflow(id="quick", name=name)
        async def quick():
            await resumable.areceive("go")
            loops.append(asyncio.get_running_loop())
            release.set()

        async def main():
            for start in (lambda: asyncio.to_thread(slow), quick):
                with pytest.raises(Paused):
                    await start()
            resumable.emit("go")
            continued = await resumable.arecover()
            assert loops == [asyncio.get_running_loop()]
            return {run.run: run.result for run in continued}

        assert asyncio.run(main()) == {"slow": True, "quick": None}

    def test_it_runs_as_many_at_once_as_it_is_told(self, name):
        async def main():
            pair, most_running = asyncio.Barrier(2), []

            @resumable.workflow(id="{id}", name=name)
            async def flow(id):
                await resumable.areceive("go")
                await asyncio.wait_for(pair.wait(), 60)
                most_running.append(len(runs(state="running")))
                await asyncio.wait_for(pair.wait(), 60)

            for id in range(6):
                with pytest.raises(Paused):
                    await flow(id)
            resumable.emit("go")
            continued = await resumable.arecover(concurrency=2)
            return [run.state for run in continued], max(most_running)

        assert asyncio.run(main()) == (["done"] * 6, 2)

    def test_watching_goes_on_until_cancelled_and_leaves_its_work_to_the_next(self, name):
        async def main():
            started = asyncio.Event()

            @resumable.workflow(id="w", name=name)
            async def flow():
                await resumable.areceive("go")
                if not started.is_set():
                    started.set()
                    await asyncio.sleep(60)

            watcher = asyncio.create_task(resumable.arecover(watch=True))
            with pytest.raises(Paused):
                await flow()
            await asyncio.to_thread(contextvars.Context().run, resumable.emit, "go")
            await started.wait()
            watcher.cancel()
            with pytest.raises(asyncio.CancelledError):
                await watcher
            assert runs(stuck=True) == []
            return [run.state for run in await resumable.arecover()]

        assert asyncio.run(main()) == ["done"]
