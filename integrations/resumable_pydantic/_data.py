"""What an invocation starts with beside its input, as digests by label.

Deps cannot name an invocation: a token that had changed would make everything fire again. Nor can
they be ignored: they may be all that says which customer a call is for. So they are compared.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from resumable import _integration as kit

from . import _deps, _writes
from ._changes import digest, spelled
from ._notes import finished_steps
from ._values import ATOMS, SAID, is_data, is_message, parts, readable

_OBJECT = "object"  # the digest under an object's own label. Its attributes have labels below that.
_MOST_LABELS = 64


def closure_data(label: str, function: Any) -> dict[str, str]:
    return {label: _OBJECT} | kit.closed_over(label, function)


def unkeyed_data(label: str, value: Any) -> dict[str, str]:
    """What `readable` leaves out of a value, or gives by its type alone."""
    return _bounded(label, dict(_unkeyed(label, value, ())))


def _bounded(label: str, data: dict[str, str]) -> dict[str, str]:
    return data if len(data) <= _MOST_LABELS else {f"{label}[*]": kit.fingerprint(data)}


def _unkeyed(label: str, value: Any, above: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    if id(value) in above or kit.is_storable(value, released=True):
        return
    is_tuple = type(value) is tuple
    held = dict(enumerate(value)) if is_tuple else parts(value, any_object=not above, released=True)
    if held is not None and is_message(value):
        held = {name: held[name] for name in SAID if name in held}
    elif held is None or not is_data(value):
        yield from _object_data(label, value).items()
        return
    for key, item in held.items():
        if not _deps.is_exempt(value, key):
            yield from _unkeyed(f"{label}.{key}", item, (*above, id(value)))
    if not above:
        yield from _private_data(label, value).items()


def _object_data(label: str, value: Any) -> dict[str, str]:
    if not is_data(value):  # an agent, a model or a toolset
        return {label: _OBJECT}
    if inspect.isroutine(value) or isinstance(value, functools.partial):
        return closure_data(label, value)
    if kit.is_storable(value):  # as numpy's values have become
        return {label: kit.fingerprint(value)}
    attributes = getattr(value, "__dict__", {})
    if said := {name: readable(one) for name, one in attributes.items() if _is_history(one)}:
        value = SimpleNamespace(**attributes | said)  # without the times and ids of messages
    holder, _, name = label.rpartition(".")  # the name may say that it is a clock or a counter
    named = kit.data_of(holder, SimpleNamespace(**{name: value}))
    return {label: _OBJECT} | (named if holder else kit.data_of(label, value))


def _is_history(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def _private_data(label: str, value: Any) -> dict[str, str]:
    """Of an object of a plain class, `parts` gives only the public attributes."""
    if parts(value) is not None or not hasattr(value, "__dict__"):
        return {}
    data = _object_data(label, value)
    return {one: data[one] for one in data if one.startswith((f"{label}._", f"{label}["))}


def _deps_data(deps: Any) -> Iterator[tuple[str, str, list[Any]]]:
    """Each label and digest, with the objects through which other calls may share the value."""
    for field in _deps.fields_of(deps):
        if field.is_exempt:
            continue
        label, value = spelled(list(field.path)), field.snapshot.value
        inside = _bounded(label, dict(_unkeyed(label, value, (0,))))
        own = inside.pop(label, _OBJECT)
        holders = [field.holder] if field.snapshot.parts is None else [field.holder, value]
        yield label, digest(field.snapshot) if field.is_compared else own, holders
        if field.is_compared and own != _OBJECT:
            inside[f"{label}[*]"] = own
        yield from ((one, found, [value]) for one, found in inside.items())
    if not any(deps is state for state in _deps.STATES.get()):
        yield from ((one, found, [deps]) for one, found in _private_data("deps", deps).items())


def _is_within(label: str, whole: str) -> bool:
    return label.startswith((f"{whole}.", f"{whole}["))


class Data:
    """One invocation's deps, and the `rest` of its data, which steps are not expected to write."""

    def __init__(self, deps: Any, rest: Callable[[], Mapping[str, str]] = dict) -> None:
        self._deps, self._rest = deps, rest
        self._digests: dict[str, str] = {}  # of the deps, at the last look
        self._holders: dict[str, list[Any]] = {}
        self.start: dict[str, str] = {}

    def read(self) -> dict[str, str]:
        self.note_writes()
        data = {**self._digests, **self._rest()}
        self.start = self.start or data
        return data

    def note_writes(self) -> dict[str, str]:
        """The labels of the deps that have changed since the last look, as they are now."""
        if self._holders and type(self._deps) in ATOMS:  # as when there are none
            return {}
        found = list(_deps_data(self._deps))
        before, self._digests = self._digests, {label: one for label, one, _ in found}
        is_first_look = not self._holders
        self._holders |= {label: holders for label, _, holders in found}
        now = {} if is_first_look else {one: self._digests.get(one, "") for one in self._holders}
        written = {label: one for label, one in now.items() if one != before.get(label, "")}
        for label, after in written.items():
            for holder in self._holders[label]:
                _writes.note_write(holder, label, before.get(label, ""), after)
        return written

    def _values_through(self, label: str) -> list[str]:
        now, holders = self.start.get(label, ""), self._holders.get(label, ())
        return max(
            (_writes.values_through(one, label, now) for one in holders), key=len, default=[]
        )

    async def record_origins(self, session: kit.Session) -> None:
        """Say what deps held before other work wrote to them. They hold that after a restart."""
        through = {label: self._values_through(label) for label in self.start}
        if session.is_new and (origins := {k: found[0] for k, found in through.items() if found}):
            await session.put_metadata("deps origins", "", [kit.process_token(), origins])

    async def explain(self, earlier: kit.Recorded, labels: list[str]) -> list[str]:
        """Those of the labels that differ which may mean other work."""
        steps = (await finished_steps(earlier, ""))[0].values()
        own = {pair for saved in steps for pair in saved.get("left", {}).items()}
        labels = [
            label
            for label in labels
            if (label, self.start.get(label, "")) not in own
            and not self._is_declaration(label, earlier.data)
        ]
        process, origins = await earlier.recorded("deps origins", "", [None, {}])
        for label in labels:
            first = {earlier.data.get(label, "")}
            first |= {origins.get(label)} if process != kit.process_token() else set()
            if first.isdisjoint([self.start.get(label, ""), *self._values_through(label)]):
                return labels
        if labels:
            kit.warn(
                f"Other work has written to {', '.join(labels)}, so this call is taken for a retry "
                "although that differs. Declare what runs share with field(compare=False) or "
                "Field(exclude=True), and give other work its own run id."
            )
        return []

    def _is_declaration(self, label: str, first: Mapping[str, str]) -> bool:
        """Whether a field, tool or step was added, removed or exempted, or a client connected."""
        now = self.start
        if label in first and label in now:
            return now[label] == _OBJECT and not any(_is_within(one, label) for one in now)
        if isinstance(self._deps, dict) and _is_within(label, "deps"):
            return False  # its keys are data
        others = first if label in now else now
        return not any(_is_within(label, one) or _is_within(one, label) for one in others)
