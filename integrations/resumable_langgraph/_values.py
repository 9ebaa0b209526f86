"""LangGraph's values, as the journal keeps and compares them."""

import dataclasses
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from resumable import Invalid
from resumable import _seam as seam

PLAIN = JsonPlusSerializer()
_PACKED = "__langgraph_serialized__"


def pack(serde: Any, value: Any) -> Any:
    """What a step returned. If it cannot be serialized, the fact that it returned still counts."""
    try:
        return list(serde.dumps_typed(value))
    except Exception as error:
        return type(error).__name__


def unpack(serde: Any, packed: Any, name: str) -> Any:
    if isinstance(packed, str):
        raise Invalid(
            f"{name} has returned before, so it will not run again, but LangGraph could not "
            f"serialize its output ({packed}). Make it return plain data, and start a new run."
        )
    return serde.loads_typed(tuple(packed))


def to_answer(value: Any) -> Any:
    """An answer stays readable if it can, so that `resumable answer` can match it."""
    return value if seam.is_storable(value) else {_PACKED: list(PLAIN.dumps_typed(value))}


def from_answer(value: Any) -> Any:
    if isinstance(value, dict) and _PACKED in value:
        return PLAIN.loads_typed(tuple(value[_PACKED]))
    return value


def key(*parts: Any) -> str:
    """A digest of strings and numbers."""
    return seam.digest(repr(parts))


def likeness(value: Any) -> str:
    """A digest that is the same when an input is sent again."""
    return seam.fingerprint(_comparable(value))


def _comparable(value: Any) -> Any:
    if isinstance(value, BaseMessage):  # LangGraph gives it a random id, in place
        return [value.type, _comparable({**vars(value), "id": None})]
    if isinstance(value, dict):
        return {repr(name): _comparable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: _comparable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields"):
        return _comparable(dict(value))
    if value is None or isinstance(value, str | int | float) or seam.is_storable(value):
        return value
    return [type(value).__name__, pack(PLAIN, value)]
