"""examples/fleet/demo.py, and what docs/fleet.md tells its reader to do."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from fleet.example import FOLDER
from servers import fresh

import resumable

PAGE = (FOLDER.parents[1] / "docs" / "fleet.md").read_text()


@pytest.fixture
def demo(tmp_path):
    """Run a copy of the demo, and check that it leaves no file behind."""
    pytest.importorskip("fastapi")
    pytest.importorskip("uvicorn")
    copy = shutil.copytree(FOLDER, tmp_path / "fleet", ignore=shutil.ignore_patterns("__pycache__"))

    def run(*arguments):
        before = set(tmp_path.rglob("*"))
        done = subprocess.run(
            [sys.executable, copy / "demo.py", *arguments],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert set(tmp_path.rglob("*")) == before
        return done

    return run


def test_both_designs_survive_a_kill_on_postgresql(demo, postgres):
    journal = fresh(postgres.url)
    done = demo(journal)
    assert done.returncode == 0, done.stderr
    assert re.findall("counts: (.*)", done.stdout) == [
        "{'ink': 1, 'paper': 1}",
        "{'ink': 1, 'paper': 2}",
    ]
    assert re.findall(r"request \d to (\w)", done.stdout) == list("AB" * 6)
    assert done.stdout.count("killed") == 2
    assert "chat:" in cli("export", "--url", journal)
    resumable.configure(journal)
    assert not resumable.pending()


def test_the_demo_fails_if_the_key_holds_the_models_prose(demo, tmp_path):
    app = tmp_path / "fleet" / "stateless.py"
    key = 'key="{cart}:{item}"'
    app.write_text(app.read_text().replace(key, 'key="{cart}:{item}:{note}"'))
    done = demo()
    assert done.returncode == 1
    assert "counts: {'ink': 2, 'paper': 4}" in done.stdout and "should be" in done.stderr


def cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "resumable", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("server", ["postgres", "redis_server"])
def test_a_sqlite_journal_moves_by_the_documented_commands(server, request, tmp_path):
    charges = []

    @resumable.effect(key="{order}")
    def charge(order):
        charges.append(order)
        if order == "lost":
            raise TimeoutError
        return f"ch_{len(charges)}"

    @resumable.interrupt(answer=bool)
    def approve(receipt):
        return f"Ship {receipt}?"

    @resumable.workflow(id="checkout-{order}")
    def checkout(order):
        return approve(charge(order))

    resumable.configure(str(tmp_path / "journal.db"))
    with pytest.raises(resumable.Paused) as paused:
        checkout("old")
    with pytest.raises(TimeoutError):
        charge("lost")

    url = fresh(request.getfixturevalue(server).url)
    commands = re.findall(r"^\$ resumable (.*)", PAGE.split("## Moving")[1].split("\n## ")[0], re.M)
    for command in commands:
        cli(*shlex.split(command.replace("$FLEET_URL", url)), cwd=tmp_path)

    resumable.configure(url)
    assert resumable.answer(paused.value.questions[0].id, True)
    assert checkout("old") is True
    with pytest.raises(resumable.InDoubt):
        charge("lost")
    assert charge("new") == "ch_3"
    assert charges == ["old", "lost", "new"]


def test_the_page_quotes_the_example_as_it_is():
    quoted = re.findall(r"^```py\n# (\S+)\n(.*?)^```", PAGE, re.M | re.S)
    assert quoted
    for name, code in quoted:
        for part in code.split("\n\n\n"):
            assert part in (FOLDER / name).read_text()
