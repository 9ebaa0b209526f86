"""The same calls on a small journal and a large one."""

import random
from functools import partial

import resumable

from .filling import IN_DOUBT, fill
from .harness import Clock
from .report import Report
from .workload import charge, expect_fired, warm_up

TITLE = "A large journal"


def run(report: Report) -> None:
    size = report.size
    for entries in size.journals:
        fill(f"{entries}.db", entries, real=size.rounds * size.batch)
    for name, contender in {"replay": replay, "`pending()`": pending, "new effect": new}.items():
        contenders = {f"{name} at {n:,}": partial(contender, f"{n}.db") for n in size.journals}
        report.race(contenders)
        small, large = contenders
        report.ratio(large, small, "≤ 1.3")


def new(path: str, clock: Clock) -> None:
    warm_up(clock, path)
    clock.measure(lambda order: charge(10**9 + order))
    expect_fired(len(clock.seconds))


def replay(path: str, clock: Clock) -> None:
    """Entries from all over the file, each read once."""
    resumable.configure(path)
    resumable.pending()  # opens it
    orders = list(range(clock.size.rounds * clock.size.batch))
    random.Random(0).shuffle(orders)
    clock.measure(lambda number: charge(orders[number]))
    expect_fired(0)


def pending(path: str, clock: Clock) -> None:
    resumable.configure(path)
    if len(resumable.pending()) != IN_DOUBT:
        raise AssertionError(f"{IN_DOUBT} entries should be pending")
    clock.measure(lambda _: resumable.pending())
