"""What one group measured, its targets, and the Markdown for both."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from .harness import Contender, race
from .sizes import Size

_RELATIONS = {"≤": operator.le, "≥": operator.ge, "<": operator.lt, "=": operator.eq}
TIMES = "{:.2f}\N{MULTIPLICATION SIGN}"


@dataclass
class Report:
    title: str
    size: Size
    timings: dict[str, dict[str, float]] = field(default_factory=dict)
    counts: list[dict[str, Any]] = field(default_factory=list)  # rows, by column
    checks: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def has(self, package: str) -> bool:
        """Whether to measure what needs this package. If not, the report says so."""
        found = self.size.peers and find_spec(package) is not None
        if not found and package not in self.skipped:
            self.skipped.append(package)
        return found

    def race(self, contenders: Mapping[str, Contender]) -> None:
        self.timings |= race(self.size, contenders)

    def check(self, measure: str, value: float, form: str, target: str = "") -> None:
        """Record a figure, shown as `form`, against a target such as "≤ 1.5"."""
        holds = None
        if target:
            relation, bound = target.split()
            holds = _RELATIONS[relation](value, float(bound))
            target = f"{relation} {form.format(float(bound))}"
        shown = form.format(value)
        self.checks.append(
            {"measure": measure, "value": value, "shown": shown, "target": target, "holds": holds}
        )

    def ratio(self, top: str, bottom: str, target: str = "", of: str = "median") -> None:
        """Compare two contenders, unless one was skipped."""
        if top in self.timings and bottom in self.timings:
            measure = f"{top} ÷ {bottom}" + ("" if of == "median" else f" ({of})")
            self.check(measure, self.timings[top][of] / self.timings[bottom][of], TIMES, target)

    def markdown(self) -> str:
        columns = ("median", "p99", "mean", "fsync")
        timings = [[name, *(duration(t[c]) for c in columns)] for name, t in self.timings.items()]
        counts = [[str(cell) for cell in row.values()] for row in self.counts]
        verdicts = {True: "yes", False: "**no**", None: ""}
        checks = [
            [c["measure"], c["shown"], c["target"], verdicts[c["holds"]]] for c in self.checks
        ]
        parts = [
            f"### {self.title}",
            _table(["Contender", "Median", "p99", "Mean", "fsync"], timings),
            _table([*self.counts[0]], counts) if counts else "",
            _table(["Measure", "Result", "Target", "Holds"], checks),
            f"Not measured: what needs {', '.join(self.skipped)}." if self.skipped else "",
        ]
        return "\n\n".join(filter(None, parts))


def duration(seconds: float) -> str:
    if seconds < 0.01:
        return f"{seconds * 1e6:,.0f} µs"
    return f"{seconds * 1e3:,.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    body = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *body]) if body else ""
