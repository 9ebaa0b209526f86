"""A DBOS step. With no Conductor key and no OTLP, DBOS talks only to its database."""

import contextlib
import sqlite3

from .harness import Clock
from .workload import expect_fired, receipt


def steps(url: str, clock: Clock, *, replay: bool = False, wal: bool = False) -> None:
    """Only the steps are timed, not the start and end of their workflow."""
    from dbos import DBOS, SetWorkflowID

    if wal:  # the mode stays with the file
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.execute("PRAGMA journal_mode = WAL")
    DBOS(
        config={
            "name": "benchmark",
            "application_version": "1",
            "system_database_url": url,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    step = DBOS.step()(receipt)
    size = clock.size

    @DBOS.workflow()
    def orders() -> None:
        for order in range(size.warm_up):
            step(order)
        clock.measure(step)

    DBOS.launch()
    calls = size.warm_up + size.rounds * size.batch
    if replay:  # a fork after the last step replays them all, as a recovery would
        DBOS.fork_workflow("orders", calls + 1).get_result()
    else:
        with SetWorkflowID("orders"):
            orders()
    DBOS.destroy()
    expect_fired(0 if replay else calls)
