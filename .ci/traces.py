"""Compare `check` with the verdicts on the paper's histories, which are not ours to commit."""

import json
import sys
from pathlib import Path

import resumable

TRACES = Path(__file__).resolve().parents[2] / "shared" / "traces"
KINDS = {
    "A1": "stale-generation",
    "A2": "phantom-tool",
    "A3_unsupported_read": "unsupported-read",
    "A3_cascade": "causal-cascade",
    "A6": "effect-reordering",
}


def disagreements(name, expected):
    report, verdict = resumable.check(TRACES / name), expected["verdict"]
    found = {anomaly["kind"] for anomaly in report.anomalies}
    wanted = {kind for key, kind in KINDS.items() if verdict[key]}
    if found != wanted:
        yield f"found {sorted(found)}, expected {sorted(wanted)}"
    # The paper's classifier does not look at retractions, though its levels exclude cascades.
    level = min(verdict["flat_level"], 1) if verdict["A3_cascade"] else verdict["flat_level"]
    if report.level != level:
        yield f"level {report.level}, expected {level}"
    if "a1_witnesses" in expected:
        stale = {
            (a["operation"]["line"] - 1, a["overwritten_by"]["line"] - 1, a["cell"])
            for a in report.anomalies
            if a["kind"] == KINDS["A1"]
        }
        witnesses = set(map(tuple, expected["a1_witnesses"]))
        # We name one overwriter for each read.
        if not stale <= witnesses or {w[::2] for w in stale} != {w[::2] for w in witnesses}:
            yield f"stale reads {sorted(stale)}, expected {sorted(witnesses)}"


def main():
    if not TRACES.is_dir():
        print("The paper's histories are not here, so their verdicts were not compared.")
        return 0
    traces = json.loads((TRACES / "expected.json").read_text(encoding="utf-8"))["traces"]
    wrong = [f"{name}: {why}" for name in traces for why in disagreements(name, traces[name])]
    print("\n".join(wrong) or f"`check` agrees on all {len(traces)} of the paper's histories.")
    return 1 if wrong or not traces else 0


if __name__ == "__main__":
    sys.exit(main())
