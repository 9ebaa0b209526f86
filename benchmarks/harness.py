"""Contenders take turns, each in a process of its own, so that all meet the same load."""

import multiprocessing
import os
import re
import statistics
import time
from array import array
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path

from .sizes import Size

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([f"{__package__}.workload"])  # or starting them takes longest


class Clock:
    """A contender's side of a race: it waits for turns, and keeps what was measured."""

    def __init__(self, size: Size, pipe: Connection) -> None:
        self.size = size
        self.seconds = array("d")
        self.figures: dict[str, float] = {}
        self._pipe = pipe

    def turns(self, rounds: int | None = None) -> Iterator[int]:
        for turn in range(rounds or self.size.rounds):
            self._pipe.send(None)
            self._pipe.recv()
            yield turn

    def batches(self, calls: int | None = None) -> Iterator[range]:
        """The numbers below `calls`, a share of them in each turn."""
        batch = calls // self.size.rounds if calls else self.size.batch
        return (range(turn * batch, (turn + 1) * batch) for turn in self.turns())

    def measure(self, call: Callable[[int], object], calls: int | None = None) -> None:
        for batch in self.batches(calls):
            for number in batch:
                start = time.perf_counter()
                call(number)
                self.seconds.append(time.perf_counter() - start)


Contender = Callable[[Clock], None]


def race(size: Size, contenders: Mapping[str, Contender]) -> dict[str, dict[str, float]]:
    """Each contender's figures, with the cost of an fsync between its turns."""
    running, results, fsyncs = [], {}, []
    try:
        for name, contender in contenders.items():
            ours, theirs = PROCESSES.Pipe()
            process = PROCESSES.Process(target=_compete, args=(contender, size, theirs), name=name)
            process.start()
            theirs.close()
            running.append((process, ours))
        for process, pipe in running:  # all have set up before any is timed
            _receive(process.name, pipe)
        while running:
            fsyncs += _fsyncs()
            for process, pipe in running[:]:
                pipe.send(None)
                if (figures := _receive(process.name, pipe)) is not None:
                    results[process.name] = figures
                    process.join()
                    running.remove((process, pipe))
            running = running[1:] + running[:1]  # nobody always goes first
    finally:
        for process, _ in running:
            process.terminate()
    return {name: {**results[name], "fsync": statistics.median(fsyncs)} for name in contenders}


def peak_memory() -> float:
    """Of this process, in bytes. `getrusage` would count its parent's too."""
    return 1024.0 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _compete(contender: Contender, size: Size, pipe: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # standard output is for the report
    clock = Clock(size, pipe)
    contender(clock)
    memory, seconds = peak_memory(), sorted(clock.seconds)
    summary = {
        "median": statistics.median(seconds),
        "p99": seconds[len(seconds) * 99 // 100],
        "mean": statistics.fmean(seconds),
        "worst": seconds[-1],
        "samples": len(seconds),
        "memory": memory,
    }
    pipe.send(summary | clock.figures)


def _receive(name: str, pipe: Connection) -> dict[str, float] | None:
    try:
        figures: dict[str, float] | None = pipe.recv()
    except (EOFError, ConnectionError):
        raise SystemExit(f"The contender {name!r} failed. Its traceback is above.") from None
    return figures


def _fsyncs() -> list[float]:
    """Overwrite a page and sync it, as a commit does."""
    seconds = []
    with open("fsync", "wb", buffering=0) as file:
        for _ in range(11):
            start = time.perf_counter()
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())
            seconds.append(time.perf_counter() - start)
    return seconds[1:]  # the first also gave the file its length
