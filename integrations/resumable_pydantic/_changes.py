"""What steps change in place, in state and deps: finding it, checking it and making it again."""

import contextlib
import copy
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from resumable import Invalid, Mismatch
from resumable import _integration as kit

from ._values import ATOMS, Path, drop, follow, pack, parts, put, text_of, unpack

# A verb ("put", "drop", "extend" or "fill"), where, the digest of what it built on, and the value.
Change = list[Any]


class Snapshot(NamedTuple):
    """An object and what it held at one moment. A leaf that cannot be stored has no text.

    Most parts are atoms, which cannot change. Those stand for themselves among the snapshots.
    """

    value: Any
    parts: dict[Any, Any] | None
    text: Any

    def inside(self) -> "dict[Any, Snapshot]":
        return {key: _as_snapshot(part) for key, part in (self.parts or {}).items()}


def _as_snapshot(part: Any) -> Snapshot:
    return part if type(part) is Snapshot else Snapshot(part, None, (type(part).__name__, part))


def take_snapshot(value: Any, above: tuple[int, ...] = (), *, released: bool = False) -> Snapshot:
    if type(value) in ATOMS:
        return _as_snapshot(value)
    is_leaf = id(value) in above or type(value).__module__.startswith("pydantic_ai")
    held = None if is_leaf else parts(value, released=released)
    text = text_of(value, released=released) if held is None else None
    if held is None and not (is_leaf or text) and len(above) == 1:  # the state or deps itself
        held = parts(value, any_object=True, released=released)
    if held is None:
        return Snapshot(value, None, text)
    above = (*above, id(value))
    for key, item in held.items():
        if type(item) not in ATOMS:
            held[key] = take_snapshot(item, above, released=released)
    return Snapshot(value, held, None)


def walk(snapshot: Snapshot, path: Path) -> Iterator[tuple[Path, Snapshot]]:
    """All in a snapshot that can be shared: its containers, and what cannot be stored."""
    for key, part in (snapshot.parts or {}).items():
        if type(part) is Snapshot and part.text is None:
            yield [*path, key], part
            yield from walk(part, [*path, key])


def digest(snapshot: Snapshot) -> str:
    """Journals since 0.1.0 hold these, so they cannot change."""

    def plain(snapshot: Snapshot) -> Any:
        if snapshot.parts is None:
            return snapshot.text
        return {key: plain(part) for key, part in snapshot.inside().items()}

    return kit.fingerprint(plain(snapshot))


def _basis(snapshot: Snapshot) -> str:
    """A digest of what a change built on. It is several times faster than `digest`."""

    def plain(snapshot: Snapshot) -> Any:
        if snapshot.parts is None:
            return snapshot.value if type(snapshot.value) in ATOMS else (snapshot.text,)
        held = {k: plain(v) if type(v) is Snapshot else v for k, v in snapshot.parts.items()}
        return list(held.values()) if isinstance(snapshot.value, list) else held

    return kit.fingerprint(plain(snapshot))


def _is_same(old: Any, new: Any) -> bool:
    """Whether two parts are the same leaf, or the same container, whatever that now holds."""
    if type(old) is not Snapshot or type(new) is not Snapshot:
        return old is new or (type(old) is type(new) and old == new)
    return bool(old.text == new.text) and (old.text is not None or old.value is new.value)


def between(old: Snapshot, new: Snapshot, path: Path) -> Iterator[Change]:
    """The changes inside one container."""
    if old.parts is None or new.parts is None:
        return
    before, after = old.parts, new.parts
    if isinstance(new.value, list) and len(before) != len(after):
        items = [part.value if type(part) is Snapshot else part for part in after.values()]
        if not all(i in after and _is_same(part, after[i]) for i, part in before.items()):
            yield ["fill", path, _basis(old), pack(items)]
            return
        yield ["extend", path, None, pack(items[len(before) :])]
        after = {index: after[index] for index in before}
    for key in before.keys() - after.keys():
        yield ["drop", [*path, key], None, None]
    for key, part in after.items():
        if key in before and before[key] is part:  # an atom
            continue
        if key not in before or not _is_same(before[key], part):
            was = _as_snapshot(before[key]) if key in before else None
            value = _as_snapshot(part).value
            basis = (_basis(was) if was else "") if _may_build_on(was, value) else None
            yield ["put", [*path, key], basis, pack(value)]
        elif type(part) is Snapshot:
            yield from between(before[key], part, [*path, key])


