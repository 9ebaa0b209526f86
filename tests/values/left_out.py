"""Calls with values that 0.1.0 could not store. It prints what it fires.

left_out.jsonl is the export of the journal that 0.1.0 wrote for `python left_out.py crash`.
"""

import dataclasses
import os
import sys
from datetime import timedelta

import numpy as np

import resumable


class Cents(int):
    pass


class Rate(np.ndarray):
    pass


resumable.register(Rate, encode=Rate.tolist, decode=lambda items: np.array(items).view(Rate))


@dataclasses.dataclass
class Line:
    sku: str
    discount: float = 0.0
    tax: float = np.float64(0.2)


@resumable.effect(key="{order}")
def refund(order, amount=None, **options):
    print("refund", order)


@resumable.effect(key="{line}")
def ship(line):
    print("ship")


@resumable.effect
def bill(line, rate=np.float64(1)):  # noqa: B008
    print("bill")


# The stored attempt gets older each day, and its idempotency key must still count.
@resumable.effect(key="{order}", idempotent=timedelta(days=100_000), on_mismatch="replay")
def charge(order, **options):
    print("charge", sorted((name, str(value)) for name, value in options.items()), flush=True)
    if CRASH:
        os._exit(0)


CRASH = sys.argv[1:] == ["crash"]
with resumable.run("orders"):
    refund("scalar", np.float64(10))
    refund("array", np.arange(3))
    refund("subclass", Cents(5))
    refund("nested", {"lines": [np.int64(1), range(3)]})
    refund("keyword", fee=np.float32(1))
    refund("keywords", fee=[np.float32(1)], reason="late")
    refund("huge", np.zeros(10**7))
    refund("plain, then numpy", 10.0 if CRASH else np.float64(10))
    ship(Line("a", np.float64(0)))
    bill(Line("a", tax=0.2), 1.0)
    bill(np.ones(2).view(Rate))
    charge("doubted", amount=np.int64(7), note="first" if CRASH else "second")
