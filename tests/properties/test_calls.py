"""Results, arguments and keys, as a caller sees them."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from properties.strategies import VALUES, seeded, typed

import resumable


def fresh(key, result=None):
    """An effect on an empty journal, and the list of its firings."""
    resumable.configure("memory://")
    fired = []

    @resumable.effect(name="act", key=key)
    def act(x=None, y=None, z=None):
        fired.append((x, y, z))
        return result

    return act, fired


@seeded(150)
@given(VALUES)
def test_a_replayed_result_is_equal_and_of_the_same_types(value):
    act, fired = fresh("key", value)
    act()
    assert typed(act()) == typed(value)
    assert len(fired) == 1


def reordered(value):
    if type(value) is dict:
        return {key: reordered(item) for key, item in reversed(value.items())}
    if type(value) in (set, frozenset):
        return type(value)(reversed(list(value)))
    return type(value)(map(reordered, value)) if type(value) in (list, tuple) else value


@seeded(100)
@given(VALUES, VALUES)
def test_arguments_match_exactly_when_they_are_the_same(first, second):
    act, fired = fresh("key")
    act(first)
    act(y=None, x=reordered(first))
    for other in (second, [first], (first,), {"v": first}, repr(first)):
        if typed(other) == typed(first):
            act(other)
        else:
            with pytest.raises(resumable.Mismatch):
                act(other)
    assert len(fired) == 1


@seeded(150)
@given(st.text("a-:", min_size=3, max_size=7), st.lists(st.text("a-:", max_size=2), min_size=2))
def test_each_way_to_split_a_text_into_fields_is_its_own_effect(text, separators):
    one, two = separators[:2]
    splits = {
        (text[:i], text[i + len(one) : j], text[j + len(two) :])
        for i in range(1, len(text))
        for j in range(i + len(one) + 1, len(text) - len(two))
    }
    for key in (f"{{x}}{one}{{y}}{two}{{z}}", lambda x, y, z: (x, y, z)):
        act, fired = fresh(key)
        for fields in [*sorted(splits)] * 2:
            act(*fields)
        assert fired == sorted(splits)


PIECES = ["{", "}", "{x", "{x}", "{y}", "w", ".real", "[0]", "!r", "!", ":", ">4", "d", "-", "\0"]


@seeded(200)
@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), VALUES)
@example("{x}", "A")
def test_any_template_and_value_fire_once_or_are_refused_first(template, value):
    fired = []
    try:
        act, fired = fresh(template)
        act(value, 1)
    except resumable.Invalid:
        assert fired == []
    else:
        act(reordered(value), y=1)
        assert len(fired) == 1
