"""`verify`, `export` and `prune` at two sizes. The timings are those of a writer beside them."""

import random
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from multiprocessing.connection import Connection

import resumable

from .filling import fill
from .harness import PROCESSES, Clock
from .report import TIMES, Report
from .workload import charge

TITLE = "Upkeep beside a writer"
COMMANDS = {"verify": [], "export": ["{}.jsonl"], "prune": ["--older-than", "1h"]}
PAUSE = 0.005  # between the writer's effects, so that it adds little to the journal


def run(report: Report) -> None:
    few, many = report.size.upkeep
    for entries in (few, many):
        fill(f"{entries}.db", entries)
    report.race({"writer alone": partial(alone, f"{few}.db")})
    report.check("writer alone: slowest effect", _worst(report, "writer alone"), "{:,.0f} ms")
    for name in COMMANDS:
        contenders = {
            f"writer beside `{name}` of {n:,}": partial(command, name, f"{n}.db")
            for n in (few, many)
        }
        report.race(contenders)
        small, large = (report.timings[contender] for contender in contenders)
        label, against = f"`{name}` of {many:,}", f"÷ that of {few:,}"
        growth = (large["time"] / many) / (small["time"] / few)
        report.check(f"{label}: time", large["time"], "{:,.2f} s")
        report.check(f"{label}: time per entry {against}", growth, TIMES, "≤ 1.3")
        report.check(f"{label}: peak memory", large["memory"] / 1e6, "{:,.0f} MB")
        growth = large["memory"] / small["memory"]
        report.check(f"{label}: peak memory {against}", growth, TIMES, "≤ 1.3")
        worst = _worst(report, *contenders)
        report.check(f"`{name}`: the writer's slowest effect", worst, "{:,.0f} ms", "< 100")


def _worst(report: Report, *names: str) -> float:
    return 1000 * max(report.timings[name]["worst"] for name in names)


def alone(path: str, clock: Clock) -> None:
    _beside_a_writer(path, clock, lambda: time.sleep(5 * clock.size.window))


def command(name: str, path: str, clock: Clock) -> None:
    main = entry_points(group="console_scripts")["resumable"].load()

    def perform() -> None:
        try:
            main([name, "--url", path, *(word.format(path) for word in COMMANDS[name])])
        except SystemExit as exit:
            if exit.code:
                raise

    _beside_a_writer(path, clock, perform)


def _beside_a_writer(path: str, clock: Clock, work: Callable[[], None]) -> None:
    ours, theirs = PROCESSES.Pipe()
    writer = PROCESSES.Process(target=_write, args=(path, theirs), daemon=True)
    writer.start()
    theirs.close()
    ours.recv()
    for _ in clock.turns(1):
        ours.send("start")
        start = time.perf_counter()
        work()
        clock.figures["time"] = time.perf_counter() - start
        ours.send("stop")
        clock.seconds.extend(ours.recv())
    writer.join()


def _write(path: str, pipe: Connection) -> None:
    resumable.configure(path)
    charge(random.getrandbits(62))
    pipe.send("ready")
    pipe.recv()
    seconds: list[float] = []
    while not seconds or not pipe.poll(PAUSE):
        start = time.perf_counter()
        charge(random.getrandbits(62))
        seconds.append(time.perf_counter() - start)
    pipe.recv()
    pipe.send(seconds)
