"""What an earlier release left behind, in the folder `stored` beside an integration's tests.

In `tests`, `python -m integrations.stored langgraph` made it from `write` in `test_stored.py`.
It is never made again: every later release must carry on from it.
"""

import contextlib
import importlib
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import resumable


def _folder(name):
    return Path(__file__).resolve().with_name(f"{name}_tests") / "stored"


def _command(*arguments):
    subprocess.run([sys.executable, "-m", "resumable", *arguments], check=True)


def restore(name):
    """Fill the journal, and put the framework's own files in the current folder."""
    _command("import", _folder(name) / "journal.jsonl")
    for dump in _folder(name).glob("*.sql"):
        with contextlib.closing(sqlite3.connect(f"{dump.stem}.sqlite")) as database:
            database.executescript(dump.read_text())
    for saved in _folder(name).glob("*.json"):
        Path(saved.name).write_text(saved.read_text())


def _make(name):
    importlib.import_module("integrations.conftest")  # which switches telemetry off
    write = importlib.import_module(f"integrations.{name}_tests.test_stored").write
    (folder := _folder(name)).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["RESUMABLE_URL"] = f"sqlite:///{scratch}/journal.db"
        resumable.patch(name)
        write()
        _command("export", folder / "journal.jsonl")
        for file in Path().glob("*.sqlite"):
            with contextlib.closing(sqlite3.connect(file)) as database:
                (folder / f"{file.stem}.sql").write_text("\n".join(database.iterdump()) + "\n")
        for saved in Path().glob("*.json"):
            (folder / saved.name).write_text(saved.read_text())


if __name__ == "__main__":
    _make(sys.argv[1])
