"""Which entity to restore from a checkpoint's JSON.

One that was written without the patch, or by release 0.1.0, can hold unrelated ones. Its record of
events shows which of them ran, and inside which other.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from resumable import Invalid

FLOW_NAME = "resumable_flow"  # the key under which the patch saves a flow's name

Json = dict[str, Any]


def choose_kickoff(kind: str, data: Json) -> Json | None:
    """The crew or agent. If there is none, CrewAI says so."""
    saved = [one for one in data["entities"] if one.get("entity_type") == kind]
    if not saved:
        return None
    return _outermost(kind, saved, _events(data), lambda one: one["checkpoint_kickoff_event_id"])


def choose_flow(definition: Any, data: Json) -> Json | None:
    """The flow with this definition's name, or else one of an earlier version of its class."""
    events = _events(data)
    saved: list[Json] = [one for one in data["entities"] if one.get("entity_type") == "flow"]
    if not saved:
        return None
    saved = [one for one in saved if one.get("executor_type") != "agent"]  # not an agent's own loop
    calls = defaultdict(list)
    for event in events.values():
        if event.get("type") in ("method_execution_started", "method_execution_finished"):
            calls[_id(event.get("state"))].append(event)

    def calls_of(flow: Json) -> list[Json]:
        return calls[_id(flow.get("checkpoint_state"))]

    def is_named(flow: Json) -> bool:
        names = [flow[FLOW_NAME]] if FLOW_NAME in flow else [c["flow_name"] for c in calls_of(flow)]
        return definition.name in names

    def methods(flow: Json) -> set[str]:
        begun = (call["method_name"] for call in calls_of(flow))
        return {*begun, *(flow.get("checkpoint_completed_methods") or ())}

    def start(flow: Json) -> Any:
        return next((call["parent_event_id"] for call in reversed(calls_of(flow))), None)

    found = [one for one in saved if is_named(one)]
    known = set(definition.methods)  # empty for `Flow` itself, which stands for any flow
    if any(FLOW_NAME in one for one in saved) and (found or not known):
        return (found or saved)[0]
    ran = [one for one in saved if methods(one) or FLOW_NAME in one or len(saved) == 1]
    found = found or [one for one in ran if not known or methods(one) <= known]
    if not any(event.get("flow_name") == definition.name for event in events.values()):
        # No flow had this name, so the class was renamed or subclassed, and its methods may differ.
        found = found or [one for one in ran if len(saved) == 1 or methods(one) & known]
    trigger = data.get("trigger")
    if trigger in ("flow_created", "flow_started"):  # then the writer may have run nothing yet
        begun = [e for e in events.values() if e.get("type") == trigger]
        if sum(event.get("flow_name") == definition.name for event in begun) > len(found):
            found += [one for one in saved if one not in ran and one.get("checkpoint")]
    if not found:
        raise Invalid(
            f"This checkpoint holds no flow that ran as {definition.name}, so nothing was "
            "restored. Restore it with the class that wrote it."
        )
    return _outermost("flow", found, events, start)


def _events(data: Json) -> dict[str, Json]:
    nodes = (data.get("event_record") or {}).get("nodes", {})
    return {id: node["event"] for id, node in nodes.items()}


def _id(state: Any) -> str:
    return str(state.get("id") if isinstance(state, dict) else None)


def _outermost(
    kind: str, found: list[Json], events: dict[str, Json], start: Callable[[Json], Any]
) -> Json:
    """The first, if all the others ran inside it. `start` gives the event that began one."""
    first, *others = found
    for other in others:
        parents, at = set(), start(other)
        while at in events and at not in parents:
            parents.add(at)
            at = events[at].get("parent_event_id")
        if start(first) not in parents:
            raise Invalid(
                f"This checkpoint holds {len(found)} {kind}s and does not say which one wrote it, "
                "so nothing was restored. If it ran inside a flow, restore that flow. If it ran "
                "with the patch, kick it off again with the same id and inputs. Or else copy the "
                'checkpoint, and leave only the right one in its "entities".'
            )
    return first
