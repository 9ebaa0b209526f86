"""Which piece of work a kickoff or an answer belongs to, and taking it as far as it goes.

A flow's id names a run. Each kickoff that is not a retry is a turn in it, and a turn is a chain of
legs: `@human_feedback` ends one, and its answer starts the next.
"""

import contextlib
import uuid
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.runtime import Flow

from resumable import AlreadyAnswered, Invalid, Mismatch
from resumable import _seam as seam

from . import _flows_pauses as pauses
from . import _flows_state as states
from ._flows_legs import LEG, Leg, note_nested
from ._values import likeness

BORN_AS, RESTORED = "_resumable_born_as", "_resumable_restored"
PASSING: ContextVar[Any] = ContextVar("resumable.crewai.passing", default=None)
_TURNS, _OPEN = "crewai.turns", "crewai.open"


@contextlib.asynccontextmanager
async def _holding(session: seam.Session | None, outcome: list[Any]) -> AsyncIterator[Any]:
    async with session or contextlib.nullcontext():
        yield session
        if session:
            await session.close(paused=any(isinstance(o, HumanFeedbackPending) for o in outcome))


async def kickoff(flow: Any, arguments: dict[str, Any]) -> Any:
    inputs, name = arguments.get("inputs") or {}, flow._definition.name
    message = getattr(flow, "_pending_user_message", None)
    source = arguments.get("restore_from_state_id")
    named = inputs.get("id") not in (None, "")
    flow_id = str(inputs["id"] if named else uuid.uuid4() if source else flow.flow_id)
    restored = vars(flow).pop(RESTORED, False)
    is_random = bool(source and not named) or _is_random(flow, flow_id)
    rest = {key: value for key, value in inputs.items() if key != "id"}
    request = likeness([rest, arguments.get("input_files") or {}, source, message])

    note_nested()
    entry = None
    if is_random or seam.current_place():
        key = seam.digest(repr((request, None if is_random else flow_id)))
        entry = await seam.open_session(f"The flow {name}", key, counted=True)
    if entry is None and is_random and not _can_be_found_again(flow):
        return await drive(flow, None, Flow.kickoff_async(flow, **arguments))

    outcome: list[Any] = []
    async with _holding(entry, outcome):
        known = await entry.recorded("turn", "") if entry else None
        if known and is_random:
            flow_id = known[0]
            setattr(flow, BORN_AS, flow_id)
        if is_random and (known or source):
            flow._stamp_state_id(flow_id)
            if source or "id" in inputs:
                arguments = {**arguments, "inputs": {**inputs, "id": flow_id}}
        async with _holding(await _open(flow, name, flow_id), outcome) as session:
            turns = Turns(session, flow, arguments)
            preset = {} if restored or message is not None else states.preset(flow)
            if known:
                turn = known[1]
            else:
                once = not (entry or is_random or message is not None) and seam.is_storable(rest)
                anew = restored and seam.is_forking()
                turn = await turns.choose(
                    request, once=once, any_input=restored and not rest, anew=anew
                )
            plan = {"request": request, "inputs": _storable(inputs), "message": message}
            plan["preset"] = {str(k): likeness(v) for k, v in preset.items() if k != "id"}
            if not known:
                _check_preset(name, plan, await session.recorded("flow plan", turn, plan))
            await session.record("flow plan", turn, plan)
            if entry and not known:
                await entry.record("turn", "", [flow_id, turn])
            outcome.append(await turns.advance(turn))
    return outcome[0]


def _check_preset(name: str, plan: dict[str, Any], first: dict[str, Any]) -> None:
    """A retry gets the first try's state, which would silently drop what was set on this one."""
    if fields := [k for k, value in plan["preset"].items() if first["preset"].get(k) != value]:
        raise Mismatch(
            f"{name} was kicked off before with this id and these inputs, but with another "
            f"{', '.join(fields)} in its state. For new work, pass that in `inputs` or use a new "
            "id. For a retry, leave the state as it was the first time."
        )


async def resume(flow: Any, context: Any, feedback: Any) -> Any:
    pause, outcome = await pauses.find(context), list[Any]()
    name, run = (pause.flow, pause.run) if pause else (flow._definition.name, context.flow_id)
    held = await _open(flow, name, run)
    async with _holding(held, outcome) as session:
        turns = Turns(session, flow, None)
        pause = pause or await turns.adopt(context)
        try:
            await seam.answer(pause.question, feedback)
            leg = pause.leg
            if flow._pending_feedback_context is context and context.method_outputs is not None:
                turns.loaded_at = pause.question
        except AlreadyAnswered:
            if not seam.is_forking():
                raise
            leg = await turns.fork(pause, feedback)
        outcome.append(await turns.advance(leg))
    return outcome[0]


