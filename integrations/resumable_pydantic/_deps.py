"""Whether a call that lands on earlier work has that work's deps.

Deps cannot name an invocation: a token that had changed would make everything fire again. Nor can
they be ignored: they may be all that says which customer a call is for. So they are compared.
"""

import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from pydantic import BaseModel

from resumable import Mismatch
from resumable import _seam as seam

from ._changes import Change, Shot, digest, spelled
from ._values import Path, log

# The fields that steps in this process have written, by their holder's type. These are working
# data, which other runs and failed steps leave changed.
_written: set[tuple[type, Any]] = set()
# The states of the graphs around the caller. Their own identities have vouched for them.
STATES: ContextVar[tuple[Any, ...]] = ContextVar("resumable.pydantic.states", default=())


class _Field(NamedTuple):
    path: tuple[Any, ...]
    digest: str
    is_compared: bool


def _has_fields(shot: Shot, depth: int) -> bool:
    collections = (list, set) if depth == 1 else (list, set, dict)
    return shot.parts is not None and not isinstance(shot.value, collections)


def note_written(roots: Shot, path: Path) -> None:
    shot, field = (roots.parts or {}).get(path[0]), None
    for depth, key in enumerate(path[1:], 1):
        if shot is None or not _has_fields(shot, depth):
            break
        field = type(shot.value), key
        shot = (shot.parts or {}).get(key)
    if field:
        _written.add(field)


def _is_compared(holder: Any, key: Any) -> bool:
    if (type(holder), key) in _written or any(holder is state for state in STATES.get()):
        return False
    if isinstance(holder, BaseModel):
        declared = type(holder).model_fields.get(key)
        return not (declared.exclude if declared else key in holder.__private_attributes__)
    if dataclasses.is_dataclass(holder):
        return all(field.compare for field in dataclasses.fields(holder) if field.name == key)
    return True


def _fields(shot: Shot, path: tuple[Any, ...], is_compared: bool = True) -> Iterator[_Field]:
    if not _has_fields(shot, len(path)):
        yield _Field(path, digest(shot), is_compared and bool(shot.parts is not None or shot.text))
        return
    for key, part in (shot.parts or {}).items():
        yield from _fields(part, (*path, key), is_compared and _is_compared(shot.value, key))


def overlaps(one: Any, other: Any) -> bool:
    return all(a == b for a, b in zip(one, other, strict=False))


async def compare(
    session: seam.Session, name: str, leg: str, deps: Shot, done: list[Change]
) -> list[tuple[Any, ...]]:
    """The parts that do not start as they first did. They were kept some other way.

    A leg that resumes a pause is known by its history, so it may have any deps.
    """
    if deps.value is None:
        return []
    now = {field.path: field for field in _fields(deps, ("deps",))}
    stored = None if session.is_new else await session.recorded("deps", leg)
    if stored is None:
        await session.jot("deps", leg, [[list(path), one.digest] for path, one in now.items()])
        return []
    first = {tuple(path): was for path, was in stored}
    other = [p for p in first | now if first.get(p) != (now[p].digest if p in now else None)]

    def means_other_work(path: tuple[Any, ...]) -> bool:
        if leg or any(overlaps(path, change[1]) for change in done):
            return False
        if path in first and path in now:
            return now[path].is_compared
        # A class may gain or lose fields in a deploy. A dict's keys are data.
        if isinstance(deps.value, dict) and len(path) == 2:
            return _is_compared(deps.value, path[1])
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
        log.warning(
            "%s is continuing earlier work with other deps: %s. Finished steps are skipped, and "
            "what they changed there is not restored. New work needs a new run id.",
            name,
            ", ".join(sorted(spelled(list(path)) for path in other)),
        )
    return other
