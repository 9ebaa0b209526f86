import copy
import random
from datetime import date

import pytest
from resumable_pydantic import _changes as changes

import resumable

from .graphs import State

LEAVES = [None, True, 1, 1.0, 0, "", "1", "1a", b"1", "$", (1,), ("1",), date(2030, 1, 1)]
KEYS = ["a", "b", "$", 1, (1, 2)]


def any_value(rng, depth=2):
    kind, size = rng.randrange(6) if depth else 0, rng.randrange(4)
    if kind == 3:
        return [any_value(rng, depth - 1) for _ in range(size)]
    if kind == 4:
        return {rng.choice(KEYS): any_value(rng, depth - 1) for _ in range(size)}
    return set(rng.sample(KEYS, size)) if kind == 5 else rng.choice(LEAVES)


def edit(rng, held):
    if isinstance(held, set):
        held ^= {rng.choice(KEYS)}
        return
    keys = list(held if isinstance(held, dict) else range(len(held)))
    key, verb = rng.choice(keys or [None]), rng.randrange(4) if keys else 0
    if verb == 0 and isinstance(held, list):
        held.append(any_value(rng))
    elif verb == 0:
        held[rng.choice(KEYS)] = any_value(rng)
    elif verb == 1:
        del held[key]
    elif isinstance(held[key], list | dict | set) and rng.random() < 0.7:
        edit(rng, held[key])
    else:
        held[key] = any_value(rng)


def changes_by(change, state):
    before = changes.take_snapshot(roots := {"state": state})
    change(state)
    return list(changes.between(before, changes.take_snapshot(roots), []))


def test_changes_made_again_give_the_same_state():
    rng = random.Random(0)
    for _ in range(500):
        state = State(table={key: any_value(rng) for key in KEYS})
        replayed = copy.deepcopy(state)
        for change in changes_by(lambda one: [edit(rng, one.table) for _ in range(3)], state):
            changes.apply(change, {"state": replayed})
        assert changes.digest(changes.take_snapshot(replayed)) == changes.digest(
            changes.take_snapshot(state)
        )


def grow(state):
    state.table = {**state.table, "c": 3}


@pytest.mark.parametrize("other", [True, 1.0, "1", (1,), [1], {0: 1}, None, 2])
def test_a_change_is_refused_over_another_value(other):
    (change,) = changes_by(grow, State(table={"a": 1, "b": [2]}))
    with pytest.raises(resumable.Mismatch):
        changes.apply(change, {"state": State(table={"a": other, "b": [2]})})


@pytest.mark.parametrize("released_basis", [None, "f7e315eebd42c12c4f89de827de79abe"])
def test_a_change_is_made_over_an_equal_value(released_basis):
    (change,) = changes_by(grow, State(table={"a": 1, "b": [2]}))
    change[2] = released_basis or change[2]
    state = State(table={"b": [2], "a": 1})
    changes.apply(change, {"state": state})
    assert state.table == {"a": 1, "b": [2], "c": 3}
