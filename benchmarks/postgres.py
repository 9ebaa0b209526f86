"""A new effect on a throwaway PostgreSQL server, on loopback and with fsync on."""

import importlib
import json
import sys
from functools import partial
from pathlib import Path

from .dbos_steps import steps
from .harness import Clock, Contender
from .report import Report
from .workload import in_a_run, keyed, receipt

TITLE = "Effects on PostgreSQL"


def run(report: Report) -> None:
    if not (report.has("psycopg") and report.has("pytest")):
        return
    import pytest

    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    servers = importlib.import_module("servers")
    try:
        server = servers.Postgres()
    except pytest.skip.Exception:
        report.skipped.append("the program postgres")
        return
    with server:
        contenders: dict[str, Contender] = {
            "two raw statements": partial(two_statements, server.url),
            "keyed effect": partial(keyed, servers.fresh(server.url)),
            "effect in a run": partial(in_a_run, servers.fresh(server.url)),
        }
        if report.has("dbos"):
            contenders["step, DBOS"] = partial(steps, server.url)
        report.race(contenders)
    for ours in ("keyed effect", "effect in a run"):
        report.ratio(ours, "two raw statements", "≤ 1.3")
        report.ratio("step, DBOS", ours, "≥ 2")


def two_statements(url: str, clock: Clock) -> None:
    import psycopg

    def record(order: int) -> None:
        id = f"charge-{order}"
        db.execute("INSERT INTO effects (id) VALUES (%s)", (id,))
        db.execute("UPDATE effects SET result = %s WHERE id = %s", (json.dumps(receipt(order)), id))

    with psycopg.connect(url, autocommit=True) as db:
        db.execute("CREATE TABLE effects (id text PRIMARY KEY, result text)")
        for order in range(clock.size.warm_up):
            record(-1 - order)
        clock.measure(record)
