"""What each isolation mode lets through, and what it costs, as `resumable.check()` sees it."""

from collections import Counter
from typing import NamedTuple

import resumable

from .agents import WORKLOADS, Trial
from .report import Report

TITLE = "Agents that share state (scripted: rates are parameters, not measurements of models)"
DEFAULT = "serializable"
MODES = ["none", "snapshot", DEFAULT, "locking"]
KINDS = {
    "stale-generation": "A1",
    "phantom-tool": "A2",
    "causal-cascade": "A3",
    "unsupported-read": "A3",
    "effect-reordering": "A6",
}


class Tally(NamedTuple):
    anomalies: Counter[str]  # the trials that had each
    tasks: int
    completed: int
    repeated: int  # generations beyond one for each task


def measure(workload: str, isolation: str, trials: int) -> Tally:
    """Each trial has its own journal, and the same seed in every mode."""
    anomalies: Counter[str] = Counter()
    tasks = completed = generations = 0
    for seed in range(trials):
        resumable.configure("memory://")
        trial = Trial(isolation, seed)
        trial.play(*WORKLOADS[workload](trial))
        anomalies.update({KINDS[found["kind"]] for found in resumable.check().anomalies})
        tasks += trial.tasks
        completed += len(trial.committed)
        generations += trial.generations
    resumable.configure(None)
    return Tally(anomalies, tasks, completed, generations - tasks)


def run(report: Report) -> None:
    trials = report.size.trials
    tallies = {(name, mode): measure(name, mode, trials) for name in WORKLOADS for mode in MODES}
    for (name, mode), tally in tallies.items():
        found = ", ".join(f"{count} ({kind})" for kind, count in sorted(tally.anomalies.items()))
        report.counts.append(
            {
                "Workload": name,
                "Mode": mode,
                f"Trials of {trials} with an anomaly": found or "0",
                "Tasks completed": f"{tally.completed} of {tally.tasks}",
                "Repeated generations": tally.repeated,
            }
        )
    for kind in dict.fromkeys(KINDS.values()):
        unguarded = sum(tallies[name, "none"].anomalies[kind] for name in WORKLOADS)
        report.check(f"none: trials with {kind}", unguarded, "{:.0f}", "≥ 1")
    leaks = tallies["triage", "snapshot"].anomalies["A1"]
    report.check("snapshot: triage trials with A1", leaks, "{:.0f}", "≥ 1")
    for mode in (DEFAULT, "locking"):
        guarded = [tallies[name, mode] for name in WORKLOADS]
        anomalies = sum(tally.anomalies.total() for tally in guarded)
        dropped = sum(tally.tasks - tally.completed for tally in guarded)
        report.check(f"{mode}: anomalies", anomalies, "{:.0f}", "= 0")
        report.check(f"{mode}: tasks not completed", dropped, "{:.0f}", "= 0")
