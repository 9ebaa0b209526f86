import json
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import resumable
from resumable._cli import main


class Cli:
    def __call__(self, *args, status=0, input=None):
        result = CliRunner().invoke(main, list(map(str, args)), input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).stdout)

    def refused(self, *args, status=1, input=None):
        """The one line that a mistake gets."""
        (line,) = self(*args, status=status, input=input).stderr.splitlines()
        assert line.startswith("Error: ")
        return line


@pytest.fixture
def cli():
    return Cli()


@pytest.fixture
def sql(tmp_path):
    """Runs statements on the SQLite journal that tests get by default, to damage it."""

    def execute(*statements):
        with closing(sqlite3.connect(tmp_path / "unasked.db")) as db, db:
            return [db.execute(statement).fetchall() for statement in statements][-1]

    return execute


@pytest.fixture
def shop():
    """A small app. `fired` counts its effects outside the journal."""
    fired = Counter()

    @resumable.fork_point(name="pick")
    def pick(order):
        return "basic"

    @resumable.interrupt(name="approve", answer=bool, timeout=3600)
    def approve(order, plan):
        return f"Charge {order} on {plan}?"

    @resumable.effect(name="charge", key="{order}", fail_on=PermissionError)
    def charge(order):
        fired["charge", order] += 1
        if order.startswith("lost"):
            raise TimeoutError("no reply")
        if order.startswith("declined"):
            raise PermissionError("card declined")
        return {"receipt": f"r-{order}"}

    @resumable.effect(name="mail")
    def mail(text):
        fired["mail", text] += 1

    @resumable.workflow(name="checkout", id="checkout-{order}")
    def checkout(order):
        if approve(order, pick(order)):
            receipt = charge(order)
            mail(f"Thanks for {order}")
            return receipt
        return None

    def ask(order):
        with pytest.raises(resumable.Paused) as paused:
            checkout(order)
        return paused.value.questions[0].id

    def buy(order):
        resumable.answer(ask(order), True, by="Ada")
        with suppress(TimeoutError):
            return checkout(order)

    return SimpleNamespace(**locals())
