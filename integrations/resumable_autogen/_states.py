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
from ._seals import Position

_INNER = ContextVar("resumable.autogen.inner_state", default=False)
_ATTRIBUTE = "_resumable"


@dataclass
class Standing:
    """What we know of an agent or team that has run protected, or has been loaded."""

    position: Position = field(default_factory=Position)
    running: int = 0
    # The turn that last failed, and the snapshots from which to try it again.
    failed: tuple[str, list[tuple[Any, Any]]] = ("", [])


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
    return state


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
    if _INNER.get() or _ATTRIBUTE not in vars(runner):
        return state
    return seals.sealed(state, title(runner), standing(runner).position)


async def load(kind: str, wrapped: Any, runner: Any, args: Any, kwargs: Any) -> None:
    state = args[0] if args else kwargs.get("state")
    _check_shape(kind, runner, state)
    if _INNER.get() or getattr(runner, "_is_running", False):
        await wrapped(*args, **kwargs)
        return
    position = seals.verified(state, title(runner))
    before = await snapshot(runner)
    try:
        with _unsealed():
            await wrapped(*args, **kwargs)
    except (Invalid, ValueError, LookupError, TypeError, AttributeError) as error:
        await rewind([(runner, before)])
        raise _malformed(runner, str(error.__cause__ or error)) from error
    vars(runner)[_ATTRIBUTE] = Standing(position)


def _check_shape(kind: str, runner: Any, state: Any) -> None:
    """Every field has a default, so stock takes almost anything for an empty history."""
    name = seals.CONTENTS[kind]
    if not isinstance(state, Mapping) or not isinstance(state.get(name), Mapping):
        found = state.get("type", "dict") if isinstance(state, Mapping) else type(state).__name__
        raise _malformed(runner, f"{kind} is needed, and this {found} has no {name!r}")
    if name == "llm_context" and "messages" not in state[name]:
        context = type(runner.model_context)
        if context.load_state is ChatCompletionContext.load_state:
            raise _malformed(runner, "its 'llm_context' has no 'messages'")


def _malformed(runner: Any, why: str) -> Invalid:
    return Invalid(
        f"This state does not fit {title(runner)}, so nothing was loaded: {why:.500}. Pass what "
        "its save_state() gave. To clear a history, reset it."
    )


async def reset(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> None:
    await wrapped(*args, **kwargs)
    forget(runner)