def _may_build_on(was: Snapshot | None, value: Any) -> bool:
    """Whether a write could have been `+=`, which is wrong to repeat over another value."""
    if isinstance(value, str):
        return bool(was and isinstance(was.value, str) and value.startswith(was.value or "\0"))
    return not (value is None or isinstance(value, bool | Enum))


def apply(change: Change, roots: Any) -> None:
    verb, path, basis, packed = change
    value = None if verb == "drop" else unpack(packed)
    try:
        if basis is not None and basis not in _digests_at(roots, path):
            raise LookupError
        if verb == "extend":
            follow(roots, path).extend(value)
        elif verb == "fill":
            follow(roots, path)[:] = value
        elif verb == "put":
            put(follow(roots, path[:-1]), path[-1], value)
        else:
            drop(follow(roots, path[:-1]), path[-1])
    except (LookupError, AttributeError, TypeError):
        raise Mismatch(
            f"A finished step changed {spelled(path)}, building on a value that this "
            "replay does not have. Most likely a parallel step wrote it and never finished. Have "
            "parallel steps write shared values after their last await, or return them to a "
            "join. This run cannot go on: `resumable show` lists what it has done."
        ) from None


def spelled(path: Path) -> str:
    return ".".join(map(str, path))


def _digests_at(roots: Any, path: Path) -> Iterator[str]:
    """As this release would have recorded it, then as 0.1.0 would."""
    try:
        value = follow(roots, path)
    except (LookupError, AttributeError):
        yield ""
        return
    yield _basis(take_snapshot(value, (0,) * len(path)))
    yield digest(take_snapshot(value, (0,) * len(path), released=True))


def rewind(snapshot: Snapshot) -> Any:
    """Make an object hold again what it held."""
    if snapshot.parts is None:
        is_changed = isinstance(snapshot.text, str) and snapshot.text != text_of(snapshot.value)
        return kit.decode(snapshot.text) if is_changed else snapshot.value
    held = {key: rewind(part) for key, part in snapshot.inside().items()}
    if isinstance(snapshot.value, list):
        snapshot.value[:] = held.values()
        return snapshot.value
    for key in (parts(snapshot.value, any_object=True) or {}).keys() - held.keys():
        drop(snapshot.value, key)
    for key, item in held.items():
        put(snapshot.value, key, item)
    return snapshot.value


def check(step: str, changes: list[Change], roots: Any) -> None:
    """Refuse changes to the state that a pydantic model or dataclass around them would refuse."""
    paths = {tuple(path) for _, path, _, _ in changes if path[0] == "state"}
    for path in {whole[:end] for whole in paths for end in range(2, len(whole) + 1)}:
        try:
            _validate(roots, list(path))
        except ValidationError as error:
            if not any(line["type"].startswith("frozen") for line in error.errors()):
                raise Invalid(
                    f"The step {step} left state that fails its schema, so it was not recorded. "
                    f"Fix the step and run again. {error}"
                ) from error


def _validate(roots: Any, path: Path) -> None:
    # The value may be gone by now, and a validator may accept only raw input.
    with contextlib.suppress(LookupError, AttributeError, TypeError):
        holder, name = follow(roots, path[:-1]), path[-1]
        if name in type(holder).__pydantic_fields__:
            trial = holder.model_copy() if isinstance(holder, BaseModel) else copy.copy(holder)
            holder.__pydantic_validator__.validate_assignment(trial, name, getattr(holder, name))
