"""Deferred tool calls: shown in `pending()`, answered from either side, and spent once."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pydantic_ai import DeferredToolRequests, DeferredToolResults, ModelResponse
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred

from resumable import AlreadyAnswered, Invalid, Mismatch
from resumable import _seam as seam

from ._questions import APPROVAL, INTERRUPT, RESULT, Slot, as_answer, as_given
from ._runs import RUNS, Leg, Run, run_of
from ._values import current_run, likeness

_NOTE, _SHARED = "pydantic.pause", "pydantic.pause.shared"


def _asked(run: Run, requests: DeferredToolRequests) -> list[tuple[Slot, Any]]:
    kinds = [(call, APPROVAL) for call in requests.approvals]
    kinds += [
        (c, INTERRUPT if c.tool_call_id in run.interrupts else RESULT) for c in requests.calls
    ]
    return [(Slot(run.session, run.turn, call.tool_call_id, kind), call) for call, kind in kinds]


def _side(results: DeferredToolResults, kind: str) -> dict[str, Any]:
    return results.approvals if kind == APPROVAL else results.calls


async def resolve(wrapped: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    """Use the journal's answers, then ask the agent's own handler for the rest."""
    if (run := run_of(manager.ctx)) is None:
        return await wrapped(*args, **kwargs)
    run.acted = True
    requests, results = args[0], DeferredToolResults()
    asked = [(slot, call) for slot, call in _asked(run, requests) if slot.kind != INTERRUPT]
    for slot, _ in asked:
        if (answer := await slot.answer()) and not await slot.is_resumed():
            _side(results, slot.kind)[slot.id] = await as_given(slot.kind, answer)
    withheld = DeferredToolResults(calls=dict.fromkeys(run.interrupts))
    withheld.update(results)
    if (rest := requests.remaining(withheld)) and (handled := await wrapped(rest)):
        handled.to_tool_call_results()  # which refuses what is no answer
        for slot, call in asked:
            if slot.id in (side := _side(handled, slot.kind)):
                question = await slot.ask(call, requests.metadata.get(slot.id))
                await seam.answer(question.id, as_answer(slot.kind, side[slot.id]))
        results.update(handled)
        return results
    return results if results.approvals or results.calls else None


async def finalize(wrapped: Any, processor: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    """Ask what a run is about to end on."""
    async with contextlib.aclosing(wrapped(*args, **kwargs)) as events:
        async for event in events:
            yield event
    if (run := run_of(processor.tool_manager.ctx)) is None:
        return
    requests = processor.final_result and processor.final_result.output
    asked = _asked(run, requests) if isinstance(requests, DeferredToolRequests) else []
    if unheard := run.interrupts.keys() - {slot.id for slot, _ in asked}:
        # The reply also held the final output, so the framework has dropped its deferred calls.
        run.ledger.stop = seam.Pause([q for id in unheard for q in run.interrupts[id].questions])
    if run.ledger.stop:
        raise run.ledger.stop
    for slot, call in asked:
        if slot.kind == INTERRUPT:
            for question in run.interrupts[slot.id].questions:
                await slot.adopt(question.id)
        else:
            await slot.ask(call, requests.metadata.get(slot.id))
    run.asked = [slot for slot, _ in asked]
    if asked and (run.reply or not run.leg.resumed):  # else this leg was found by these notes
        history = run.ctx.state.message_history
        # `run_stream` adds the reply to the history later.
        is_streaming = run.reply and not isinstance(history[-1], ModelResponse)
        if saved := Saved.of(
            [*history, run.reply] if is_streaming else history, run.ctx.state.run_id
        ):
            await saved.note(run.session, run.turn)


async def repeat(run: Run, id: str) -> None:
    """Pause a replay where the app has been handed a pause before, since it will resume from it."""
    if run.session.is_new or id in run.leg.resumed:
        return
    for kind in (APPROVAL, INTERRUPT):
        slot = Slot(run.session, run.turn, id, kind)
        if await slot.is_resumed() and (question := await slot.question()):
            if kind == APPROVAL:
                raise ApprovalRequired(question.prompt.get("metadata"))
            run.interrupts[id] = seam.Pause([question])  # type: ignore[list-item]
            raise CallDeferred({"question": question.id, "prompt": question.prompt})


class _Answer(NamedTuple):
    call: Any
    kind: str
    question: seam.Question
    value: Any


class Saved(NamedTuple):
    """A history that ends on deferred calls."""

    calls: list[Any]  # those that have no result yet
    digest: str
    names: list[str]  # from the reply's time and run id. They survive an edit.
    content: str  # survives a UI protocol, which drops those. Other pauses may share it.
    has_run_id: bool

    @classmethod
    def of(cls, history: list[Any], run_id: str | None = None) -> "Saved | None":
        replies = [at for at, message in enumerate(history) if isinstance(message, ModelResponse)]
        if not replies or not (calls := history[replies[-1]].tool_calls):
            return None
        parts = [part for message in history[replies[-1] + 1 :] for part in message.parts]
        ended = {getattr(part, "tool_call_id", None) for part in parts}
        ids = [call.tool_call_id for call in calls]
        digest = likeness([[call.tool_name, call.args_as_dict()] for call in calls])
        said = [p.content for m in history[: replies[-1]] for p in m.parts if _is_prompt(p)]
        reply = history[replies[-1]]
        run_id = reply.run_id or run_id
        names = [likeness(ids, said[-1:], run_id)] if run_id else []
        if reply.timestamp.microsecond:  # a rounded time may be another pause's too
            names.append(likeness(ids, reply.timestamp.timestamp()))
        waiting = [call for call in calls if call.tool_call_id not in ended]
        return cls(waiting, digest, names, likeness(ids, digest, said[-1:]), bool(run_id))

    async def note(self, session: seam.Session, turn: int) -> None:
        found = [session.id, turn, self.digest]
        for name in (*self.names, likeness(self.content, session.run)):
            await seam.put_note(_NOTE, name, found, likely_new=True)
        if (await seam.pin(_NOTE, self.content, found))[0] != session.id:
            await seam.put_note(_SHARED, self.content, True)

    async def _find(self) -> Any:
        for name in reversed(self.names):
            if found := await seam.note(_NOTE, name):
                return found
        if self.has_run_id:
            return None
        if not await seam.note(_SHARED, self.content):
            return await seam.note(_NOTE, self.content)
        if found := await seam.note(_NOTE, likeness(self.content, current_run())):
            return found
        raise Invalid(
            "This history fits pauses of several runs: their tool calls have the same ids, and its "
            "messages have lost their run_id. Resume inside the resumable.run(id) that paused, or "
            "with the messages as all_messages() gave them."
        )

    async def resume(
        self, name: str, results: DeferredToolResults, prompt: Any
    ) -> tuple[Leg | None, DeferredToolResults]:
        """Hold the session that paused, and spend the answers. Returns those to act on."""
        results.to_tool_call_results()  # which refuses what is no answer
        session, turn = await self._hold(name)
        if session is None:
            return None, results
        try:
            results = dataclasses.replace(
                results, approvals=dict(results.approvals), calls=dict(results.calls)
            )
            answers = [one for c in self.calls for one in await _answers(session, turn, c, results)]
            try:
                await _spend(session, turn, answers)
            except AlreadyAnswered:
                await session.close()
                if not seam.is_forking():
                    raise
                key = likeness(session.id, turn, [[one.question.id, one.value] for one in answers])
                trunk, branch = session, await seam.open_session(name, key, run=session.run)
                assert branch is not None
                session = branch
                answers = [await _carry_over(trunk, branch, turn, one) for one in answers]
                await _spend(session, turn, answers)
            return await _begin(session, turn, answers, results, prompt), results
        except BaseException:
            await session.close(paused=True)
            raise

    async def _hold(self, name: str) -> tuple[seam.Session | None, int]:
        found = await self._find()
        if found is None:  # it paused unpatched or unprotected
            key = self.names[0] if self.has_run_id else self.content
            if session := await seam.open_session(name, key):
                await self.note(session, 0)
            return session, 0
        id, turn, digest = found
        if digest != self.digest:
            raise Invalid(
                "The tool calls in this history differ from those that were put up for an answer. "
                "Resume with the history as it was saved. To change a call's arguments, approve "
                "it with ToolApproved(override_args=...)."
            )
        for run in list(RUNS.values()):  # we may be inside its `async with`
            if run.asked and run.session.id == id:
                await run.session.close(paused=True)
        return await seam.rejoin_session(id), turn


def _is_prompt(part: Any) -> bool:
    return bool(part.part_kind == "user-prompt")


async def _answers(
    session: seam.Session, turn: int, call: Any, results: DeferredToolResults
) -> list[_Answer]:
    """A call's answers: those in `results`, and else those in the journal."""
    id, found = call.tool_call_id, []
    named = results.metadata.get(id, {}).get("question")
    interrupt = Slot(session, turn, id, INTERRUPT)
    if first := await interrupt.question():
        question = await interrupt.question(named) if named else first
        if question is None:
            raise Invalid(
                f"The call {id} did not ask {named} outside a branch. Answer that by its id, with "
                "resumable.answer(), and resume as you did to open the branch."
            )
        if id in results.calls:
            found.append(_Answer(call, INTERRUPT, question, results.calls.pop(id)))
        elif question.state == "done":
            found.append(_Answer(call, INTERRUPT, question, question.value))
    for kind in (APPROVAL, RESULT):
        slot, side = Slot(session, turn, id, kind), _side(results, kind)
        if id in side:
            question = await slot.question() or await slot.ask(call)
            found.append(_Answer(call, kind, question, as_answer(kind, side[id])))
        elif question := await slot.answer():
            side[id] = await as_given(kind, question)
            found.append(_Answer(call, kind, question, question.value))
    return found


