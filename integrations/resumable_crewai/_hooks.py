"""Where CrewAI is wrapped: its flows and its crews."""

from collections.abc import Callable, Iterator
from typing import Any

from resumable._seam import Hook

from . import _crews, _flows


def hooks() -> Iterator[Hook]:
    yield from _flows.hooks()
    yield from _crews.hooks()


def adapt(target: Any, decorate: Callable[[Any], Any]) -> Any:
    adapted = _flows.adapt(target, decorate)
    return _crews.adapt(target, decorate) if adapted is None else adapted
