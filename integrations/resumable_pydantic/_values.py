"""Values as the journal keeps and compares them. Graphs and agents may pass any object around."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_graph.join import Join
from pydantic_graph.step import Step

from resumable import Invalid
from resumable import _integration as kit

Packed = Any  # the journal's text for a value, or a list: a tag and its parts
Path = list[Any]
IF_UNSTORABLE = "Pass it in deps, or use resumable.register() on its type."
ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
# What a message says. Its times and ids are new on every try.
SAID = ("parts", "part_kind", "content", "tool_name", "args", "url", "data", "file_id")


def text_of(value: Any, *, released: bool = False) -> str | None:
    """With `released`, only what 0.1.0 could store has a text, so that identities stay the same."""
    if released and not kit.is_storable(value, released=True):
        return None
    try:
        return kit.encode(value)
    except Invalid:
        return None


def parts(value: Any, *, any_object: bool = False, released: bool = False) -> dict[Any, Any] | None:
    """A new mapping of what a mutable container holds, by key, index, member or field."""
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, dict | set):
        held = dict(value) if isinstance(value, dict) else dict.fromkeys(value)
        for key in held:
            if type(key) not in ATOMS and not text_of(key, released=released):
                return None
        return held
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        declared = {k: v for k, v in vars(value).items() if k in fields}
        return declared | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, SimpleNamespace) or (any_object and hasattr(value, "__dict__")):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return None


def put(holder: Any, key: Any, value: Any) -> None:
    """Set one of `parts`, without running validators."""
    if isinstance(holder, list | dict):
        holder[key] = value
    elif isinstance(holder, set):
        holder.add(key)
    elif isinstance(holder, BaseModel):
        _table(holder, key)[key] = value
        if key in type(holder).model_fields:
            holder.__pydantic_fields_set__.add(key)
    else:
        object.__setattr__(holder, key, value)


def drop(holder: Any, key: Any) -> None:
    if isinstance(holder, set):
        holder.discard(key)
    elif isinstance(holder, dict | BaseModel):
        (holder if isinstance(holder, dict) else _table(holder, key)).pop(key, None)
    elif hasattr(holder, key):
        object.__delattr__(holder, key)


def _table(model: Any, key: str) -> Any:
    if key in type(model).model_fields:
        return vars(model)
    is_private = key in model.__private_attributes__
    return model.__pydantic_private__ if is_private else model.__pydantic_extra__


def follow(value: Any, path: Path) -> Any:
    for key in path:
        if isinstance(value, set):
            value = dict.fromkeys(value)
        value = value[key] if isinstance(value, list | dict) else getattr(value, key)
    return value


def pack(value: Any, shared: Mapping[int, Path] = {}, above: tuple[int, ...] = ()) -> Packed:
    """`shared` says where objects lie in the state or deps, so that a replay can point at them."""
    if id(value) in shared:
        return ["at", shared[id(value)], pack(value)]
    if isinstance(value, Step | Join):
        return ["node", value.id]
    text = text_of(value)
    if text and (not shared or type(value) in ATOMS):
        return text
    held = dict(enumerate(value)) if type(value) is tuple else parts(value)
    if not held or id(value) in above or not (text or is_data(value)):
        return text or ["lost", type(value).__name__]
    inside = [[key, pack(item, shared, (*above, id(value)))] for key, item in held.items()]
    if text and all(isinstance(item, str) for _, item in inside):
        return text
    if type(value) is tuple:
        return ["tuple", inside]
    shell = copy.copy(value)
    for key in held:
        put(shell, key, None)
    return ["parts", text, inside] if (text := text_of(shell)) else ["lost", type(value).__name__]


def is_data(value: Any) -> bool:
    """False for agents, models and the like, whose credentials stay out of the journal."""
    return not type(value).__module__.startswith("pydantic_ai") or hasattr(value, "return_value")


def is_message(value: Any) -> bool:
    return type(value).__module__ == "pydantic_ai.messages"


def lost_in(packed: Packed) -> list[str]:
    """The types that a replay could not bring back."""
    match packed:
        case ["lost", kind]:
            return [kind]
        case ["parts" | "tuple", *_, inside]:
            return [kind for _, item in inside for kind in lost_in(item)]
    return []


def unpack(packed: Packed, roots: Any = None, node: Callable[[str], Any] = str) -> Any:
    match packed:
        case str():
            return kit.decode(packed)
        case ["node", id]:
            return node(id)
        case ["at", path, alone]:
            try:
                if pack(found := follow(roots, path)) == alone:
                    return found
            except (LookupError, AttributeError):
                pass
            return unpack(alone, roots, node)
        case ["tuple", inside]:
            return tuple(unpack(item, roots, node) for _, item in inside)
        case ["parts", shell, inside]:
            value = kit.decode(shell)
            for key, item in inside:
                put(value, key, unpack(item, roots, node))
            return value
    raise kit.unstorable_error("A step", packed[1], IF_UNSTORABLE)


def readable(value: Any, above: tuple[int, ...] = ()) -> Any:
    """The value, with the name of its type in place of each part that cannot be stored."""
    text = text_of(value, released=True)
    if text and "pydantic_ai.messages:" not in text:
        return value
    is_tuple = type(value) is tuple
    held = dict(enumerate(value)) if is_tuple else parts(value, any_object=not above, released=True)
    if is_message(value) and held:
        held = {name: held[name] for name in SAID if name in held} or None
    elif not is_data(value):
        held = None
    if held is None or id(value) in above:
        return value if text else f"<{type(value).__name__}>"
    inside = {str(key): readable(item, (*above, id(value))) for key, item in held.items()}
    return [type(value).__name__, inside]


def call_signature(*values: Any) -> str:
    """A digest that is the same when these are sent again."""
    return kit.fingerprint([readable(value) for value in values])
