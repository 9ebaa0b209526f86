"""Scripted agents that share state. The first four workloads follow arXiv:2606.17182.

Every rate here is a parameter of the script, and not a measurement of any model.
"""

import contextlib
import random
from collections.abc import Callable
from functools import partial

import resumable

from .turns import Turns

EARLY_EXECUTOR = 0.1  # reads before there is a plan
TRIAGE_ENDINGS = {"quiet": 0.5, "prioritised": 0.35, "rewritten": 0.15}
RETRACTED = 0.2
TOOL_REMOVED = 0.2
LATENCIES = range(1, 6)  # of an effect, in turns

Agent = Callable[[], object]


class Trial(Turns):
    """One run of a workload. A task is a transaction with one generation, which takes a turn."""

    def __init__(self, isolation: str, seed: int) -> None:
        super().__init__()
        self.isolation, self.dice = isolation, random.Random(seed)
        self.state = resumable.Shared("session")
        self.tasks = self.generations = 0
        self.committed: dict[str, str] = {}  # task -> its transaction id

    def generate(self) -> None:
        self.generations += 1
        self.skip()

    def task(self, name: str, body: Agent, after: int = 0) -> Agent:
        """An agent that passes `after` turns, and then does `body` as a transaction."""
        self.tasks += 1

        @resumable.transaction(isolation=self.isolation, name=name)
        def work() -> str:
            body()
            return resumable.transaction_id()

        def agent() -> None:
            self.skip(after)
            with contextlib.suppress(resumable.Conflict):  # which counts as work not completed
                self.committed[name] = work()

        return agent

    def agent(self, name: str, reads: str = "", writes: str = "", after: int = 0) -> Agent:
        """A task that reads some cells, generates, and writes what it saw into others."""

        def body() -> None:
            seen = [self.state.get(cell) for cell in reads.split()]
            self.generate()
            self.state.update(dict.fromkeys(writes.split(), f"{name} saw {seen}"))

        return self.task(name, body, after)


def edit_review(trial: Trial) -> list[Agent]:
    return [trial.agent("editor", "doc", "doc"), trial.agent("reviewer", "doc", "review")]


def plan_execute(trial: Trial) -> list[Agent]:
    start = 0 if trial.dice.random() < EARLY_EXECUTOR else 1
    return [trial.agent("planner", "", "plan"), trial.agent("executor", "plan", "result", start)]


def triage(trial: Trial) -> list[Agent]:
    (ending,) = trial.dice.choices([*TRIAGE_ENDINGS], [*TRIAGE_ENDINGS.values()])
    acts = ending == "prioritised"
    return [
        trial.agent("reporter", "", "ticket"),
        *([trial.agent("rewriter", "", "ticket", 1)] if ending == "rewritten" else []),
        trial.agent("triager", "ticket", "priority" if acts else "", 1),
        trial.agent("engineer", "ticket priority", "resolution" if acts else "", 1),
    ]


def retraction(trial: Trial) -> list[Agent]:
    def supervisor() -> None:
        trial.skip(2)
        if trial.dice.random() < RETRACTED:
            resumable.retract(trial.committed["planner"])

    planner = trial.agent("planner", "", "plan")
    return [planner, trial.agent("executor", "plan", "result", 1), supervisor]


def tool_removal(trial: Trial) -> list[Agent]:
    tools = resumable.Tools("desk")
    tools.update(best=lambda: "an answer", fallback=lambda: "another answer")

    def plan_and_call() -> None:
        planned = min(tools)
        trial.generate()
        trial.state["result"] = tools.call(planned)

    def operator() -> None:
        if trial.dice.random() < TOOL_REMOVED:
            del tools["best"]

    return [trial.task("caller", plan_and_call), operator]


def parallel_effects(trial: Trial) -> list[Agent]:
    @resumable.effect(compensate=lambda result, step: None)
    def send(step: str) -> None:
        trial.skip(trial.dice.choice(LATENCIES))

    def order() -> None:
        trial.generate()
        trial.together(*(partial(send, step) for step in ("reserve", "charge", "confirm")))

    return [trial.task("buyer", order)]


WORKLOADS = {
    workload.__name__.replace("_", "-"): workload
    for workload in (edit_review, plan_execute, triage, retraction, tool_removal, parallel_effects)
}
