"""A program that leaves every kind of entry in the journal. It prints what it fires and returns.

`python program.py write` made format-1.db. That file is never made again: every later release
must carry on from it.
"""

import contextlib
import dataclasses
import datetime
import decimal
import sys

import resumable
from resumable import effect, fork_point, interrupt, run, workflow


@dataclasses.dataclass(frozen=True)
class Order:
    id: int
    total: decimal.Decimal
    note: str = ""


def fire(name):
    print("fired", name, resumable.idempotency_key())


@fork_point
def pick_plan(order):
    print("chose")
    return "basic"


@interrupt(answer=bool)
def approve(order, plan):
    return f"Charge {order.total} on {plan}?"


@effect
def mail(to, text):
    fire("mail")
    return datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC)


@effect(key="{shop}:{order.id}")
def charge(shop, order):
    fire("charge")
    mail("ledger", "charged")
    return {"id": "ch_1", "order": order}


@effect(key="{to}", fail_on=ConnectionRefusedError)
def text(to):
    fire("text")
    raise ConnectionRefusedError("no signal")


@effect(key="{invoice}")
def wire(invoice):
    fire("wire")
    raise TimeoutError


@workflow(id="checkout-{order.id}")
def checkout(order):
    plan = pick_plan(order)
    return approve(order, plan) and (charge("acme", order), mail("ann", plan), mail("ann", plan))


def order(id):
    return Order(id, decimal.Decimal("19.90"))


def alert():
    with run("alert"):
        try:
            text("ann")
        except ConnectionRefusedError as error:
            return mail("ann", str(error))


def write():
    for id in (1, 2, 3):
        try:
            checkout(order(id))
        except resumable.Paused as paused:
            if id != 3:
                resumable.answer(paused.questions[0].id, True, by="ann")
    checkout(order(1))
    resumable.fork(resumable.history("checkout-1")[1].id, False)
    alert()
    with contextlib.suppress(TimeoutError):
        wire("2041")


def carry_on():
    print(checkout(order(1))[0], charge("acme", order(1))["id"], alert().isoformat())
    print(resumable.resume(resumable.fork(resumable.history("checkout-1")[1].id, False)))
    print([(entry.kind, entry.state, entry.id) for entry in resumable.pending()])
    with contextlib.suppress(resumable.InDoubt):
        wire("2041")
    with contextlib.suppress(resumable.Paused):
        resumable.resume("checkout-3")
    resumable.resume("checkout-2")  # answered but never used, so its effects are still to come


if __name__ == "__main__":
    {"write": write, "carry-on": carry_on}[sys.argv[1]]()
