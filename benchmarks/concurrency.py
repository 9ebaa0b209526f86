"""Many callers on one SQLite journal, each making keyed effects as fast as it can."""

import asyncio
import contextlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.pool import ThreadPool
from multiprocessing.synchronize import Barrier

import resumable

from .harness import PROCESSES, Clock
from .report import Report
from .workload import charge, charge_async, warm_up

TITLE = "Concurrent callers"


def run(report: Report) -> None:
    size = report.size
    crowds = {
        f"{size.tasks} tasks": partial(tasks, size.tasks),
        f"{size.workers} threads": partial(threads, size.workers),
        f"{size.workers} processes": partial(processes, size.workers),
    }
    report.race({"one caller": alone, "one task": partial(tasks, 1), **crowds})
    for name in ("one caller", "one task", *crowds):
        report.check(f"{name}: throughput", report.timings[name]["throughput"], "{:,.0f}/s")
    for name in crowds:
        figures = report.timings[name]
        report.ratio(name, "one caller", "≥ 1", of="throughput")
        report.check(f"{name}: errors", figures["errors"], "{:.0f}", "= 0")
        report.check(f"{name}: least served, of an even share", figures["share"], "{:.0%}", "≥ 0.5")


@dataclass
class Tally:
    """What one caller got done in one turn."""

    seconds: list[float] = field(default_factory=list)
    errors: int = 0

    @contextlib.contextmanager
    def call(self) -> Iterator[int]:
        start = time.perf_counter()
        try:
            yield random.getrandbits(62)
        except resumable.ResumableError as error:
            if not self.errors:
                print(repr(error), file=sys.stderr)
            self.errors += 1
        else:
            self.seconds.append(time.perf_counter() - start)


def call_until(deadline: float) -> Tally:
    tally = Tally()
    while time.monotonic() < deadline:
        with tally.call() as order:
            charge(order)
    return tally


async def await_until(deadline: float) -> Tally:
    tally = Tally()
    while time.monotonic() < deadline:
        with tally.call() as order:
            await charge_async(order)
    return tally


def measure(clock: Clock, crowd: Callable[[float], list[Tally]]) -> None:
    rates, shares, errors = [], [], 0
    for _ in clock.turns(max(2, clock.size.rounds // 4)):
        start = time.monotonic()
        tallies = crowd(start + clock.size.window)
        counts = [len(tally.seconds) for tally in tallies]
        rates.append(sum(counts) / (time.monotonic() - start))
        shares.append(min(counts) * len(counts) / max(1, sum(counts)))
        for tally in tallies:
            clock.seconds.extend(tally.seconds)
            errors += tally.errors
    clock.figures.update(
        throughput=statistics.median(rates), share=statistics.median(shares), errors=errors
    )


def alone(clock: Clock) -> None:
    warm_up(clock, "alone.db")
    measure(clock, lambda deadline: [call_until(deadline)])


def tasks(count: int, clock: Clock) -> None:
    async def crowd(deadline: float) -> list[Tally]:
        return await asyncio.gather(*(await_until(deadline) for _ in range(count)))

    warm_up(clock, f"tasks-{count}.db")
    with asyncio.Runner() as runner:
        measure(clock, lambda deadline: runner.run(crowd(deadline)))


def threads(count: int, clock: Clock) -> None:
    warm_up(clock, "threads.db")
    with ThreadPool(count) as pool:
        measure(clock, lambda deadline: pool.map(call_until, [deadline] * count, chunksize=1))


def processes(count: int, clock: Clock) -> None:
    warm_up(clock, "processes.db")
    ready = PROCESSES.Barrier(count + 1)
    with PROCESSES.Pool(count, _join, (ready,)) as pool:
        ready.wait(120)
        measure(clock, lambda deadline: pool.map(call_until, [deadline] * count, chunksize=1))


def _join(ready: Barrier) -> None:
    resumable.configure("processes.db")
    charge(random.getrandbits(62))
    ready.wait()
