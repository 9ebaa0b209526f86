"""The time that an import takes in a new interpreter, from compiled bytecode."""

import os
import subprocess
import sys
from functools import partial

from .harness import Clock
from .report import Report

TITLE = "Importing"
FIRST_USE = "import resumable; resumable.effect(key='{order}')(lambda order: None)"


def run(report: Report) -> None:
    contenders = {
        "`import resumable`": partial(timed, "import resumable"),
        "import and decorate": partial(timed, FIRST_USE),  # shows what a lazy import puts off
    }
    if report.has("dbos"):
        contenders["`import dbos`"] = partial(timed, "import dbos")
    report.race(contenders)
    report.ratio("`import dbos`", "`import resumable`", "≥ 8")
    report.ratio("`import dbos`", "import and decorate")


def timed(code: str, clock: Clock) -> None:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": os.path.abspath("bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    script = f"from time import perf_counter as now; start = now(); {code}; print(now() - start)"
    once = partial(subprocess.check_output, [sys.executable, "-c", script], env=environment)
    once()  # compiles
    for _ in clock.turns(max(2, clock.size.rounds // 4)):
        clock.seconds.append(float(once()))
