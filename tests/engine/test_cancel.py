import contextlib
import contextvars

import pytest

import resumable
from resumable import Cancelled, Paused, cancel, history, pending, recover, runs
from resumable import _integration as kit
from resumable._engine import cancellation


@resumable.interrupt(answer=bool)
def approve():
    return "Go on?"


def cancel_from_outside(run_id):
    assert contextvars.Context().run(cancel, run_id)


def test_a_paused_run_ends_for_good(name, send, fired, advance_clock):
    @resumable.workflow(id="{id}", name=name)
    def flow(id):
        return send(approve())

    for id in ("w", "other"):
        with pytest.raises(Paused):
            flow(id)
    [question] = pending(run="w")
    assert cancel("w", by="ann", reason="a duplicate order")
    assert not cancel("w")
    assert [entry.run for entry in pending()] == ["other"]
    with pytest.raises(resumable.Expired, match="withdrawn"):
        resumable.answer(question.id, True)
    for again in (lambda: flow("w"), lambda: resumable.resume("w")):
        with pytest.raises(Cancelled, match="by ann: a duplicate order"):
            again()
    assert [(run.run, run.by) for run in runs(state="cancelled")] == [("w", "ann")]
    resumable.answer(pending()[0].id, True)
    assert [run.run for run in recover()] == ["other"]
    assert fired == [True]


def test_a_wait_for_an_event_and_an_unused_answer_are_withdrawn(name, send, fired):
    @resumable.workflow(id="{id}", name=name)
    def flow(id):
        send(approve() if id == "asks" else resumable.receive("parcel"))

    for id in ("asks", "receives", "other"):
        with pytest.raises(Paused):
            flow(id)
    resumable.answer(pending()[0].id, True)
    assert cancel("asks") and cancel("receives")
    resumable.emit("parcel", "here")
    assert ([run.run for run in recover()], fired) == (["other"], ["here"])
    assert [wait.state for wait in history("asks") + history("receives")] == ["failed", "failed"]


def test_an_unknown_or_ended_run_is_left_alone(store, send):
    with resumable.run("done"):
        send("a")
    before = store.scan(limit=99)
    assert not cancel("done")
    assert not cancel("unknown")
    assert store.scan(limit=99) == before


def test_an_effect_in_flight_is_recorded_and_nothing_follows_it(effect, send, fired):
    slow = effect()(lambda: cancel_from_outside("r") or "finished")
    with pytest.raises(Cancelled), resumable.run("r"):
        slow()
        for _ in range(2):
            with contextlib.suppress(Exception):
                send("never")
    assert fired == []
    assert [(entry.state, entry.result) for entry in history("r")] == [("done", "finished")]


@pytest.mark.parametrize("around", ["effect", "choice", "step", "child", "block", "session"])
def test_nothing_starts_at_any_depth(around, send, fired):
    def inner():
        cancel_from_outside("r")
        send("never")

    def in_block():
        with resumable.run("inner"):
            inner()

    async def in_session():
        async with await kit.open_session("app", "") as session:
            await session.step("node", "", lambda: kit.call(inner))

    call = {
        "effect": resumable.effect(inner),
        "choice": resumable.fork_point(inner),
        "step": resumable.workflow(inner),
        "child": resumable.workflow(id="child")(inner),
        "block": in_block,
        "session": lambda: kit.blocking(in_session()),
    }[around]
    with pytest.raises(Cancelled), resumable.run("r"):
        call()
    assert fired == []


@pytest.mark.parametrize("dies", [False, True])
def test_a_paused_child_goes_with_its_parent_and_a_shared_one_stays(dies, name, monkeypatch):
    @resumable.workflow(id="{id}", name=name)
    def child(id):
        resumable.sleep(3600) if id == "timed" else approve()

    for parent, id in (("first", "shared"), ("a", "own"), ("b", "shared"), ("c", "timed")):
        with pytest.raises(Paused), resumable.run(parent):
            child(id)
    with monkeypatch.context() as patch:
        if dies:
            patch.setattr(cancellation, "finish", lambda run: iter(()))
        assert all(map(cancel, "abc"))
    assert recover() == []
    assert {run.run for run in runs(state="cancelled")} == {"a", "b", "c", "own", "timed"}
    assert [question.run for question in pending()] == ["shared"]
    assert history("timed")[0].state == "failed"


def test_nothing_is_compensated_until_a_rollback(name, fired):
    book = resumable.effect(name=name, compensate=lambda result: fired.append("undone"))(
        lambda: fired.append("booked")
    )
    with pytest.raises(Paused), resumable.run("r"):
        book(), approve()
    cancel("r")
    assert fired == ["booked"]
    resumable.rollback("r")
    assert fired == ["booked", "undone"]


def test_effects_that_a_commit_deferred_still_go_out(name, send, fired):
    first = resumable.effect(name=name)(lambda: cancel_from_outside("r"))

    @resumable.transaction
    def commit():
        resumable.defer(first)
        resumable.defer(send, "deferred")

    with pytest.raises(Cancelled), resumable.run("r"):
        commit()
        send("never")
    assert fired == ["deferred"]


def test_on_a_thread_it_ends_the_open_turn_only(send, fired):
    async def turn(number, body, is_new_turn):
        session = await kit.open_session("app", "", run="chat", terms=kit.Terms(is_new_turn))
        async with session:
            await session.step("node", str(number), lambda: kit.call(body))

    with pytest.raises(Cancelled):
        kit.blocking(turn(1, lambda: (send("a"), cancel_from_outside("chat"), send("b")), True))
    with pytest.raises(Cancelled):
        kit.blocking(turn(1, lambda: send("b"), False))
    kit.blocking(turn(2, lambda: send("c"), True))
    assert fired == ["a", "c"]
    assert [run.state for run in runs()] == ["done"]


def test_a_task_that_outlives_the_cancelled_run_starts_nothing(send, fired):
    pay = resumable.effect(key="k")(lambda: fired.append("paid"))
    with pytest.raises(Cancelled), resumable.run("r"):
        left_behind = contextvars.copy_context()
        cancel_from_outside("r")
    with pytest.raises(Cancelled):
        left_behind.run(pay)
    assert fired == []
    pay()
    assert fired == ["paid"]


def test_a_run_that_began_in_a_nested_block_goes_too():
    with pytest.raises(Paused), resumable.run("older"):
        approve()
    for outer, inner in (("a", "inner"), ("b", "older")):
        with pytest.raises(Paused), resumable.run(outer), resumable.run(inner):
            approve()
        assert (cancel(outer), history(outer)) == (True, [])
    assert [question.run for question in pending()] == ["older"]
