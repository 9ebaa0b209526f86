"""If one of these values changes, effects in users' journals fire again. Never update them."""

import pytest

import resumable
from resumable import effect, history, run


def body(x, y=0):
    return resumable.idempotency_key()


def keys_of(run_id, key, calls):
    charge = effect(key=key, name="charge")(body)
    with run(run_id):
        return [charge(*arguments) for arguments in calls]


TABLE = [
    ("a", "{x}", [(1,)], ["d83e2eb80b2f0b53c5751a7e5efcabf9-0"]),
    (
        "b",
        "{x}",
        [("1x",), ("é",)],
        ["6371d2949eec24362833428a2477be1a-0", "d04c882afeb189a0e444abc5489fcc87-0"],
    ),
    (
        "c",
        "{x}-{y}",
        [("a-b", "c"), ("a", "b-c")],
        ["2ab3d75a4e2b0f2cfdbc18b017f5fd43-0", "f4365eb95a0bf150f4cd71c8ec4e5e44-0"],
    ),
    (
        "d",
        None,
        [(1,), (1,), (1.0,), (1, 2)],
        [
            "ce7d3a71ee49fc46390bd6836f885f04-0",
            "ac1869bc481accfcf61e16f2833d086b-0",
            "9e7891d79c788539fa196ccf8e9a8ea0-0",
            "273cfb007de34eae2039659b4626cee1-0",
        ],
    ),
    (
        "e",
        None,
        [(1,), ({"b": {1, 2}, "a": (b"", None)},)],
        ["d5c61e522e0286ff0718c8312dda487d-0", "2f5fb726edc01a0b083c03969c654d0d-0"],
    ),
]


@pytest.mark.parametrize(("run_id", "key", "calls", "expected"), TABLE)
def test_identities_and_idempotency_keys(run_id, key, calls, expected):
    assert keys_of(run_id, key, calls) == expected
    assert [f"{entry.id}-0" for entry in history(run_id)] == expected


def test_a_call_inside_an_effect():
    outer = effect(name="outer", key="k")(lambda: effect(name="charge")(body)(1))
    assert outer() == "54bac65f99bf4e727dec54240d90c60e-0"


def test_the_key_after_a_refusal():
    @effect(name="charge", key="refused", fail_on=ValueError)
    def refused():
        raise ValueError(resumable.idempotency_key())

    for expected in ["5ec9f077ca70fea8483b4ce5fb7a2c69-0", "5ec9f077ca70fea8483b4ce5fb7a2c69-1"]:
        with pytest.raises(ValueError, match=expected):
            refused()


def test_a_choice_and_its_branch():
    with run("r"):
        resumable.fork_point(name="pick")(lambda: 1)()
    assert history("r")[0].id == "7b8e5fc962659432fddc0fda5e6a8d2c"
    assert resumable.fork(history("r")[0].id, 2) == "r~ad53c9511bc09195"
