"""The turns of a flow's id, and taking one as far as it goes.

A turn is a chain of segments: `@human_feedback` ends one, and its answer starts the next.
"""

import contextlib
import sys
from contextvars import ContextVar
from typing import Any

from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.runtime import Flow

from resumable import Invalid, Mismatch
from resumable import _integration as kit

from . import _flows_pauses as pauses
from . import _flows_records as records
from . import _flows_schema as schema
from . import _flows_state as states
from ._checkpoints import running
from ._flows_questions import Questions, current_question
from ._flows_segments import SEGMENT, Segment

BYPASS: ContextVar[Any] = ContextVar("resumable.crewai.passing", default=None)
_TURNS = "crewai.turns"


async def drive(flow: Any, segment: Segment | None, stock: Any) -> Any:
    """Await CrewAI's own kickoff or resume, which our hook lets through."""
    token = SEGMENT.set(segment)
    BYPASS.set(flow)
    try:
        with running(flow):
            return await stock
    finally:
        BYPASS.set(None)
        SEGMENT.reset(token)


class Turns:
    """The turns of one flow id, while its session is held."""

    def __init__(self, session: kit.Session, flow: Any, arguments: dict[str, Any] | None) -> None:
        self._session, self._flow, self._arguments = session, flow, arguments
        self.loaded_at = ""  # the question at which the instance stands
        self.began_turn = False

    async def choose(self, request: str, *, once: bool, any_input: bool, anew: bool) -> str:
        """The latest turn if this repeats it, or else a new one."""
        count = await kit.note(_TURNS, self._session.id) or 0
        if plan := await self._session.recorded("flow plan", f"turn {count}"):
            segment, end = await self._follow(f"turn {count}", using=False)
            finished = end is not None and "result" in end
            repeats = any_input or (plan["request"] == request and (once or not finished))
            if repeats and not anew:
                if finished and not any_input:
                    kit.warn(
                        f"{self._flow._definition.name} has already finished with the id "
                        f"{self._session.run!r} and these inputs, so nothing runs, and the result "
                        "is the recorded one. For a new turn, vary an input, or kick it off "
                        "inside `with resumable.run(id):` with a new id for each request."
                    )
                return f"turn {count}"
            if not finished:
                await self._session.guard_thread(self._session.id, abandoned=[self._session.id])
                before = (await self._session.recorded("flow plan", segment)).get("after")
                for one in filter(None, (before, segment)):
                    questions = await Questions.of(self._session, one)
                    await questions.withdraw("the flow began another turn")
        await kit.put_note(_TURNS, self._session.id, count + 1)
        self.began_turn = True
        return f"turn {count + 1}"

    async def check_not_overtaken(self, turn: str) -> None:
        """An abandoned turn would go on from its own state, and store that over the later ones."""
        count = await kit.note(_TURNS, self._session.id)
        if turn != f"turn {count}" and schema.is_persisted(self._flow):
            _, end = await self._follow(turn, using=False)
            if end is None or "result" not in end:
                raise Mismatch(
                    f"This turn of the flow {self._session.run!r} did not finish, and a later one "
                    "has begun since. Going on would overwrite the state that the later one "
                    "stored. Check what this turn did, and send what is left under a new run id."
                )

    async def _follow(self, segment: str, *, using: bool) -> tuple[str, Any]:
        """The last segment that has a plan, and its end if it has ended.

        With `using`, an answer that still covers its prompt starts the next segment.
        """
        session = self._session
        while (end := await records.recorded(session, "flow end", segment)) and "question" in end:
            asked = end["question"]
            question = await kit.latest_question(asked)
            is_due = question.id == asked and question.state == "done"
            if using and is_due and not await session.recorded("flow end", asked):
                question = await self._confirm(segment, question)
            if question.id != asked:
                segment = await self._ask_anew(segment, asked)
            elif is_due and await session.recorded("flow plan", asked):
                segment = asked
            elif is_due and using:
                await session.record("flow plan", asked, {"after": segment})
                segment = asked
            else:
                break
        return segment, end

    async def _confirm(self, segment: str, question: kit.Question) -> kit.Question:
        """The output that was shown is the one that is used, but a deploy can change the rest."""
        questions, prompt = await Questions.of(self._session, segment), question.prompt
        await questions.check_still_asked(self._flow)
        for one in questions.asked:
            if one.id == question.id and one.is_feedback:
                feedback = self._flow._definition.methods[one.method].human_feedback
                prompt = {**prompt, "message": feedback.message}
        return await current_question(self._session, question.id, prompt)

    async def _ask_anew(self, segment: str, void: str) -> str:
        """A segment that replays all of `segment`, and so comes to its question again."""
        branch, plan = f"{void} anew", await self._session.recorded("flow plan", segment)
        if not await self._session.recorded("flow plan", branch):
            fork = plan.get("fork", {})
            origins = [(segment, sys.maxsize), *fork.get("from", [])]
            plan["fork"] = {"from": origins, "asked_in": fork.get("asked_in", segment)}
            await self._branch(branch, segment, plan)
        return branch

    async def _branch(self, branch: str, segment: str, plan: dict[str, Any]) -> None:
        start = await records.recorded(self._session, "flow state", segment)
        await records.record(self._session, "flow state", branch, start)
        await self._session.record("flow plan", branch, plan)

    async def advance(self, segment_id: str) -> Any:
        used: set[str] = set()
        vars(self._flow)[states.HAS_RUN] = True
        if not self._session.is_new:
            await self._session.guard_thread(self._session.id)
        while True:
            segment_id, end = await self._follow(segment_id, using=True)
            if end is not None:
                states.restore(self._flow, end["flow"])
                if "result" in end:
                    self._flow._pending_feedback_context = None
                    return states.revive(end["result"], "The flow's result")
                self._session.ending = kit.Ending([end["question"]])
                pending = pauses.load(end["pause"])
                self._flow._pending_feedback_context = pending.context
                return pending
            plan = await self._session.recorded("flow plan", segment_id)
            asked = await Questions.of(self._session, segment_id)
            await asked.check_still_asked(self._flow)
            segment = Segment(self._session, self._flow, segment_id, plan, asked)
            result = await self._play(segment)
            questions = [await kit.question(call.question) for call, _ in segment.pauses]
            answered = {question.id for question in questions if question.state == "done"}
            if not answered:
                listed = [await kit.question(one.id) for one in asked.asked] if questions else []
                waits = [one.id for one in listed if one.state == "waiting"]
                waits += [question.id for question in questions]
                self._session.ending = kit.Ending(waits)
                if pause := await kit.workflow_pause(waits):
                    raise pause
                return result
            if answered <= used:
                raise Invalid(
                    "A method raised HumanFeedbackPending itself while others were running, so it "
                    "cannot be given its answer. Use @human_feedback or @interrupt."
                )
            used |= answered

    async def _play(self, segment: Segment) -> Any:
        flow = self._flow
        try:
            result = await (
                self._resume(segment) if "after" in segment.plan else self._kickoff(segment)
            )
        except BaseException as error:
            await segment.drain(wait=isinstance(error, Exception))
            raise
        await segment.drain(wait=True)
        if segment.stop:  # CrewAI swallows the errors of listeners that race
            raise segment.stop
        if not segment.pauses:
            if flow.persistence is not None and not segment.is_new:
                flow.persistence.clear_pending_feedback(flow.flow_id)
            flow._pending_feedback_context = None
            end = {"result": states.keep(result)}
        else:
            call, result = next((p for p in segment.pauses if p[1] is result), segment.pauses[0])
            for one, pending in segment.pauses:  # a branch keeps what has finished beside them
                await pauses.remember_position(one, pending)
            await pauses.show(result.context)
            if call.interrupted or segment.overlapped:  # CrewAI's resume would drop work, so replay
                return result
            end = {"question": call.question, "pause": pauses.save(result)}
        await segment.questions.withdraw("the flow went on without it", but=end.get("question", ""))
        end["flow"] = states.snapshot(flow)
        await records.record(self._session, "flow end", segment.id, end)
        return result

    async def _kickoff(self, segment: Segment) -> Any:
        flow, arguments = self._flow, self._arguments or {}
        if not arguments.get("inputs") and segment.plan["inputs"]:
            arguments = {**arguments, "inputs": segment.plan["inputs"]}
        values = {"stream": False}
        if states.can_converse(flow):
            values["_pending_user_message"] = segment.plan["message"]
        with _replaced(flow, **values):
            return await drive(flow, segment, Flow.kickoff_async(flow, **arguments))

    async def _resume(self, segment: Segment) -> Any:
        flow = self._flow
        end = await records.recorded(self._session, "flow end", segment.plan["after"])
        context = pauses.load(end["pause"]).context
        if self.loaded_at == segment.id:  # keep what the caller did to the state since loading it
            flow._pending_events = end["flow"]["progress"]["_pending_events"]
        else:
            states.restore(flow, end["flow"])
            flow._pending_feedback_context, flow._flow_match_id = context, flow.flow_id
        self.loaded_at = ""
        await segment.begin()
        own = "feedback" in segment.plan
        feedback = segment.plan["feedback"] if own else (await kit.question(end["question"])).value
        segment.answered = "" if own else end["question"]
        return await drive(flow, segment, Flow.resume_async(flow, feedback))

    async def adopt(self, context: Any) -> pauses.Pause:
        """Take over a pause that was stored before the patch."""
        segment = f"stored {context.method_name} {context.requested_at}"
        prompt = pauses.prompt_of(context)
        question = await self._session.ask(context.method_name, segment, prompt, answer=str)
        end = {"question": question.id, "pause": pauses.save(HumanFeedbackPending(context))}
        end["flow"] = states.snapshot(self._flow)
        await records.record(self._session, "flow end", segment, end)
        where = (self._flow._definition.name, self._session.run, segment, "", 0)
        pause = await pauses.remember(context, question.id, *where)
        await pauses.show(context)
        return pause

    async def fork(self, pause: pauses.Pause, value: Any) -> str:
        """The segment that follows from another answer. The same answer is the same branch."""
        session, branch = self._session, f"{pause.question} {kit.fingerprint(value)}"
        if await session.recorded("flow plan", branch):
            return branch
        end = await records.recorded(session, "flow end", pause.segment)
        if end and end.get("question") == pause.question:
            if not isinstance(value, str):
                raise Invalid(f"Feedback is text, not {value!r:.80}.")
            await session.record("flow plan", branch, {"after": pause.segment, "feedback": value})
            return branch
        plan = await session.recorded("flow plan", pause.segment)
        if pause.nested:
            raise Invalid(
                f"{pause.method} started a crew or a flow before it paused, and a branch would "
                "run that again, tools included. Nothing was forked. Use a new id, or ask in a "
                "method of its own."
            )
        origins = [(pause.segment, pause.recorded), *plan.get("fork", {}).get("from", [])]
        plan["fork"] = {
            "from": [(segment, min(limit, pause.recorded)) for segment, limit in origins],
            "address": pause.address,
            "question": pause.question,
            "value": value,
            "home": pause.home,
        }
        await self._branch(branch, pause.segment, plan)
        return branch


@contextlib.contextmanager
def _replaced(flow: Any, **values: Any) -> Any:
    before = {name: getattr(flow, name) for name in values}
    vars(flow).update(values)
    try:
        yield
    finally:
        vars(flow).update(before)
