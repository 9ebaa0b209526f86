"""A checkpoint restores the flow, crew or agent that wrote it.

CrewAI writes every one that its event bus has seen, even those that were only constructed, and
restores the first of the right type. So we write only the writer, what it runs inside, and the
crews and agents that a flow has started.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from crewai.events.event_bus import crewai_event_bus
from crewai.flow.runtime import Flow
from crewai.state import checkpoint_listener
from crewai.state.runtime import RuntimeState
from crewai.task import Task

from resumable import _integration as kit
from resumable._integration import Hook

from ._checkpoints_choice import FLOW_NAME, choose_flow, choose_kickoff

_LISTENER = "crewai.state.checkpoint_listener:"
_DUMP_RETRIES = 10

# The flows, crews and agents that this code runs inside, outermost first.
_RUNNING: ContextVar[tuple[Any, ...]] = ContextVar("resumable.crewai.running", default=())
# Each of those flows, with the crews and agents that have begun inside it, by their `id()`.
_STARTED: ContextVar[tuple[tuple[Any, dict[int, Any]], ...]] = ContextVar(
    "resumable.crewai.started", default=()
)
# What emitted the event that is being checkpointed.
_SOURCE: ContextVar[Any] = ContextVar("resumable.crewai.source", default=None)
# While a checkpoint is being restored, this picks an entity from its JSON.
_CHOOSE: ContextVar[Callable[[Any], Any] | None] = ContextVar(
    "resumable.crewai.choose", default=None
)


def hooks() -> Iterator[Hook]:
    yield Hook(f"{_LISTENER}_should_checkpoint", _should_checkpoint, ("source",))
    yield Hook(f"{_LISTENER}_do_checkpoint", _do_checkpoint, ("state", "cfg"))
    yield Hook(f"{_LISTENER}_find_checkpoint", None, ("source",))
    yield Hook("crewai.state.runtime:_migrate", _put_choice_first, ("data",))
    yield Hook("crewai.flow.runtime:Flow.from_checkpoint", _restore_flow, ("config",))
    for owner in ("crewai.crew:Crew", "crewai.agents.agent_builder.base_agent:BaseAgent"):
        yield Hook(f"{owner}.from_checkpoint", _restore_crew_or_agent, ("config",))


@contextlib.contextmanager
def running(entity: Any) -> Iterator[None]:
    """Wrap a kickoff. An outermost one takes over no other's events or checkpoint branch."""
    around, state = _RUNNING.get(), crewai_event_bus.runtime_state
    if not around and state and state.root and state.root[0] is not entity:
        crewai_event_bus.set_runtime_state(RuntimeState(root=[]))
    is_saved = hasattr(entity, "entity_type")  # a LiteAgent is not
    flows = _STARTED.get()
    if isinstance(entity, Flow):
        flows = (*flows, (entity, {}))
    elif is_saved:
        for _, started in flows:
            started[id(entity)] = entity
    with (
        kit.setting(_RUNNING, (*around, entity) if is_saved else around),
        kit.setting(_STARTED, flows),
    ):
        yield


class _Narrowed:
    """A runtime state that is written with only these entities."""

    def __init__(self, state: Any, root: list[Any]) -> None:
        self._whole, self.root = state, root

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def model_dump(self, **options: Any) -> Any:
        data = kit.replaced(self._whole, root=self.root).model_dump(**options)
        for entity, saved in zip(self.root, data["entities"], strict=True):
            if isinstance(entity, Flow):
                saved[FLOW_NAME] = entity._definition.name
        return data


def _writer(state: Any) -> Any:
    """A task is saved as part of its agent, and a crew's agent as part of the crew."""
    emitter = _SOURCE.get()
    source: Any = emitter.agent if isinstance(emitter, Task) else emitter
    if source.entity_type != "agent" or any(one is source for one in _RUNNING.get()):
        return source
    return next((one for one in (*_RUNNING.get(), *state.root) if one is source.crew), source)


def _entities(writer: Any, location: str) -> list[Any]:
    """One of each kind. Where nested ones share a location, it belongs to the outermost."""

    def writes_here(entity: Any) -> bool:
        config = checkpoint_listener._find_checkpoint(entity)
        return config is not None and config.location == location

    kinds: dict[tuple[str, str], Any] = {}
    for one in (*filter(writes_here, _RUNNING.get()), writer, *_RUNNING.get()):
        name = one._definition.name if isinstance(one, Flow) else ""
        kinds.setdefault((one.entity_type, name), one)
    return list(kinds.values())


def _started_by(writer: Any, beside: list[Any]) -> list[Any]:
    """Copies, since CrewAI marks a crew that it saves, and its next kickoff then skips tasks."""
    taken = {one.entity_type for one in beside}
    started = next((list(ones.values()) for flow, ones in _STARTED.get() if flow is writer), [])
    return [copy.copy(one) for one in started if one.entity_type not in taken]


def _should_checkpoint(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """CrewAI loads a checkpoint into blank flows with new ids. Those must not be checkpointed, or
    the id by which we know the work is lost."""
    _SOURCE.set(args[0])  # each event's handlers run in a context of their own
    return None if _CHOOSE.get() else wrapped(*args, **kwargs)


def _do_checkpoint(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """CrewAI dumps its state on one thread while others add events to it. When they collide,
    pydantic panics before anything is written, and that would end the flow."""
    state, config, *rest = args
    if _SOURCE.get() is not None:  # a direct call has no event, and so no writer
        writer = _writer(state)
        entities = _entities(writer, config.location)
        state = _Narrowed(state, entities + _started_by(writer, entities))
    write = partial(wrapped, state, config, *rest, **kwargs)
    for _ in range(_DUMP_RETRIES):
        try:
            return write()
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # the class cannot be imported
                raise
    return write()


def _put_choice_first(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    data, choose = wrapped(*args, **kwargs), _CHOOSE.get()
    if choose and (chosen := choose(data)):
        data["entities"].sort(key=lambda entity: entity is not chosen)
    return data


def _restore_flow(wrapped: Any, cls: Any, args: Any, kwargs: Any) -> Any:
    """CrewAI copies from a blank flow, which it leaves on the bus, and forgets its name."""
    definition = kwargs.get("definition") or cls.flow_definition()
    with kit.setting(_CHOOSE, partial(choose_flow, definition)):
        flow = wrapped(*args, **kwargs)
    if state := crewai_event_bus.runtime_state:
        blank = next(entity for entity in state.root if isinstance(entity, Flow))
        if blank.name:
            flow.name = blank.name
            flow._definition = flow._definition.model_copy(update={"name": blank.name})
        state.root[:] = [flow, *(e for e in state.root if e is not blank and e is not flow)]
        crewai_event_bus.set_runtime_state(state)
    return flow


def _restore_crew_or_agent(wrapped: Any, cls: Any, args: Any, kwargs: Any) -> Any:
    with kit.setting(_CHOOSE, partial(choose_kickoff, cls.model_fields["entity_type"].default)):
        return wrapped(*args, **kwargs)
