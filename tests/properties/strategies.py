"""Values of each kind that the journal stores."""

import enum
from collections import OrderedDict, deque
from dataclasses import dataclass
from datetime import UTC, timedelta, timezone
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import attrs
import pydantic
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        suppress_health_check=list(HealthCheck),
    )


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any = None


@dataclass
class Box:
    item: Any


@attrs.define
class Crate:
    item: Any


class Parcel(pydantic.BaseModel):
    item: Any


TEXT = st.text('$v"\\\n\0a:é\u2028\ud800\udc00😀', max_size=4)
ZONES = st.sampled_from([None, UTC, ZoneInfo("Europe/Paris"), timezone(timedelta(seconds=-1), "x")])
LEAVES = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1", 2**2000, Right(0), Right(1), Right(3)]),
    st.integers(),
    st.floats(allow_nan=False),
    TEXT,
    st.binary(max_size=4),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(timezones=ZONES),
    st.datetimes(timezones=ZONES),
    st.timedeltas(),
    TEXT.map(PurePosixPath),
)


def containers(inner):
    items, mappings = st.lists(inner, max_size=3), st.dictionaries(TEXT | LEAVES, inner, max_size=3)
    return st.one_of(
        items,
        items.map(tuple),
        items.map(deque),
        mappings,
        mappings.map(OrderedDict),
        st.sets(LEAVES, max_size=3),
        st.frozensets(LEAVES, max_size=3),
        st.builds(Pair, inner, inner),
        *(st.builds(cls, item=inner) for cls in (Box, Crate, Parcel)),
    )


VALUES = st.recursive(LEAVES, containers, max_leaves=6)


def typed(value):
    """A form that is equal only for equal values with the same types throughout."""
    if isinstance(value, Box | Crate | Parcel):
        return type(value), typed(value.item)
    if isinstance(value, dict):
        pairs = [(typed(key), typed(item)) for key, item in value.items()]
        return type(value), tuple(pairs) if type(value) is OrderedDict else frozenset(pairs)
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(typed, value))
    if isinstance(value, list | tuple | deque):
        return type(value), tuple(map(typed, value))
    return type(value), repr(value) if hasattr(value, "tzinfo") or type(value) is float else value
