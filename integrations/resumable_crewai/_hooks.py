"""Where CrewAI is wrapped: its flows, its crews, and their streams and checkpoints."""

from collections.abc import Callable, Iterator
from typing import Any

from resumable._integration import Hook

from . import _checkpoints, _crews, _flows, _streams


def hooks() -> Iterator[Hook]:
    yield from _flows.hooks()
    yield from _crews.hooks()
    yield from _streams.hooks()
    yield from _checkpoints.hooks()


def adapt(target: Any, decorate: Callable[..., Any]) -> Any:
    adapted = _flows.adapt(target, decorate)
    return _crews.adapt(target, decorate) if adapted is None else adapted
