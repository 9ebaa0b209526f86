"""The key that `save_state` adds: a checksum, whose state it is, and where it stands."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from resumable import Corrupt, Invalid
from resumable import _seam as seam

KEY = "resumable"
# The field that holds each kind of state. A subclass may add others, which are its own affair.
CONTENTS = {
    "AssistantAgentState": "llm_context",
    "SocietyOfMindAgentState": "inner_team_state",
    "TeamState": "agent_states",
}
_IF_MEANT = "If that is meant, load `resumable_autogen.accept_state(state)`."
_NEW_ON_REPLAY = ("id", "created_at", "request_id")


class Position(NamedTuple):
    """Where a conversation stands."""

    conversation: str = ""  # its first turn
    turn: str = ""  # its last turn
    question: str = ""  # the handoff that waits for a person
    session: str = ""  # in which that was asked


def accept_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a saved state that `load_state` takes although you have changed it, or
    although another agent or team saved it.

    It must still be well formed, and a handoff that it waits on still takes only one answer.
    """
    if not isinstance(state, Mapping) or not _contents(state):
        raise Invalid(
            f"accept_state takes what an agent's or team's save_state() gave, not {state!r:.80}."
        )
    if KEY not in state:
        return dict(state)
    _, position = _read(state)
    return sealed(state, "", position._replace(turn=_content_turn(state, position.turn)))


def sealed(state: Mapping[str, Any], owner: str, position: Position) -> dict[str, Any]:
    checksum = _checksum(state, owner, position)
    return {**state, KEY: {"owner": owner, **position._asdict(), "checksum": checksum}}


def verified(state: Mapping[str, Any], owner: str) -> Position:
    """The position of a state that is unchanged and in the right hands."""
    if KEY not in state:
        return Position(turn=_content_turn(state, ""))
    saved_by, position = _read(state)
    if state[KEY].get("checksum") != _checksum(state, saved_by, position):
        raise Corrupt(f"This state has changed since it was saved, so it was refused. {_IF_MEANT}")
    if saved_by not in ("", owner):
        raise Invalid(f"This state was saved by {saved_by}, not by {owner}. {_IF_MEANT}")
    return position


def _read(state: Mapping[str, Any]) -> tuple[str, Position]:
    seal = state[KEY] if isinstance(state[KEY], Mapping) else {}
    fields: list[Any] = [seal.get(name) for name in ("owner", *Position._fields)]
    if not all(isinstance(field, str) for field in fields):
        raise Corrupt(f"The {KEY!r} key of this state is damaged. Load an intact copy.")
    return fields[0], Position(*fields[1:])


def _contents(state: Mapping[str, Any]) -> dict[str, Any]:
    return {field: state[field] for field in CONTENTS.values() if field in state}


def _checksum(state: Mapping[str, Any], owner: str, position: Position) -> str:
    return seam.checksum(_canonical([_contents(state), owner, position]).encode())


def _content_turn(state: Mapping[str, Any], after: str) -> str:
    """Stands for turns that the journal has not seen. A state with no message has had none."""
    text = _canonical(_contents(state), without=_NEW_ON_REPLAY)
    return seam.digest(after + text) if '"source":' in text else ""


def _canonical(value: Any, without: tuple[str, ...] = ()) -> str:
    """Text that is the same after a trip through JSON, which may reorder keys and drop a ".0"."""
    plain = json.loads(
        json.dumps(value, default=str, skipkeys=True),
        parse_float=lambda text: int(float(text)) if float(text).is_integer() else float(text),
        object_hook=lambda items: {key: items[key] for key in items if key not in without},
    )
    return json.dumps(plain, sort_keys=True)
