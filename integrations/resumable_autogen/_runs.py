"""A call that the app makes to an agent or team: which piece of work it is, and how it ends."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NamedTuple

from autogen_agentchat.base import Response
from autogen_agentchat.messages import HandoffMessage

from resumable import Invalid, Mismatch, Paused, ResumableError
from resumable import _seam as seam

from . import _handoffs as handoffs
from . import _starts as starts
from . import _states as states
from ._frames import CURRENT, Emit, Frame, Work, turn_at
from ._seals import Position
from ._values import pack, said, unpack

log = logging.getLogger("resumable")

_NAME = "AutoGen"


class Request(NamedTuple):
    """`play(frame, messages)` runs it and gives its last item. With no frame, it runs as stock."""

    runner: Any
    messages: list[Any] | None
    emit: Emit
    play: Callable[[Frame | None, list[Any] | None], Coroutine[Any, Any, Any]]

    def key(self, after: str = "") -> str:
        return seam.fingerprint([states.title(self.runner), said(self.messages or []), after])


async def perform(request: Request) -> Any:
    """Run a request as one piece of work, or as on stock if nothing says which."""
    enclosed = seam.current_place() is not None
    try:
        if enclosed:
            return await _once_in_run(request)
        return await _next_turn(request, None)
    except Paused as paused:
        if enclosed:
            raise seam.Pause(paused.questions) from None
        raise


@contextlib.asynccontextmanager
async def _holding(session: seam.Session, runner: Any) -> AsyncIterator[None]:
    async with session:
        yield
        now = states.standing(runner).position
        await session.close(paused=now.session == session.id and await handoffs.is_open(now))


async def _once_in_run(request: Request) -> Any:
    """A retry is known by its input alone, as the conversation may have moved on since."""
    session = await seam.open_session(_NAME, request.key(), counted=True)
    assert session is not None
    async with _holding(session, request.runner):
        if CURRENT.get() is not None:  # in a tool or custom agent, so no turn of a conversation
            return await _play(request, Work(session), "")
        now = states.standing(request.runner).position
        start = None if session.is_new else await session.recorded("start", "")
        if start is None:
            await session.jot("start", "", [now.conversation, now.turn, now.question])
        elif start[0] and now.conversation not in ("", start[0]):
            raise Mismatch(
                f"This run gave this input to {states.title(request.runner)} in another "
                "conversation. Give each conversation's work a run id of its own.",
                id=session.id,
            )
        elif start[1] != now.turn and (ended := await session.recorded("end", "")):
            return await _retell(unpack(ended), request.emit)
        elif start[2] != now.question:
            raise Mismatch(
                f"This run gave this input to {states.title(request.runner)} and did not finish. "
                "Since then a handoff has been answered or asked, so the input would mean "
                "something else. Load the state that it began with, or use a new run id.",
                id=session.id,
            )
        last = await _next_turn(request, session)
        await session.jot("end", "", last and pack(last))
        return last


async def _retell(last: Any, emit: Emit) -> Any:
    for message in (last.inner_messages or []) if isinstance(last, Response) else last.messages:
        await emit(message)
    return last


async def _next_turn(request: Request, held: seam.Session | None) -> Any:
    runner = request.runner
    if states.handoff_of(runner):
        messages = request.messages or await handoffs.answer_given(states.handoff_of(runner))
        if messages:
            return await _answer(request._replace(messages=messages), held)
    elif not request.messages and states.standing(runner).is_rewound:
        raise Invalid(
            f"The last call to {states.title(runner)} was stopped and taken back, so it cannot go "
            "on with no task. Repeat that call with the same task, under the same run id."
        )
    if held is not None:
        return await _turn(request, Work(held), "")
    standing = states.standing(runner)
    after = standing.position.turn
    # From one state, one input is one turn, however often that state is loaded.
    counted = not after or standing.running > 0
    standing.running += 1
    try:
        session = await seam.open_session(_NAME, request.key(after), counted=counted)
        if session is None:
            states.forget(runner)
            return await request.play(None, request.messages)
        async with _holding(session, runner):
            return await _turn(request, Work(session, known_by_input=not after), "")
    finally:
        standing.running -= 1


async def _answer(request: Request, held: seam.Session | None) -> Any:
    """What follows an answer lies beside its question, so every run id finds it there."""
    position = states.standing(request.runner).position
    async with contextlib.AsyncExitStack() as stack:
        if held is None or held.id != position.session:
            held = await seam.rejoin_session(position.session)
            await stack.enter_async_context(_holding(held, request.runner))
        address, is_first = await handoffs.claim(position, request.messages or [])
        work = Work(held)
        try:
            return await _turn(request, work, address)
        except ValueError as error:  # as a swarm raises for a target that it does not have
            if is_first and not work.acted:
                await handoffs.give_back(position.question, str(error))
            raise


async def _turn(request: Request, work: Work, address: str) -> Any:
    """Play a request, and move the conversation on."""
    runner = request.runner
    before = states.standing(runner).position
    is_reply = any(isinstance(one, HandoffMessage) for one in request.messages or ())
    if is_reply and before.turn and not before.conversation:
        log.warning(
            "The state of %s was loaded without its 'resumable' key, so if this input answers a "
            "handoff, nothing ensures that it is spent once. Store all that save_state() gives.",
            states.title(runner),
        )
    last = await _play(request, work, address)
    if before.question and not address:
        await seam.withdraw(before.question, "the conversation went on without an answer")
    turn = turn_at(work.session, address)
    question = await handoffs.ask(work.session, turn, runner, last)
    states.standing(runner).position = Position(
        before.conversation or turn, turn, question, question and work.session.id
    )
    return last


async def _play(request: Request, work: Work, address: str) -> Any:
    standing, attempt = states.standing(request.runner), work.session.id + address
    (failed, snapshots), standing.failed = standing.failed, ("", [])
    if failed == attempt:
        await states.rewind(snapshots)
    standing.is_rewound = False
    frame = Frame(work, None, address)
    try:
        last = await frame.run(lambda: request.play(frame, request.messages))
    except BaseException as error:
        work.ended = True
        if isinstance(error, Exception):
            await work.drain()
        if not isinstance(error, ResumableError):  # stock keeps the half turn, and so do we
            standing.failed = attempt, frame.snapshots
            raise
        await states.rewind(frame.snapshots)
        standing.is_rewound = bool(request.messages)
        if isinstance(frame.stop, Paused):
            raise seam.Pause(list(work.questions.values())).at_boundary() from None
        if frame.stop is not error and isinstance(frame.stop, ResumableError):
            raise frame.stop from None
        raise
    await starts.finish(frame)
    if outer := CURRENT.get():
        outer.snapshots += frame.snapshots
    return last
