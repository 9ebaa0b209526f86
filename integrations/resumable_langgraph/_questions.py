"""Pauses, from a task's side. Each is a question in the journal, which alone holds its answer."""

import copy
import hashlib
import itertools
import sys
import threading
from typing import Any, NamedTuple

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from resumable import Mismatch, ResumableError
from resumable import _integration as kit

from . import _interrupts
from ._interrupts import InterruptCall
from ._reviews import is_refusal
from ._runs import CONF, CURRENT, Attempt, Invocation, slot_of
from ._values import from_answer, key

SCRATCHPAD = "__pregel_scratchpad"
_SHOWN, _ASKED, _REUSED = "langgraph.interrupt", "langgraph.asked", "langgraph.forked answer"


class Shown(NamedTuple):
    """What an interrupt id stands for."""

    question: str
    earlier: list[str] | None  # the questions its task asked before. None for an @interrupt.
    task: str  # its namespace
    checkpoints: dict[str, str]  # where each graph around it stood


async def shown(invocation: Invocation, interrupt_id: str) -> Shown | None:
    found = await kit.note(_SHOWN, key(invocation.session.id, interrupt_id))
    return found and Shown(*found)


def check_not_refused(question: kit.Question) -> None:
    """For a question that the code no longer asks."""
    if question.state == "done" and is_refusal(answer := from_answer(question.value)):
        raise Mismatch(
            f"The question {question.prompt!r:.200} was refused with {answer!r:.200}, but the code "
            "no longer asks it, and would go on as if it had been approved. Keep that interrupt "
            "until this run has passed it, or start a new turn.",
            id=question.id,
        )


