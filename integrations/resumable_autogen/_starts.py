"""What a call started from. That is no part of its identity, as a clock or a store may change it.

But another start may mean that this is other work, so a replay does not pass over it in silence.
"""

import logging
from collections.abc import Iterator
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import BaseGroupChat

from resumable import Mismatch
from resumable import _seam as seam

from . import _seals as seals
from ._frames import Frame
from ._states import title

log = logging.getLogger("resumable")


async def compare(frame: Frame, runner: Any, state: Any) -> None:
    history = seals.history(state) if isinstance(state, dict) else ""
    now = {"history": history, "instructions": seam.fingerprint(list(_instructions(runner)))}
    if (first := await frame.recorded("basis", frame.address)) is None:
        await frame.session.jot("basis", frame.address, now)
    elif first != now:
        what = "another history" if first["history"] != history else "other instructions"
        if first["history"] != history and await frame.recorded("finished", frame.address):
            raise Mismatch(
                f"This run has already given this input to {title(runner)}, with {what}. Give each "
                "request a `resumable.run(id)` of its own, or keep the history with save_state().",
                id=frame.session.id,
            )
        log.warning(
            "Run %r gave this input to %s before, with %s, and replays those steps. If this is "
            "other work, give it another run id, name or input.",
            frame.session.run,
            title(runner),
            what,
        )


async def finish(frame: Frame) -> None:
    if frame.work.known_by_input:
        await frame.session.jot("finished", frame.address, True)


def _instructions(runner: Any) -> Iterator[str]:
    if isinstance(runner, AssistantAgent):
        yield from (one.content for one in runner._system_messages)
    elif isinstance(runner, BaseGroupChat):
        for member in sorted(runner._participants, key=lambda one: one.name):
            yield from _instructions(member)
