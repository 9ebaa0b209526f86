"""Saving, checking and rewinding the state of agents and teams."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from autogen_agentchat.teams import BaseGroupChat, SelectorGroupChat
from autogen_core import AgentId
from autogen_core.model_context import ChatCompletionContext

from resumable import Invalid

from . import _seals as seals
from ._frames import CURRENT, Step
from ._seals import Position
from ._values import is_stock

_INNER = ContextVar("resumable.autogen.inner_state", default=False)
_ATTRIBUTE = "_resumable"


@dataclass
class Standing:
    """What we know of an agent or team that has run protected, or has been loaded."""

    position: Position = field(default_factory=Position)
    running: int = 0
    # The turn that last failed, and the snapshots from which to try it again.
    failed: tuple[str, list[tuple[Any, Any]]] = ("", [])
    is_rewound: bool = False  # its last call was stopped, and its task taken back


def standing(runner: Any) -> Standing:
    found: Standing = vars(runner).setdefault(_ATTRIBUTE, Standing())
    return found


def handoff_of(runner: Any) -> str:
    """The question that an agent or team waits on, if any."""
    return standing(runner).position.question if _ATTRIBUTE in vars(runner) else ""


def forget(runner: Any) -> None:
    vars(runner).pop(_ATTRIBUTE, None)


def title(runner: Any) -> str:
    if isinstance(runner, BaseGroupChat):
        return f"the team of {', '.join(sorted(runner._participant_names))}"
    return f"the agent {runner.name}"


@contextlib.contextmanager
def _unsealed() -> Iterator[None]:
    """Only the outermost state has a seal."""
    token = _INNER.set(True)
    try:
        yield
    finally:
        _INNER.reset(token)


async def snapshot(runner: Any) -> Any:
    with _unsealed():
        state = await runner.save_state()
    # GraphFlow hands out its live tables. Messages are fresh copies, and too many to copy again.
    if isinstance(runner, BaseGroupChat):
        manager = state.get("agent_states", {}).get(runner._group_chat_manager_name, {})
        if "enqueued_any" in manager:
            manager["enqueued_any"] = copy.deepcopy(manager["enqueued_any"])
    return _detached(state)


def _detached(state: Any) -> Any:
    """A custom agent may hand out the lists that it goes on changing."""
    if not isinstance(state, dict):
        return state
    stock = seals.CONTENTS.values()
    return {field: one if field in stock else _copied(one) for field, one in state.items()}


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(one) for key, one in value.items()}
    if type(value) is list:
        return [_copied(one) for one in value]
    return set(value) if type(value) is set else value


async def restore(runner: Any, state: Any) -> None:
    with _unsealed():
        await runner.load_state(state)


async def rewind(snapshots: list[tuple[Any, Any]]) -> None:
    """Put agents and teams back as they were, so that trying again is a clean replay."""
    for runner, state in reversed(snapshots):
        await restore(runner, state)
        await _clear_unsaved(runner)


async def _clear_unsaved(team: Any) -> None:
    if not isinstance(team, BaseGroupChat):
        return
    manager: Any = await team._runtime.try_get_underlying_agent_instance(
        AgentId(team._group_chat_manager_topic_type, team._team_id)
    )
    manager._active_speakers.clear()
    while not team._output_message_queue.empty():
        team._output_message_queue.get_nowait()
    if team._termination_condition is not None:
        await team._termination_condition.reset()
    if isinstance(team, SelectorGroupChat):  # whose `load_state` adds to its context
        await manager._model_context.clear()
        await manager.load_state(await manager.save_state())
    for participant in team._participants:
        await _clear_unsaved(participant)


async def save(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    with _unsealed():
        state = await wrapped(*args, **kwargs)
    if _INNER.get() or _ATTRIBUTE not in vars(runner) or not isinstance(state, Mapping):
        return state
    position = standing(runner).position
    if isinstance(step := CURRENT.get(), Step) and step.runner is runner:
        # A custom agent that stores itself as it ends. What it is sent next is another turn.
        position = Position(position.conversation or step.turn, step.turn)
    return seals.sealed(_detached(state), title(runner), position)


async def load(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> None:
    state = args[0] if args else kwargs.get("state")
    if is_stock(wrapped) and (field := seals.CONTENTS.get(wrapped.__qualname__.split(".")[0])):
        _check_shape(field, runner, state)
    if _INNER.get() or getattr(runner, "_is_running", False) or not isinstance(state, Mapping):
        await wrapped(*args, **kwargs)
        return
    position = seals.verified(state, title(runner))
    if seals.KEY in state:
        state = {field: one for field, one in state.items() if field != seals.KEY}
        args, kwargs = ((state, *args[1:]), kwargs) if args else ((), kwargs | {"state": state})
    before = await snapshot(runner)
    try:
        with _unsealed():
            await wrapped(*args, **kwargs)
    except (Invalid, ValueError, LookupError, TypeError, AttributeError) as error:
        await rewind([(runner, before)])
        raise _malformed(runner, str(error.__cause__ or error)) from error
    vars(runner)[_ATTRIBUTE] = Standing(position)


def _check_shape(name: str, runner: Any, state: Any) -> None:
    """Every field has a default, so stock takes almost anything for an empty history."""
    if not isinstance(state, Mapping) or not isinstance(state.get(name), Mapping):
        found = state.get("type", "dict") if isinstance(state, Mapping) else type(state).__name__
        raise _malformed(runner, f"this {found} has no {name!r}")
    if name == "llm_context" and "messages" not in state[name]:
        context = type(runner.model_context)
        if context.load_state is ChatCompletionContext.load_state:
            raise _malformed(runner, "its 'llm_context' has no 'messages'")


def _malformed(runner: Any, why: str) -> Invalid:
    return Invalid(
        f"This state does not fit {title(runner)}, so nothing was loaded: {why:.500}. Pass what "
        "its save_state() gave. To clear a history, reset it."
    )


async def reset(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    result = await wrapped(*args, **kwargs)
    forget(runner)
    return result
