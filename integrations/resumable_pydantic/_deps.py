"""The fields of deps: which are compared, and which do not start as they first did."""

import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from pydantic import BaseModel

from resumable import Mismatch
from resumable import _integration as kit

from ._changes import Change, Snapshot, digest, spelled, take_snapshot
from ._writes import was_written

# The states of the graphs around the caller. Those graphs have compared them already.
STATES: ContextVar[tuple[Any, ...]] = ContextVar("resumable.pydantic.states", default=())
_COLLECTIONS = (list, set, dict)


class Field(NamedTuple):
    path: tuple[Any, ...]
    snapshot: Snapshot
    holder: Any
    is_exempt: bool

    @property
    def is_compared(self) -> bool:
        """Whether its digest says what it holds, and counts."""
        return not self.is_exempt and bool(self.snapshot.parts is not None or self.snapshot.text)


def is_exempt(holder: Any, key: Any) -> bool:
    if any(holder is state for state in STATES.get()):
        return True
    if isinstance(holder, BaseModel):
        declared = type(holder).model_fields.get(key)
        return bool(declared.exclude if declared else key in holder.__private_attributes__)
    if dataclasses.is_dataclass(holder):
        return any(not field.compare for field in dataclasses.fields(holder) if field.name == key)
    return False


def fields_of(deps: Any) -> Iterator[Field]:
    return _fields(Field(("deps",), take_snapshot(deps, (0,), released=True), deps, False))


def _fields(whole: Field) -> Iterator[Field]:
    value, parts = whole.snapshot.value, whole.snapshot.parts
    if parts is None or isinstance(value, (list, set) if len(whole.path) == 1 else _COLLECTIONS):
        yield whole
        return
    for key, part in whole.snapshot.inside().items():
        exempt = whole.is_exempt or is_exempt(value, key)
        yield from _fields(Field((*whole.path, key), part, value, exempt))


def overlaps(one: Any, other: Any) -> bool:
    return all(a == b for a, b in zip(one, other, strict=False))


async def compare(
    session: kit.Session, name: str, segment: str, deps: Any, done: list[Change]
) -> list[tuple[Any, ...]]:
    """The parts that do not start as they first did. They were kept some other way.

    Where 0.1.0 made the record, this also refuses the deps of other work. A segment that resumes a
    pause is known by its history, so it may have any.
    """
    if deps is None:
        return []
    now = {field.path: field for field in fields_of(deps)}
    digests = {path: digest(field.snapshot) for path, field in now.items()}
    stored = None if session.is_new else await session.recorded("deps", segment)
    if stored is None:
        await session.put_metadata(
            "deps", segment, [[list(path), one] for path, one in digests.items()]
        )
        return []
    first = {tuple(path): was for path, was in stored}
    other = [path for path in first | digests if first.get(path) != digests.get(path)]

    def means_other_work(path: tuple[Any, ...]) -> bool:
        if not session.is_unchecked or any(overlaps(path, change[1]) for change in done):
            return False
        if path in first and path in now:
            return now[path].is_compared and not was_written(now[path].holder, spelled(list(path)))
        # A class may gain or lose fields in a deploy. A dict's keys are data.
        if isinstance(deps, dict) and len(path) == 2:
            return not is_exempt(deps, path[1])
        return any(
            overlaps(path, one.path) and one.is_compared for one in now.values() if path in first
        )

    if refused := sorted(spelled(list(path)) for path in other if means_other_work(path)):
        raise Mismatch(
            f"{name} was called with this input earlier in this run, but with other deps: "
            f"{', '.join(refused)}. If this is other work, give it its own run id. If it is a "
            "retry, pass the first values, or declare those fields with "
            "dataclasses.field(compare=False) or pydantic.Field(exclude=True)."
        )
    if other:
        kit.log.warning(
            "%s is continuing earlier work with other deps: %s. Finished steps are skipped, and "
            "what they changed there is not restored. New work needs a new run id.",
            name,
            ", ".join(sorted(spelled(list(path)) for path in other)),
        )
    return other