class Questions:
    """The `interrupt()` calls of one attempt at a task.

    LangGraph matches answers to them by their order, which shifts once a tool call or an effect
    is replayed. So each gets a slot, and the scratchpad's counter finds that slot's answer.
    """

    def __init__(self, attempt: Attempt, config: Any) -> None:
        self._attempt, self._conf = attempt, config[CONF]
        self._invocation = attempt.run.invocation
        self._resume = self._conf[SCRATCHPAD].resume
        self._asked: dict[str, kit.Question] = {}  # by slot
        self._reached: set[str] = set()
        self._answered: list[str] = []  # the slots whose answers it was given
        self._misfits: list[str] = []  # those of them that the framework is about to reject
        self._unanswered: dict[str, InterruptCall] = {}
        self._lock = threading.Lock()
        # Answers that LangGraph delivers itself come first, and go by order.
        self._given, self._order = 0, itertools.count()

    @property
    def _note(self) -> str:
        return key(self._invocation.session.id, self._attempt.address)

    @property
    def has_any(self) -> bool:
        """Whether this attempt or an earlier one has asked something."""
        return bool(self._asked)

    async def load(self, *, is_new: bool) -> None:
        if self._conf["checkpoint_ns"] in self._invocation.fork_answers:
            self._resume.clear()
        if not is_new and (found := await kit.note(_ASKED, self._note)):
            given, ids = found
            self._asked = {slot: await kit.latest_question(id) for slot, id in ids.items()}
            if any(question.state == "done" for question in self._asked.values()):
                del self._resume[given:]
        self._given = len(self._resume)

    def index(self) -> int:
        """The scratchpad's counter: where `interrupt()` finds its answer, or past the end."""
        attempt = CURRENT.get() or self._attempt
        slot = attempt.slot("interrupt")
        call = InterruptCall(slot, sys._getframe(1))
        self._reached.add(slot)
        try:
            question = self._answer_to(call, attempt)
        except ResumableError as error:
            attempt.stop(error)
            raise
        with self._lock:
            if question is not None:
                self._answered.append(slot)
                self._resume.append(from_answer(question.value))
                return len(self._resume) - 1
            if (index := next(self._order)) < self._given:
                return index

        def on_pause(pause: GraphInterrupt) -> None:
            call.pause = pause
            self._unanswered[slot] = call
            attempt.note_raised(pause)

        _interrupts.expect_pause(call, on_pause)
        if self._conf[SCRATCHPAD].get_null_resume(False) is None:
            return sys.maxsize  # a parallel tool call may add its own answer meanwhile
        return len(self._resume)

    def _answer_to(self, call: InterruptCall, attempt: Attempt) -> kit.Question | None:
        slot = call.slot
        if slot not in self._asked and self._conf["checkpoint_ns"] in self._invocation.fork_answers:
            _interrupts.wait_for(self._answer_from_fork(call, in_order=attempt is self._attempt))
        if slot in self._asked and call.needs_other_answer(self._asked[slot]):
            _interrupts.wait_for(self._withdraw_outdated(slot))
        if slot not in self._asked or self._asked[slot].state != "done":
            return None
        if not call.fits(from_answer(self._asked[slot].value)):
            self._misfits.append(slot)
            return self._asked[slot]
        question = _interrupts.wait_for(self._confirm(call))
        return question if question.state == "done" else None

    async def _withdraw_outdated(self, slot: str) -> None:
        """`confirm` would ask anew, but for an answer of the old shape."""
        await kit.withdraw(self._asked[slot].id, "the prompt changed", answered=True)
        self._asked[slot] = await kit.question(self._asked[slot].id)

    async def _confirm(self, call: InterruptCall) -> kit.Question:
        known = self._asked[call.slot]
        question = self._asked[call.slot] = await self._invocation.session.confirm(
            known.id,
            call.prompt(known),
            step_input=self._attempt.task.input,
            edited=known.id in self._invocation.edited,
        )
        return question

    async def _ask(self, call: InterruptCall, prompt: Any) -> kit.Question:
        known = self._asked.get(call.slot)
        question = self._asked[call.slot] = await self._invocation.session.ask(
            self._attempt.task.name,
            key(call.slot, known and known.id),
            prompt,
            answer=call.answer_type(),
        )
        ids = {slot: one.id for slot, one in self._asked.copy().items()}
        await kit.put_note(_ASKED, self._note, [len(self._resume) - len(self._answered), ids])
        return question

    async def _answer_from_fork(self, call: InterruptCall, *, in_order: bool) -> None:
        """Ask on the branch what was asked before it, and give the answer that opened it."""
        invocation = self._invocation
        answers = invocation.fork_answers[self._conf["checkpoint_ns"]]
        alike = [one for one in answers if call.has_prompt_of(one)]
        for source in [*alike, *(answers if in_order else ())]:
            if await kit.pin(_REUSED, key(self._note, source.id), call.slot) == call.slot:
                id = (await self._ask(call, source.prompt)).id
                await kit.answer(id, source.value)
                self._asked[call.slot] = await kit.question(id)
                if source.id in invocation.edited:
                    invocation.edited.add(id)
                return

    def _skipped(self, scope_id: str) -> list[kit.Question]:
        """What an earlier attempt asked directly in that scope, and this one has not."""
        slots = (slot_of(scope_id, ("interrupt",), n) for n in itertools.count())
        known = itertools.takewhile(lambda s: s in self._asked or s in self._reached, slots)
        return [self._asked[slot] for slot in known if slot not in self._reached]

    def check_refusals(self, scope_id: str) -> None:
        for question in self._skipped(scope_id):
            if question.id not in self._invocation.edited:
                check_not_refused(question)

    async def withdraw_skipped(self, scope_id: str) -> None:
        """The body in that scope has returned."""
        self.check_refusals(scope_id)
        for question in self._skipped(scope_id):
            await kit.withdraw(question.id, "its step no longer asks it", answered=True)

    async def reject(self, error: BaseException) -> None:
        """Reopen the questions whose answers the framework could not take."""
        for slot in self._misfits:
            await kit.reopen(self._asked[slot].id, f"it does not fit ({type(error).__name__})")

    async def mirror(self, raised: BaseException) -> GraphInterrupt:
        """List all of the task's pauses in the journal. LangGraph shows the one that got out."""
        showing: tuple[Interrupt, ...] | None = None
        for call in list(self._unanswered.values()):
            question = await self._waiting(call)
            if call.pause is raised:
                showing = (await self._show_theirs(call, question),)
            else:
                self._invocation.asked[_interrupt_id(question)] = question
        for pause in {raised, *self._attempt.pauses}:
            if isinstance(pause, kit.Pause):
                ours = tuple([await self._show_ours(one) for one in pause.questions])
                showing = ours if pause is raised else showing
        if not isinstance(raised, GraphInterrupt):
            return GraphInterrupt(showing or ())
        if showing is not None:  # otherwise it only passes through this task
            raised.args = (showing,)
        return raised

    async def _waiting(self, call: InterruptCall) -> str:
        known = self._asked.get(call.slot)
        if known is None or known.state == "failed":
            known = await self._ask(call, call.prompt())
        return (known if call.has_prompt_of(known) else await self._confirm(call)).id

    async def _show_theirs(self, call: InterruptCall, question: str) -> Interrupt:
        assert call.pause is not None
        interrupt: Interrupt = copy.copy(call.pause.args[0][0])
        taken = await shown(self._invocation, interrupt.id)
        if taken and taken.question != question:  # an answer to that id must not reach this one
            interrupt.id = _interrupt_id(question)
        await self._show(interrupt.id, question, [self._asked[one].id for one in self._answered])
        return interrupt

    async def _show_ours(self, question: Any) -> Interrupt:
        await self._show(_interrupt_id(question.id), question.id, None)
        return Interrupt(value=kit.prompt_of(question), id=_interrupt_id(question.id))

    async def _show(self, interrupt_id: str, question: str, earlier: list[str] | None) -> None:
        where = Shown(question, earlier, self._conf["checkpoint_ns"], self._conf["checkpoint_map"])
        await kit.put_note(_SHOWN, key(self._invocation.session.id, interrupt_id), list(where))
        self._invocation.asked[interrupt_id] = question

    async def answer_for_fork(self, raised: BaseException) -> bool:
        """Give an `@interrupt` the answer with which its branch was opened."""
        waiting = self._invocation.fork_replies.get(self._conf["checkpoint_ns"], [])
        for pause in (raised, *self._attempt.pauses):
            for question in pause.questions if isinstance(pause, kit.Pause) else ():
                for index, (prompt, value) in enumerate(waiting):
                    if prompt == question.prompt:
                        del waiting[index]
                        await kit.answer(question.id, value)
                        return True
        return False


def _interrupt_id(question: str) -> str:
    return hashlib.blake2b(question.encode(), digest_size=16).hexdigest()
