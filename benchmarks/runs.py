"""A run of unkeyed effects, and one ten times as long. Each replays in a new process."""

from functools import partial

from .report import Report
from .workload import in_a_run

TITLE = "A long run"


def run(report: Report) -> None:
    for name, replay in {"first call": False, "replayed call": True}.items():
        contenders = {
            f"{name} of {calls:,}": partial(in_a_run, f"{calls}.db", replay=replay, calls=calls)
            for calls in report.size.runs
        }
        report.race(contenders)
        short, long = contenders
        report.ratio(long, short, "≤ 1.3", of="mean")  # a median would hide rare, costly calls
        more = report.timings[long]["memory"] - report.timings[short]["memory"]
        report.check(f"{long}: more peak memory", more / 1e6, "{:,.1f} MB", "< 100")
