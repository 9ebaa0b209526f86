"""The payment that every contender records, and the ways in which resumable records it."""

import time
from array import array
from contextlib import ExitStack
from typing import Any

import resumable

from .harness import Clock

fired = 0


def receipt(order: int) -> dict[str, Any]:
    """About 1 KB as JSON."""
    global fired
    fired += 1
    return {
        "id": f"ch_{order:024}",
        "object": "charge",
        "amount": 4999,
        "currency": "usd",
        "created": 1_760_000_000,
        "status": "succeeded",
        "paid": True,
        "failure_code": None,
        "exchange_rate": 1.0842,
        "customer": "cus_9s6XKzkNRiz8i3",
        "description": "Annual subscription to the team plan, with five seats and priority "
        "support. It renews each year until cancelled, and unused months are refunded. The "
        "invoice and the terms of service were sent to the billing address on the account.",
        "receipt_url": f"https://pay.example.com/receipts/{order:0128}",
        "card": {"brand": "visa", "last4": "4242", "exp_month": 12, "exp_year": 2030},
        "billing": {
            "name": "Example Trading Company",
            "email": "accounts@example.com",
            "address": "100 Example Street, Suite 400, Springfield, OR 97477, United States",
        },
        "items": [
            {"sku": "plan-team-annual", "quantity": 1, "amount": 3999},
            {"sku": "support-priority", "quantity": 1, "amount": 1000},
        ],
    }


@resumable.effect(key="{order}")
def charge(order: int) -> dict[str, Any]:
    return receipt(order)


@resumable.effect
def charge_unkeyed(order: int) -> dict[str, Any]:
    return receipt(order)


@resumable.effect(key="{order}")
async def charge_async(order: int) -> dict[str, Any]:
    return receipt(order)


def expect_fired(count: int) -> None:
    """A new call that replayed, or a replay that ran, would time the wrong thing."""
    global fired
    if fired != count:
        raise AssertionError(f"{fired} bodies ran, and {count} should have")
    fired = 0


def warm_up(clock: Clock, url: str) -> None:
    global fired
    resumable.configure(url)
    for order in range(clock.size.warm_up):
        charge(-1 - order)
    fired = 0


def keyed(url: str, clock: Clock, *, replay: bool = False) -> None:
    warm_up(clock, url)
    clock.measure(charge)
    expect_fired(0 if replay else len(clock.seconds))


def in_a_run(url: str, clock: Clock, *, replay: bool = False, calls: int | None = None) -> None:
    """Each call also bears its share of entering and leaving the run."""
    warm_up(clock, url)
    next(clock.turns(1))  # entering is timed, so it waits for a turn too
    with ExitStack() as stack:
        start = time.perf_counter()
        stack.enter_context(resumable.run("orders"))
        entering = time.perf_counter() - start
        clock.measure(charge_unkeyed, calls)
        start = time.perf_counter()
    share = (entering + time.perf_counter() - start) / len(clock.seconds)
    clock.seconds = array("d", (seconds + share for seconds in clock.seconds))
    expect_fired(0 if replay else len(clock.seconds))
