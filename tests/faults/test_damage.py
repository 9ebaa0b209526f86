"""Truncated and bit-flipped journals: the recorded outcome or a clear error, and no firing."""

import itertools
import os
import random
import shutil
from collections import Counter

import pytest
from faults.harness import THOROUGH, assert_sound, charger, in_child, outcome, posix

import resumable
from resumable import Corrupt, InDoubt, Paused, Unavailable

pytestmark = posix
PAGE = 1024
COPIES = itertools.count()
TRIALS = 600 if THOROUGH else 60


class Trial:
    """A journal with finished, doubtful and waiting work, and replays of damaged copies of it."""

    def __init__(self, ledger, place, folder):
        self.ledger, self.place, self.folder = ledger, place, folder
        charge = charger(ledger)

        @resumable.effect(name="mail")
        def mail(order):
            receipt = ledger.fire(f"mail-{order}")
            if order == "lost":
                raise TimeoutError
            return receipt

        @resumable.interrupt(name="approve", answer=bool)
        def approve(order):
            return "Go on?"

        def checkout(order):
            with resumable.run(order):
                return charge(order), order == "waiting" and approve(order), mail(order)

        self.calls = [(charge, f"keyed-{n}") for n in range(12)]
        self.calls += [(checkout, order) for order in ("A", "B", "lost", "waiting")]
        self.path = place(folder / "sound")
        in_child(self.first_pass)
        self.expected = in_child(self.replay)
        assert self.expected[-2:] == [InDoubt, Paused]

    def first_pass(self):
        with pytest.raises(TimeoutError):
            self.replay()

    def replay(self):
        found = [outcome(*call) for call in self.calls]
        return [type(one) if isinstance(one, Exception) else one for one in found]

    def verdict(self, content, suffix=""):
        # The last copy's store removes its -wal file whenever it is collected.
        copy = self.folder / f"copy-{next(COPIES)}"
        shutil.copytree(self.folder / "sound", copy)
        with open(f"{self.place(copy)}{suffix}", "wb") as file:
            file.write(content)
        before = os.path.getsize(self.ledger.path)
        found = self.replay()
        resumable.configure(None)
        shutil.rmtree(copy, ignore_errors=True)
        if os.path.getsize(self.ledger.path) > before:
            return "fired again"
        changed = {one for one, right in zip(found, self.expected, strict=True) if one != right}
        if not changed:
            return "right"
        # A log cut after the last intent loses that effect's result, as a power cut would.
        clear = {Corrupt, Unavailable, *([resumable.InDoubt] if suffix == "-wal" else [])}
        return "refused" if changed <= clear else f"wrong: {changed}"


@pytest.fixture
def trial(ledger, place, tmp_path):
    return Trial(ledger, place, tmp_path)


def flipped(content, offset, bit):
    changed = bytearray(content)
    changed[offset] ^= 1 << bit
    return changed


def database(trial):
    """The journal as one file, which it is once its last user has closed it."""
    in_child(assert_sound)
    assert not os.path.exists(f"{trial.path}-wal")
    content = trial.path.read_bytes()
    assert trial.verdict(content) == "right"
    return content


def check(verdicts):
    print(dict(Counter(verdicts.values())))
    assert {at: one for at, one in verdicts.items() if one not in ("right", "refused")} == {}
    assert "refused" in verdicts.values()


def test_a_flipped_bit_in_the_database(trial):
    content, chance = database(trial), random.Random(0)
    used = [offset for offset, byte in enumerate(content) if byte]
    # A page starts with its type, its number of rows and where they are.
    heads = [page + n for page in range(0, len(content), PAGE) for n in range(24)]
    offsets = chance.choices(used, k=TRIALS) + chance.choices([*range(112), *heads], k=TRIALS)
    flips = [(offset, chance.randrange(8)) for offset in offsets]
    check({flip: trial.verdict(flipped(content, *flip)) for flip in flips})


def test_a_truncated_database(trial):
    content = database(trial)
    sizes = [*range(0, len(content), PAGE), 1, 100, len(content) - 1]
    sizes += random.Random(0).sample(range(len(content)), TRIALS // 6)
    check({size: trial.verdict(content[:size]) for size in sizes})


@pytest.mark.parametrize("suffix", ["-shm", "-lock"])
def test_damage_to_files_that_hold_no_records_changes_nothing(trial, suffix):
    content = trial.path.with_name(trial.path.name + suffix).read_bytes()
    for damaged in (b"", content[:7], flipped(content, 0, 0), flipped(content, 15, 3)):
        assert trial.verdict(damaged, suffix) == "right"


def test_damage_to_the_log_that_a_crash_left(trial):
    content = trial.path.with_name(trial.path.name + "-wal").read_bytes()
    offsets = random.Random(0).sample(range(len(content)), TRIALS // 3)
    check({offset: trial.verdict(flipped(content, offset, 0), "-wal") for offset in offsets})
