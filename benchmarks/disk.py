"""How much a SQLite journal grows with each effect, indexes and unused space included."""

import contextlib
import json
import sqlite3
from collections.abc import Callable
from functools import partial

import resumable

from .harness import Clock, race
from .report import Report
from .workload import charge, charge_unkeyed, receipt, warm_up

TITLE = "Disk"


def run(report: Report) -> None:
    contenders = {
        "keyed effect": partial(grow, "keyed.db", charge, False),
        "effect in a run": partial(grow, "run.db", charge_unkeyed, True),
        "keyed effect in a run": partial(grow, "keyed-run.db", charge, True),
    }
    values = sum(len(json.dumps(v, separators=(",", ":"))) for v in ({"order": 100}, receipt(100)))
    report.check("arguments and result, as compact JSON", values, "{:,.0f} bytes")
    for name, figures in race(report.size, contenders).items():
        extra = figures["bytes"] - values
        report.check(f"{name}: beyond those", extra, "{:,.0f} bytes", "< 600")


def grow(path: str, call: Callable[[int], object], in_a_run: bool, clock: Clock) -> None:
    warm_up(clock, path)
    db = sqlite3.connect(path)
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    [(before,)] = db.execute(size)
    with resumable.run("orders") if in_a_run else contextlib.nullcontext():
        clock.measure(call)
    [(after,)] = db.execute(size)
    clock.figures["bytes"] = (after - before) / len(clock.seconds)
