"""A wall clock that jumps, either way."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults.harness import assert_sound, charger

import resumable

YEAR = 365 * 86400
either_way = pytest.mark.parametrize("seconds", [YEAR, -YEAR])


@pytest.fixture
def jump(monkeypatch):
    real, jumps = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(jumps))
    return jumps.append


def lose_reply():
    raise TimeoutError


@either_way
def test_a_run_replays_in_order_across_jumps(jump, seconds, ledger):
    @resumable.effect(name="mail")
    def mail(order):
        jump(seconds)
        return ledger.fire(order)

    def program(run):
        with resumable.run(run):
            return [mail("A") for _ in range(3)]

    assert program("first") == program("first") == ledger.receipts("A")
    assert [entry.result for entry in resumable.history("first")] == ledger.receipts("A")
    assert program("second") == ledger.receipts("A")[3:]
    assert_sound()


@either_way
def test_a_live_owner_is_not_replaced_and_a_wait_still_ends(jump, seconds, ledger, monkeypatch):
    started, finish, sleep = threading.Event(), threading.Event(), time.sleep
    slow = charger(ledger, after=lambda: (started.set(), finish.wait(20)), idempotent=True)
    with ThreadPoolExecutor(1) as pool:
        owner = pool.submit(slow, "A")
        started.wait()
        monkeypatch.setattr(time, "sleep", lambda time: (jump(seconds / 100), sleep(time)))
        try:
            with pytest.raises(resumable.Busy):
                charger(ledger, idempotent=True, wait=0.05)("A")
        finally:
            finish.set()
    assert [owner.result()] == ledger.receipts("A")


@either_way
def test_an_idempotency_key_of_unknown_age_is_not_trusted(jump, seconds, ledger):
    with pytest.raises(TimeoutError):
        charger(ledger, after=lose_reply, idempotent=True)("A")
    charge = charger(ledger, idempotent=True)
    jump(seconds)
    with pytest.raises(resumable.InDoubt):
        charge("A")
    assert len(ledger.receipts("A")) == 1
    jump(-seconds)
    assert charge("A") == ledger.receipts("A")[1]


@pytest.mark.parametrize(
    "seconds",
    [
        -YEAR,
        pytest.param(YEAR, marks=pytest.mark.xfail(strict=True, reason="settle trusts the clock")),
    ],
)
def test_a_late_request_is_waited_for(jump, seconds, ledger):
    replies = iter([resumable.NOT_DONE, "arrived late"])
    options = {"reconcile": lambda order: next(replies), "settle": 0.3}
    with pytest.raises(TimeoutError):
        charger(ledger, after=lose_reply, **options)("A")
    jump(seconds)
    assert charger(ledger, **options)("A") == "arrived late"
    assert len(ledger.receipts("A")) == 1


@pytest.mark.parametrize("answered", [True, False])
def test_an_answer_or_an_expiry_stands_whatever_the_clock_does_next(jump, answered, ledger):
    charge = charger(ledger)

    @resumable.interrupt(name="approve", answer=bool, timeout=60, default=False)
    def approve():
        return "Charge?"

    def program():
        with resumable.run("A"):
            return [charge("A")] if approve() else []

    with pytest.raises(resumable.Paused) as paused:
        program()
    question = paused.value.questions[0].id
    if answered:
        resumable.answer(question, True)
    for seconds in (YEAR, -2 * YEAR):
        jump(seconds)
        assert program() == ledger.receipts("A")
        assert len(ledger.receipts("A")) == answered
        with pytest.raises((resumable.AlreadyAnswered, resumable.Expired)):
            resumable.answer(question, not answered)
