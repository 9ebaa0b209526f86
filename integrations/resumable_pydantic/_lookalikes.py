"""Agent calls that share a name and an input with another, and must not be taken for it."""

import uuid
from typing import Any

from resumable import Invalid, Mismatch
from resumable import _seam as seam

from ._models import has_replied
from ._questions import Slot
from ._values import likeness, log

_PROCESS, _MOST_PAUSED = uuid.uuid4().hex, 1000
# By session: the call that ended on deferred tool calls, and their questions.
_paused: dict[str, tuple[Any, list[Slot]]] = {}


async def check_agent(session: seam.Session, name: str, agent: Any, instructions: Any) -> None:
    """Instructions and tools may change in a deploy, which takes a new process."""
    said = [*(one.instruction for one in agent._instructions), *agent._system_prompts]
    said += instructions if isinstance(instructions, list | tuple) else [instructions]
    tools = sorted(agent._function_toolset.tools)
    setup = likeness([text for text in said if isinstance(text, str)], tools)
    first = None if session.is_new else await session.recorded("agent", "")
    if first is None:
        await session.jot("agent", "", {"setup": setup, "process": _PROCESS})
    elif first["setup"] != setup:
        problem = (
            f"{name} was called with this input earlier in this run, but with other instructions "
            "or tools. If this is other work, give the agent its own name, or the work its own "
            "run id."
        )
        if first["process"] == _PROCESS:
            raise Mismatch(f"{problem} If it is a retry, pin the instructions with @fork_point.")
        log.warning("%s It is taken for a retry, so finished steps are skipped.", problem)


def note_ending(session: seam.Session, call: Any, asked: list[Slot]) -> None:
    _paused.pop(session.id, None)
    if asked:
        _paused[session.id] = call, asked
        if len(_paused) > _MOST_PAUSED:
            del _paused[next(iter(_paused))]


async def check_no_answer_waits(session: seam.Session, name: str, call: Any) -> None:
    """Made again without leaving the run, a call that paused would start over as new work."""
    earlier = [asked for id, (one, asked) in _paused.items() if one == call and id != session.id]
    if not earlier or await has_replied(session, 1):
        return
    for slot in (slot for asked in earlier for slot in asked):
        if await slot.answer() and not (
            await slot.is_resumed() or await has_replied(slot.session, slot.turn + 1)
        ):
            raise Invalid(
                f"{name} has paused on this same call, and has its answer. A second call would "
                "start over. Resume the first, with its messages as message_history and "
                "deferred_tool_results=DeferredToolResults(). Give other work its own run id."
            )