async def _open(flow: Any, name: str, flow_id: str) -> seam.Session | None:
    seam.check_journal(flow.persistence)
    for owner in (flow._definition, *flow._definition.methods.values()):
        seam.check_journal(getattr(owner.persist, "persistence", None))
    return await seam.open_session(name, "flow", run=flow_id)


def _is_random(flow: Any, flow_id: str) -> bool:
    """Whether this is the id that the instance was given, and the next would be given another."""
    if flow_id != vars(flow).setdefault(BORN_AS, flow.flow_id):  # it may predate the patch
        return False
    return id_of(flow._create_initial_state()) != flow_id


def id_of(state: Any) -> str:
    return str(state.get("id") if isinstance(state, dict) else getattr(state, "id", ""))


def _can_be_found_again(flow: Any) -> bool:
    methods = flow._definition.methods.values()
    return bool(
        flow.persistence is not None
        or flow.checkpoint
        or any(method.persist or method.human_feedback for method in methods)
    )


def _storable(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if seam.is_storable(value)}


async def drive(flow: Any, leg: Leg | None, stock: Any) -> Any:
    """Await CrewAI's own kickoff or resume, which our hook lets through."""
    token = LEG.set(leg)
    PASSING.set(flow)
    try:
        return await stock
    finally:
        PASSING.set(None)
        LEG.reset(token)