async def _spend(session: seam.Session, turn: int, answers: list[_Answer]) -> None:
    # Those that can be refused go first, so that a refusal spends nothing.
    for answer in sorted(answers, key=lambda answer: answer.question.state == "waiting"):
        if answer.question.state == "waiting":  # else a crash would leave it like the journal's
            await Slot(session, turn, answer.call.tool_call_id, answer.kind).mark_resumed()
        await seam.answer(answer.question.id, answer.value)


async def _carry_over(
    trunk: seam.Session, branch: seam.Session, turn: int, old: _Answer
) -> _Answer:
    """Ask a question again in a branch, whose tool keeps what it had done by then."""
    id, name = old.call.tool_call_id, old.call.tool_name
    slot, asked = Slot(branch, turn, id, old.kind), old.question
    moved = await branch.inherit(name, f"{turn}/{id}/0", trunk.id, asked.id)
    if old.kind != INTERRUPT:
        return old._replace(question=await slot.ask(old.call, asked.prompt.get("metadata")))
    await slot.adopt(moved[asked.id])
    return old._replace(question=await seam.question(moved[asked.id]))


async def _begin(
    session: seam.Session,
    turn: int,
    answers: list[_Answer],
    results: DeferredToolResults,
    prompt: Any,
) -> Leg:
    leg = Leg(session, turn, likeness(turn, sorted(one.question.id for one in answers)))
    await session.jot("prompt", leg.name, said := likeness(prompt))
    if await session.recorded("prompt", leg.name) != said:
        raise Mismatch(
            "These answers were first sent with another prompt. Send them as they were, and the "
            "new prompt as the next turn."
        )
    for answer in answers:
        id = answer.call.tool_call_id
        await Slot(session, turn, id, answer.kind).mark_resumed()
        leg.resumed.add(id)
        if id in results.calls:
            results.approvals.pop(id, None)
        elif id not in results.approvals:  # the tool runs again, and its @interrupt returns
            results.approvals[id] = True
            leg.unapproved.add(id)
    return leg
