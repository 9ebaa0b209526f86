"""Every kind of app: the same as stock, killed before each action, and run again."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import resumable

from .apps import APPS, observe, restart, world

# One import of AutoGen, and a forked child for each life, in a folder and journal of its own.
KILLER = """
import json, os, sys
import resumable
resumable.patch("autogen")
import apps

def life(name, die_at):
    if not (pid := os.fork()):
        apps.world.die_at = die_at
        with open("seen", "w") as file:
            json.dump(apps.observe(apps.APPS[name]()), file)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

for folder in sys.argv[2:]:
    os.chdir(folder)
    os.environ["RESUMABLE_URL"] = f"sqlite:///{folder}/journal.db"
    apps.world.clear()
    name, die_at = os.path.basename(folder).split("@")
    print(life(name, int(die_at)), life(name, None), flush=True)
"""


def on_stock(name):
    resumable.unpatch()
    world.clear()
    seen, actions = observe(APPS[name]()), world()
    world.clear()
    resumable.patch("autogen")
    return seen, actions


@pytest.mark.parametrize("name", APPS)
def test_same_as_stock_then_replayed_then_fires_again(name, monkeypatch):
    seen, actions = on_stock(name)
    assert observe(APPS[name]()) == seen and world() == actions
    restart()
    assert observe(APPS[name]()) == seen and world() == actions
    assert observe(APPS[name]()) == seen and world() == actions * 2  # a second call in the run
    monkeypatch.setenv("RESUMABLE_RUN_ID", "b")
    assert observe(APPS[name]()) == seen and world() == actions * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_changes_nothing(tmp_path):
    wanted = {}
    for name in APPS:
        seen, actions = on_stock(name)
        for die_at in {len(actions) // 2, len(actions) - 1}:
            (folder := tmp_path / f"{name}@{die_at}").mkdir()
            wanted[folder] = seen, actions
    ran = subprocess.run(
        [sys.executable, "-c", KILLER, "--", *wanted],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert ran.stdout.splitlines() == [f"{-signal.SIGKILL} 0"] * len(wanted), ran.stderr
    for folder, (seen, actions) in wanted.items():
        assert (folder / "world").read_text().splitlines() == actions, folder.name
        assert json.loads((folder / "seen").read_text()) == seen, folder.name


def test_on_each_backend(durable_journal):
    seen = observe(APPS["round robin"]())
    actions = world()
    restart()
    assert observe(APPS["round robin"]()) == seen and world() == actions
