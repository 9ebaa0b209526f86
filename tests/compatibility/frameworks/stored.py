"""What release 0.2.0 left behind for each integration: an export, and the framework's own files.

Each `NAME_app.py` has `SCENARIOS`, each a pair of functions that take an id. The first ran until it
finished, paused or was killed, and left the folder `NAME/SCENARIO`. The second carries on.

In `tests`, `python -m compatibility.frameworks.stored NAME` writes the folders that are missing.
Never make one again, or change its scenario: every later release must carry on from it.
"""

import asyncio
import contextlib
import importlib
import inspect
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import resumable
from resumable_conformance._running import NO_TELEMETRY

HERE = Path(__file__).resolve().parent
ENVIRONMENT = {**NO_TELEMETRY, "no_proxy": "127.0.0.1"}
WRITING = "WRITING_STORED_JOURNAL"


def fire(what):
    """Count an action outside the journal."""
    with open("fired.txt", "a") as lines:
        print(what, file=lines)
    return what


def take_fired():
    """The actions since the last call."""
    (file := Path("fired.txt")).touch()
    lines = file.read_text().splitlines()
    file.unlink()
    return lines


def long(label, size=300):
    """A text of which a few make a list long enough to be stored in parts."""
    return f"<{label}>".ljust(size, ".")


def crash():
    if WRITING in os.environ:
        os.kill(os.getpid(), signal.SIGKILL)


def prune():
    if WRITING in os.environ:
        _command("prune", "--older-than", "0s")


def load(name):
    """Patch an integration, and give its scenarios."""
    app = importlib.import_module(f"compatibility.frameworks.{name}_app")
    resumable.patch(name)
    return app.SCENARIOS


def play(function, id):
    return asyncio.run(function(id)) if inspect.iscoroutinefunction(function) else function(id)


def restore_files(folder):
    """Put the framework's and the app's own files in the current folder."""
    for dump in folder.glob("*.sql"):
        with contextlib.closing(sqlite3.connect(f"{dump.stem}.sqlite")) as database:
            database.executescript(dump.read_text())
    for file in (*folder.glob("*.json"), folder / "fired.txt"):
        shutil.copy(file, file.name)


def _save_files(folder):
    for file in Path().glob("*.sqlite"):
        with contextlib.closing(sqlite3.connect(file)) as database:
            (folder / f"{file.stem}.sql").write_text("\n".join(database.iterdump()) + "\n")
    for file in (*Path().glob("*.json"), "fired.txt"):
        shutil.copy(file, folder)


def _command(*arguments):
    subprocess.run([sys.executable, "-m", "resumable", *arguments], check=True)


def _write(name, scenario):
    # LangGraph's threads are stored with the path of their file, so it is a plain one.
    (scratch := Path(tempfile.gettempdir(), "app")).mkdir()
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch)
        stack.enter_context(contextlib.chdir(scratch))
        os.environ["RESUMABLE_URL"] = f"sqlite:///{scratch}/journal.db"
        os.environ["CREWAI_STORAGE_DIR"] = str(scratch)
        ended = subprocess.run([sys.executable, "-m", __spec__.name, name, scenario]).returncode
        assert ended == (-signal.SIGKILL if scenario.startswith("killed") else 0)
        (folder := HERE / name / scenario).mkdir(parents=True)
        _command("export", folder / "journal.jsonl")
        _save_files(folder)


def _main(name, scenario=None):
    os.environ.update(ENVIRONMENT, PYTHONPATH=str(HERE.parents[1]), **{WRITING: "1"})
    if scenario:
        begin, _ = load(name)[scenario]
        play(begin, "stored")
        return
    for scenario in load(name):
        if not (HERE / name / scenario).exists():
            _write(name, scenario)


if __name__ == "__main__":
    _main(*sys.argv[1:])
