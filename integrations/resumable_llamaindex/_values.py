"""Events and state, as the journal keeps and compares them.

A workflow may pass any object around, so what cannot be stored costs only that part of a value.
"""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

from pydantic import BaseModel
from workflows.events import DictLikeModel

from resumable import Invalid
from resumable import _integration as kit

Packed = Any  # the journal's text for a value, or a list: a tag and its parts
_DEPTH = 12
_IF_UNSTORABLE = (
    "Pass such objects to run(), or inject them with Resource, or use resumable.register() on "
    "their type."
)


class Lost:
    """Stands, after a restart, for an object that could not be stored. Any use of it raises."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise kit.unstorable_error("A step", self._kind, _IF_UNSTORABLE)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    __call__ = __bool__ = __iter__ = __len__ = __getitem__ = __str__ = refuse


def present(value: Any) -> Any:
    return value.refuse() if isinstance(value, Lost) else value


def fields(model: Any) -> dict[str, Any]:
    """What an event or a state holds, declared or not."""
    held = {**vars(model), **(model.__pydantic_extra__ or {}), **(model.__pydantic_private__ or {})}
    if isinstance(model, DictLikeModel):
        held.update(held.pop("_data"))
    return held


def replaced(model: Any, values: dict[str, Any], without: Any = ()) -> Any:
    """A copy with other `fields`, made without running validators."""
    copy = model.model_copy()
    loose = copy.__pydantic_extra__
    if isinstance(model, DictLikeModel):
        loose = copy._data = dict(model._data)
    for name, value in values.items():
        if name in (copy.__pydantic_private__ or ()):
            copy.__pydantic_private__[name] = value
        else:
            (vars(copy) if loose is None or name in vars(copy) else loose)[name] = value
    for name in without:
        (loose or {}).pop(name, None)
    return copy


def is_component(value: Any) -> bool:
    return hasattr(type(value), "class_name")


class Codec:
    """`given` holds what a restart passes to `run()` again: arguments, and a Context's memory.

    `at_hand` holds more that records may name as given, though the next restart may lack it.
    """

    def __init__(
        self, serializer: Any, given: dict[str, Any], at_hand: dict[str, Any] | None = None
    ) -> None:
        self.serializer, self._given = serializer, given
        self._at_hand = given | (at_hand or {})

    def is_given(self, value: Any) -> bool:
        return any(value is one for one in self._given.values())

    def pack(self, value: Any, depth: int = 0) -> Packed:
        if isinstance(value, Lost):
            return ["lost", value._kind]
        with contextlib.suppress(Invalid):
            return kit.encode(value)
        for name, given in self._given.items():
            if value is given:
                return ["given", name, type(value).__name__]
        with contextlib.suppress(Exception):
            if depth < _DEPTH:
                return self._in_parts(value, depth + 1)
        return ["lost", type(value).__name__]

    def _in_parts(self, value: Any, depth: int) -> Packed:
        if isinstance(value, Exception):
            return ["error", kit.encode_error(value)]
        if type(value) in (list, tuple):
            return [type(value).__name__, [self.pack(item, depth) for item in value]]
        if type(value) is dict:
            return ["dict", [[kit.encode(k), self.pack(v, depth)] for k, v in value.items()]]
        if hasattr(value, "api_key"):  # a model's client: its credentials stay out of the journal
            raise ValueError
        if isinstance(value, BaseModel) and not is_component(value):
            parts = {name: self.pack(item, depth) for name, item in fields(value).items()}
            with contextlib.suppress(Invalid):
                return ["model", kit.encode(replaced(value, dict.fromkeys(parts))), parts]
        return ["serialized", self.serializer.serialize(value), type(value).__name__]

    def unpack(self, packed: Packed) -> Any:
        match packed:
            case str():
                return kit.decode(packed)
            case ["given", name, _] if name in self._at_hand:
                return self._at_hand[name]
            case ["error", text]:
                return kit.decode_error(text)
            case ["list" | "tuple" as kind, items]:
                return (list if kind == "list" else tuple)(map(self.unpack, items))
            case ["dict", items]:
                return {kit.decode(key): self.unpack(item) for key, item in items}
            case ["model", shell, parts]:
                return replaced(kit.decode(shell), {k: self.unpack(v) for k, v in parts.items()})
            case ["serialized", text, _]:
                with contextlib.suppress(Exception):
                    return self.serializer.deserialize(text)
        return Lost(packed[-1])


def readable(value: Any, depth: int = 0, *, released: bool = False) -> Any:
    """The value, with the name of its type in place of each part that cannot be stored."""
    if isinstance(value, Lost):
        return f"<{value._kind}>"
    if kit.is_storable(value, released=released):
        return value
    part = partial(readable, depth=depth + 1, released=released)
    if depth < _DEPTH and not is_component(value):
        if isinstance(value, BaseModel):
            return [type(value).__name__, part(fields(value))]
        if isinstance(value, dict):
            return {str(key): part(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [part(item) for item in value]
    return f"<{type(value).__name__}>"


def call_signature(*values: Any) -> str:
    """A digest for addresses, which never change: it covers only what 0.1.0 could store."""
    return kit.fingerprint([readable(value, released=True) for value in values])


def checksum(*values: Any) -> str:
    """A digest for comparing, which covers all that can be stored."""
    return kit.fingerprint([readable(value) for value in values])


def lost_in(packed: Packed) -> Iterator[str]:
    """The types of the objects that are missing from a packed value."""
    parts: Iterable[Packed] = ()
    match packed:
        case ["lost", kind]:
            yield kind
        case ["list" | "tuple", items]:
            parts = items
        case ["memory", shell, *_]:
            parts = [shell]
        case ["dict", items]:
            parts = [item for _, item in items]
        case ["model", _, named]:
            parts = named.values()
    for part in parts:
        yield from lost_in(part)


def warn_if_lost(maker: str, *packed: Packed) -> None:
    kinds = (kind for one in packed for kind in lost_in(one))
    kit.warn_unstorable(maker, kinds, _IF_UNSTORABLE, once=True)
