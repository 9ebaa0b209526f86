import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import resumable
from resumable._engine.ops import Commit
from resumable._engine.upkeep.rekey import Rekeying
from resumable._format import codec, keyring
from resumable._format.rows import Durability, Write
from resumable._runtime import journal as journals
from resumable._runtime.driver import Driver

from .encrypting import NEW, OLD, App, cli, files_in, rows, use_keys

STORED = Path(__file__).parents[1] / "compatibility"
# `rekey`, killed in place of its nth commit.
KILLED = """
import os, signal, sys
from resumable._cli import main
from resumable._engine.upkeep import rekey
from resumable._runtime.journal import Journal

rekey._BATCH_ROWS, commit, left = 4, Journal.commit, int(sys.argv[1])

def dying(self, writes, durability):
    global left
    if (left := left - 1) == 0 or not writes:  # the last commit comes before the files are cleaned
        os.kill(os.getpid(), signal.SIGKILL)
    return commit(self, writes, durability)

Journal.commit = dying
main(["rekey"])
"""


@pytest.fixture
def app(monkeypatch):
    use_keys(monkeypatch)
    return App()


def keys_in_use():
    return {codec.key_id(row) for row in rows()}


def test_it_encrypts_plain_entries_and_rotates_keys(durable_journal, app, monkeypatch):
    app.fill()
    for keys in ((OLD,), (NEW, OLD)):
        before = {row.id: (row._replace(data=""), codec.unseal(row)) for row in rows()}
        use_keys(monkeypatch, *keys)
        assert json.loads(cli("rekey", "--json"))["rewritten"] == len(before)
        use_keys(monkeypatch, keys[0])
        assert keys_in_use() == {keys[0][4:12]}
        after = {row.id: (row._replace(data=""), codec.unseal(row)) for row in rows()}
        assert {id: after[id] for id in before} == before
        app.check()
    assert "Encrypted 0 of" in cli("rekey") and "no damage" in cli("verify")


@pytest.mark.parametrize("journal", ["sqlite", "diskcache"], indirect=True)
def test_no_file_keeps_a_plain_value_or_an_old_ciphertext(journal, app, monkeypatch, tmp_path):
    app.fill()
    app.charge(2, app.planted("argument") * 5000)
    assert app.found_in(files_in(tmp_path)) == set(App.PLACES)
    for keys in ((OLD,), (NEW, OLD)):
        monkeypatch.setenv("RESUMABLE_KEYS", ",".join(keys))  # and our connection stays open
        subprocess.run([sys.executable, "-m", "resumable", "rekey"], check=True)
        assert app.secret.encode() not in files_in(tmp_path)
    assert f"{OLD[4:12]}:".encode() not in files_in(tmp_path)
    app.check()


@pytest.mark.parametrize("journal", ["sqlite", "postgresql", "redis"], indirect=True)
def test_it_survives_kills(journal, app, monkeypatch, tmp_path):
    app.fill()
    use_keys(monkeypatch, OLD)
    for commit, left in ((3, {None, OLD[4:12]}), (1000, {OLD[4:12]})):
        killed = subprocess.run([sys.executable, "-c", KILLED, str(commit)])
        assert killed.returncode == -signal.SIGKILL
        assert keys_in_use() == left
        app.check()
    assert "Encrypted 0 of" in cli("rekey") and "no damage" in cli("verify")
    assert not app.found_in(files_in(tmp_path))


def test_a_run_and_an_effect_that_it_rewrites_go_on(durable_journal, app, monkeypatch):
    @resumable.effect(name="pay", key="once")
    def pay():
        monkeypatch.setenv("RESUMABLE_KEYS", f"{NEW},{OLD}")
        cli("rekey")
        assert keys_in_use() == {NEW[4:12]}
        return app.charge(2, "card")  # which the versions of the run and this effect fence

    use_keys(monkeypatch, OLD)
    for _ in range(2):
        with resumable.run("busy"):
            assert pay() == app.charge(3, "card")
    assert app.fired == {("charge", 2): 1, ("charge", 3): 1}
    assert not resumable.pending() and "no damage" in cli("verify")


def test_it_never_overwrites_what_was_written_meanwhile(journal, app, monkeypatch):
    counter = resumable.Shared("counter")
    use_keys(monkeypatch, OLD)
    counter["hits"], races = 0, [3, 2, 1]

    def racing(driver, op):
        if races:
            monkeypatch.setenv("RESUMABLE_KEYS", f"{OLD},{NEW}")
            counter["hits"] = races.pop()
            monkeypatch.setenv("RESUMABLE_KEYS", f"{NEW},{OLD}")
        return driver.journal.commit(*op)

    class Raced(Driver):
        _PERFORM = Driver._PERFORM | {Commit: racing}

    use_keys(monkeypatch, NEW, OLD)
    with Raced() as driver:
        driver.run(Rekeying(keyring.current(), lambda: None).run())
    assert not races and counter["hits"] == 3


def test_it_tells_of_a_worker_that_still_uses_the_old_key(app, monkeypatch):
    run = Rekeying.run

    def run_and_write(self):
        count = yield from run(self)
        with monkeypatch.context() as worker:
            worker.setenv("RESUMABLE_KEYS", f"{OLD},{NEW}")
            app.charge(len(app.fired), "card")
        return count

    use_keys(monkeypatch, NEW, OLD)
    app.charge(-1, "card")
    with monkeypatch.context() as patched:
        patched.setattr(Rekeying, "run", run_and_write)
        assert "keep the old keys" in cli("rekey", status=1)
    cli("rekey")
    assert keys_in_use() == {NEW[4:12]}


def test_it_goes_past_what_it_cannot_read_and_leaves_that_alone(app, monkeypatch):
    app.fill()
    row = rows()[0]
    damaged = row._replace(data=row.data + " ")
    journals.current().store.commit([Write(row.id, row.version, damaged)], Durability.SYNCED)
    assert "RESUMABLE_KEYS is not set" in cli("rekey", status=1)
    use_keys(monkeypatch, OLD)
    assert "Skipped 1 entry" in cli("rekey", status=1)
    assert [row for row in rows() if not codec.key_id(row)] == [damaged]
    before = rows()
    use_keys(monkeypatch, NEW)
    assert f"Skipped {len(before)} entries" in cli("rekey", status=1)
    assert rows() == before


@pytest.mark.parametrize("is_rekeyed", [False, True])
def test_a_journal_of_format_1_carries_on(is_rekeyed, monkeypatch, tmp_path):
    monkeypatch.setenv("RESUMABLE_URL", str(shutil.copy(STORED / "format-1.db", tmp_path)))
    use_keys(monkeypatch, OLD)
    if is_rekeyed:
        cli("rekey")
        assert keys_in_use() == {OLD[4:12]} and b"no signal" not in files_in(tmp_path)
    said = subprocess.check_output([sys.executable, STORED / "program.py", "carry-on"], text=True)
    assert said == (STORED / "format-1.txt").read_text()
    assert "no damage" in cli("verify")
