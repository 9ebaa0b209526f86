"""CrewAI's values, as the journal keeps and compares them."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from resumable import Invalid
from resumable import _seam as seam


def pack(value: Any) -> Any:
    """What a step returned. If it cannot be stored, the fact that it returned still counts."""
    return [value] if seam.is_storable(value) else type(value).__name__


def unpack(packed: Any, name: str) -> Any:
    if isinstance(packed, str):
        raise Invalid(
            f"{name} has returned before, so it will not run again, but its output ({packed}) "
            "could not be stored. Make it plain data or `resumable.register` its types, and "
            "start a new run."
        )
    return packed[0]


def likeness(value: Any) -> str:
    """A digest that is the same when an input is sent again."""
    return seam.fingerprint(_comparable(value))


def _comparable(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _comparable(dict(value))
    if isinstance(value, Mapping):
        return {repr(name): _comparable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    return value if seam.is_storable(value) else type(value).__name__
