"""The medians of the sqlite group, as bars."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .report import Report, duration

OURS, OTHERS = "#1f6feb", "#8c959f"


def draw(report: Report, path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8, 2.4), layout="constrained")
    replays = [name for name in report.timings if "replay" in name or "read" in name]
    new = [name for name in report.timings if name not in replays]
    for axes, title, names in zip(
        figure.subplots(1, 2), ("New effect", "Replay"), (new, replays), strict=True
    ):
        medians = [report.timings[name]["median"] for name in names]
        colours = [OURS if "keyed" in name or "in a run" in name else OTHERS for name in names]
        bars = axes.barh(names, medians, color=colours)
        axes.bar_label(bars, [duration(median) for median in medians], padding=3)
        axes.set(title=f"{title} on SQLite, median", xticks=[], xlim=(0, max(medians) * 1.3))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(
        path, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