class Turns:
    """The turns of one flow id, while its session is held."""

    def __init__(self, session: seam.Session, flow: Any, arguments: dict[str, Any] | None) -> None:
        self._session, self._flow, self._arguments = session, flow, arguments
        self.loaded_at = ""  # the question at which the instance stands

    async def choose(self, request: str, *, once: bool, any_input: bool, anew: bool) -> str:
        """The latest turn if this repeats it, or else a new one."""
        count = await seam.note(_TURNS, self._session.id) or 0
        if plan := await self._session.recorded("flow plan", f"turn {count}"):
            leg, end = await self._follow(f"turn {count}")
            finished = end is not None and "result" in end
            repeats = any_input or (plan["request"] == request and (once or not finished))
            if repeats and not anew:
                return f"turn {count}"
            for question in await seam.note(_OPEN, f"{self._session.id} {leg}") or []:
                await seam.withdraw(question, "the flow began another turn")
        await seam.put_note(_TURNS, self._session.id, count + 1)
        return f"turn {count + 1}"

    async def _follow(self, leg: str) -> tuple[str, Any]:
        """The last leg that has a plan, and its end if it has ended."""
        while (end := await self._session.recorded("flow end", leg)) and "question" in end:
            if (await seam.question(end["question"])).state != "done":
                break
            if await self._session.recorded("flow plan", end["question"]) is None:
                await self._session.record("flow plan", end["question"], {"after": leg})
            leg = end["question"]
        return leg, end

    async def advance(self, leg_id: str) -> Any:
        used: set[str] = set()
        vars(self._flow)[states.HAS_RUN] = True
        while True:
            leg_id, end = await self._follow(leg_id)
            if end is not None:
                states.restore(self._flow, end["flow"])
                if "result" in end:
                    self._flow._pending_feedback_context = None
                    return states.revive(end["result"], "The flow's result")
                pending = pauses.load(end["pause"])
                self._flow._pending_feedback_context = pending.context
                return pending
            plan = await self._session.recorded("flow plan", leg_id)
            leg = Leg(self._session, self._flow, leg_id, plan)
            result = await self._play(leg)
            questions = [await seam.question(call.question) for call, _ in leg.pauses]
            answered = {question.id for question in questions if question.state == "done"}
            if not answered:
                return result
            if answered <= used:
                raise Invalid(
                    "A method raised HumanFeedbackPending itself while others were running, so it "
                    "cannot be given its answer. Use @human_feedback or @interrupt."
                )
            used |= answered

    async def _play(self, leg: Leg) -> Any:
        flow = self._flow
        try:
            result = await (self._resume(leg) if "after" in leg.plan else self._kickoff(leg))
        except BaseException as error:
            await leg.drain(wait=isinstance(error, Exception))
            raise
        await leg.drain(wait=True)
        if leg.stop:  # CrewAI swallows the errors of listeners that race
            raise leg.stop
        if not leg.pauses:
            if flow.persistence is not None and not leg.is_new:
                flow.persistence.clear_pending_feedback(flow.flow_id)
            flow._pending_feedback_context = None
            end = {"result": states.keep(result)}
        else:
            call, result = next((p for p in leg.pauses if p[1] is result), leg.pauses[0])
            for one, pending in leg.pauses:  # a branch keeps what has finished beside them
                await pauses.place(one, pending)
            await pauses.show(result.context)
            waiting = [one.question for one, _ in leg.pauses]
            waiting += [q for one, _ in leg.pauses for q in await self._asked(leg.id, one.address)]
            await seam.put_note(_OPEN, f"{self._session.id} {leg.id}", sorted(set(waiting)))
            if call.interrupted or leg.overlapped:  # CrewAI's resume would drop work, so replay
                return result
            end = {"question": call.question, "pause": pauses.save(result)}
        await self._session.record("flow end", leg.id, {**end, "flow": states.snapshot(flow)})
        return result

    async def _asked(self, leg: str, address: str) -> list[str]:
        return await pauses.asked_by(self._session, leg, address)

    async def _kickoff(self, leg: Leg) -> Any:
        flow, arguments = self._flow, self._arguments or {}
        if not arguments.get("inputs") and leg.plan["inputs"]:
            arguments = {**arguments, "inputs": leg.plan["inputs"]}
        with _replaced(flow, stream=False, _pending_user_message=leg.plan["message"]):
            return await drive(flow, leg, Flow.kickoff_async(flow, **arguments))

    async def _resume(self, leg: Leg) -> Any:
        flow = self._flow
        end = await self._session.recorded("flow end", leg.plan["after"])
        context = pauses.load(end["pause"]).context
        if self.loaded_at == leg.id:  # keep what the caller did to the state since loading it
            flow._pending_events = end["flow"]["progress"]["_pending_events"]
        else:
            states.restore(flow, end["flow"])
            flow._pending_feedback_context, flow._flow_match_id = context, flow.flow_id
        self.loaded_at = ""
        await leg.begin()
        own = "feedback" in leg.plan
        feedback = leg.plan["feedback"] if own else (await seam.question(end["question"])).value
        leg.answered = "" if own else end["question"]
        return await drive(flow, leg, Flow.resume_async(flow, feedback))

    async def adopt(self, context: Any) -> pauses.Pause:
        """Take over a pause that was stored before the patch."""
        leg = f"stored {context.method_name} {context.requested_at}"
        prompt = pauses.prompt_of(context)
        question = await self._session.ask(context.method_name, leg, prompt, answer=str)
        end = {"question": question.id, "pause": pauses.save(HumanFeedbackPending(context))}
        await self._session.record("flow end", leg, {**end, "flow": states.snapshot(self._flow)})
        where = (self._flow._definition.name, self._session.run, leg, "", 0)
        pause = await pauses.remember(context, question.id, *where)
        await pauses.show(context)
        return pause

    async def fork(self, pause: pauses.Pause, value: Any) -> str:
        """The leg that follows from another answer. The same answer is the same branch."""
        session, branch = self._session, f"{pause.question} {seam.fingerprint(value)}"
        if await session.recorded("flow plan", branch):
            return branch
        end = await session.recorded("flow end", pause.leg)
        if end and end.get("question") == pause.question:
            if not isinstance(value, str):
                raise Invalid(f"Feedback is text, not {value!r:.80}.")
            await session.record("flow plan", branch, {"after": pause.leg, "feedback": value})
            return branch
        plan = await session.recorded("flow plan", pause.leg)
        if pause.nested:
            raise Invalid(
                f"{pause.method} started a crew or a flow before it paused, and a branch would "
                "run that again, tools included. Nothing was forked. Use a new id, or ask in a "
                "method of its own."
            )
        origins = [(pause.leg, pause.recorded), *plan.get("fork", {}).get("from", [])]
        plan["fork"] = {
            "from": [(leg, min(limit, pause.recorded)) for leg, limit in origins],
            "address": pause.address,
            "question": pause.question,
            "value": value,
            "home": pause.home,
        }
        await session.record("flow state", branch, await session.recorded("flow state", pause.leg))
        await session.record("flow plan", branch, plan)
        return branch


@contextlib.contextmanager
def _replaced(flow: Any, **values: Any) -> Any:
    before = {name: getattr(flow, name, None) for name in values}
    vars(flow).update(values)
    try:
        yield
    finally:
        vars(flow).update(before)
