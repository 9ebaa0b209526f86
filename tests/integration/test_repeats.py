"""A log's long lists are stored once, and every entry comes back exactly."""

import json
import random

import pytest

from resumable import Corrupt
from resumable import _integration as kit

TEXTS = (
    kit.encode,
    json.dumps,
    lambda value: json.dumps(value, indent=1),
    lambda value: json.dumps({"n": 2**80, "x": float("nan"), "v": value}),
    lambda value: kit.encode([json.dumps(value), (1, value)]),
    lambda value: json.dumps({"$": "repeats.list", "name": "", "v": value}),
    lambda value: value,
)


def message(number):
    return {"text": f"<{number}> é\u2028\ud800"[: 6 + number % 3] + "." * 600, "n": [number] * 5}


@pytest.mark.parametrize("seed", range(8))
def test_entries_come_back_exactly_across_restarts(seed):
    dice, chat, entries, log, repeats = random.Random(seed), [], [], [], kit.Repeats()
    for _ in range(25):
        chat.insert(dice.choice([len(chat), dice.randrange(99)]), message(dice.randrange(20)))
        entry = {"a": dice.choice(TEXTS)(list(chat)), "b": dice.choice(TEXTS)(chat[::-2])}
        entries.append(entry)
        log.append(repeats.shorten(entry) or entry)
        if dice.random() < 0.3:
            repeats = kit.Repeats()
            assert [repeats.expand(one) if type(one) is str else one for one in log] == entries


@pytest.mark.parametrize("text", [kit.encode, json.dumps, list])
@pytest.mark.parametrize("item", [lambda n: f"{n}" + "." * 600, lambda n: "same" * 150])
def test_an_entry_takes_the_same_room_however_long_its_list_is(text, item):
    repeats = kit.Repeats()
    log = [repeats.shorten({"v": text([item(n) for n in range(end)])}) for end in range(10, 100)]
    assert max(map(len, log[1:])) < 900


def test_a_lost_entry_is_noticed():
    repeats = kit.Repeats()
    log = [repeats.shorten([f"{n}" + "." * 600 for n in range(end)]) for end in (10, 11)]
    with pytest.raises(Corrupt, match="lost"):
        kit.Repeats().expand(log[1])


def test_entries_of_format_2_still_read():
    """Journals hold these texts. Never update them."""
    repeats, first = kit.Repeats(), '{"$":"repeats.list","name":"a","v":[["x"],["y"],["z"]]}'
    second = '{"$":"repeats.list","name":"b","v":[["a",1,3],["new"]]}'
    text = (
        '{"$":"repeats.text","style":"spaced","v":{"$":"repeats.list","name":"c","v":[["b",1,3]]}}'
    )
    assert repeats.expand(first) == ["x", "y", "z"]
    assert repeats.expand(second) == ["y", "z", "new"]
    assert repeats.expand(text) == '["z", "new"]'
