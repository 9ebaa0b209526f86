"""A flow's state as the journal keeps it: an image, which is a copy of each of its fields."""

import contextlib
import copy
from typing import Any

from pydantic import BaseModel, ValidationError

from resumable import Invalid
from resumable import _seam as seam

Image = dict[Any, Any]

HAS_RUN = "_resumable_has_run"
_LOST = "__unstorable__"
# What CrewAI keeps beside the state. An image names these with a tuple, which no field can be.
_BESIDE = (
    "human_feedback_history",
    "last_human_feedback",
    "_assistant_reply_appended",
    "_turn_classified_intent",
)
_PROGRESS = (
    "_completed_methods",
    "_fired_or_listeners",
    "_is_execution_resuming",
    "_method_call_counts",
    "_method_execution_counts",
    "_pending_events",
)


def keep(value: Any) -> Any:
    """A copy to store, or a mark if the journal cannot hold the value."""
    if seam.is_storable(value):
        return copy.deepcopy(value)
    return {_LOST: [type(value).__name__, id(value)]}


def is_lost(kept: Any) -> bool:
    return type(kept) is dict and _LOST in kept


def revive(kept: Any, what: str) -> Any:
    if is_lost(kept):
        raise Invalid(
            f"{what} was a {kept[_LOST][0]}, which the journal cannot hold, and the method that "
            "made it will not run again. Use plain data or `resumable.register`, and a new id."
        )
    return copy.deepcopy(kept)


def same(one: Any, other: Any) -> bool:
    try:
        return type(one) is type(other) and bool(one == other)
    except Exception:  # arrays
        return seam.fingerprint(one) == seam.fingerprint(other)


def _state_of(flow: Any) -> Any:
    return flow.__pydantic_private__["_state"]  # `flow.state` would count as a use


def _fields(state: Any) -> dict[Any, Any]:
    if isinstance(state, dict):
        return dict(state)
    return {**vars(state), **(state.__pydantic_extra__ or {}), **(state.__pydantic_private__ or {})}


def image_of(flow: Any, earlier: Image | None = None) -> Image:
    """Fields that have not changed since `earlier` share its copies: comparing is far cheaper."""
    fields = _fields(_state_of(flow)) | {("flow", n): getattr(flow, n, None) for n in _BESIDE}
    while True:
        try:
            return {name: _copy(name, value, earlier) for name, value in fields.items()}
        except RuntimeError as error:  # a method on another thread was writing
            if "during iteration" not in str(error):
                raise


def _copy(name: Any, value: Any, earlier: Image | None) -> Any:
    with contextlib.suppress(Invalid):  # it has no fingerprint, so it has changed
        if earlier and name in earlier and same(earlier[name], value):
            return earlier[name]
    return keep(value)


def difference(old: Image, new: Image) -> tuple[Image, list[Any]]:
    """The fields that were set, and those that were deleted."""
    changed = {k: value for k, value in new.items() if k not in old or not same(old[k], value)}
    return changed, [name for name in old if name not in new]


def preset(flow: Any) -> Image:
    """The fields that the caller has set on a flow that has not run yet."""
    if vars(flow).get(HAS_RUN) or flow._method_outputs:
        return {}
    one, other = (_fields(flow._create_initial_state()) for _ in range(2))
    return {
        name: value
        for name, value in _fields(_state_of(flow)).items()
        if name not in one or (same(one[name], other[name]) and not same(one[name], value))
    }


def apply(flow: Any, changed: Image, deleted: list[Any]) -> None:
    state = _state_of(flow)
    for name, kept in changed.items():
        value = revive(kept, f"The state's {name}")
        if name in [("flow", one) for one in _BESIDE]:
            setattr(flow, name[1], value)
        else:
            _home(state, name)[name] = value
    for name in deleted:
        _home(state, name).pop(name, None)


def _home(state: Any, name: Any) -> Any:
    if isinstance(state, dict):
        return state
    if name in state.__private_attributes__:
        return state.__pydantic_private__
    extra = state.__pydantic_extra__
    return vars(state) if extra is None or name in type(state).model_fields else extra


def reset(flow: Any, image: Image) -> None:
    """Go back to an image. What it could not hold, such as a client, stays as it is."""
    changed, deleted = difference(image_of(flow), image)
    changed = {name: kept for name, kept in changed.items() if not is_lost(kept)}
    apply(flow, changed, deleted if isinstance(_state_of(flow), dict) else [])


def snapshot(flow: Any) -> dict[str, Any]:
    """The state, and how far CrewAI has come."""
    return {
        "state": image_of(flow),
        "progress": {name: copy.deepcopy(getattr(flow, name)) for name in _PROGRESS},
        "outputs": [{k: keep(v) for k, v in one.items()} for one in flow._method_outputs],
    }


def restore(flow: Any, saved: dict[str, Any]) -> None:
    reset(flow, saved["state"])
    for name, value in saved["progress"].items():
        setattr(flow, name, copy.deepcopy(value))
    flow._method_outputs = [
        {name: None if is_lost(kept) else kept for name, kept in one.items()}
        for one in saved["outputs"]
    ]


def check(flow: Any, image: Image, changed: Image, method: str) -> None:
    """Refuse the changes of a method, if the state could not be loaded again."""
    state = _state_of(flow)
    if not changed or not isinstance(state, BaseModel):
        return
    live = _fields(state)
    fields = {
        name: live[name] if is_lost(image[name]) else copy.deepcopy(image[name])
        for name in type(state).model_fields
        if name in image and name in live
    }
    try:
        _validate(type(state), fields, set(changed))
    except ValidationError as error:
        raise Invalid(
            f"{method} left the flow's state invalid, so its changes were not stored. Fix it and "
            f"run the flow again. {error}"
        ) from error


def _validate(model: type[BaseModel], fields: dict[str, Any], changed: set[Any]) -> None:
    # Pydantic checks no default, so a field that still has its own is not to blame.
    declared = model.model_fields
    changed = {k for k in changed & fields.keys() if not same(fields[k], declared[k].default)}
    try:
        model.model_validate(fields, by_alias=False, by_name=True)
    except ValidationError as error:
        if any(not one["loc"] or one["loc"][0] in changed for one in error.errors()):
            raise
    inside = [fields[name] for name in changed]
    while inside:  # nor does it look into a model that it is handed
        value = inside.pop()
        if isinstance(value, BaseModel) and not type(value).__module__.startswith("crewai."):
            own = {k: v for k, v in vars(value).items() if k in type(value).model_fields}
            _validate(type(value), own, set(own))
        elif isinstance(value, dict | list | tuple):
            inside.extend(value.values() if isinstance(value, dict) else value)
