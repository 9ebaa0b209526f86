"""Pauses, from a task's side. Each is a question in the journal, which alone holds its answer."""

import copy
import dataclasses
import hashlib
import itertools
from typing import Any, NamedTuple

from langgraph import errors
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from resumable import _seam as seam

from ._runs import CONF, CURRENT, Attempt, Invocation
from ._values import from_answer, key

SCRATCHPAD = "__pregel_scratchpad"
_SHOWN, _ASKED = "langgraph.interrupt", "langgraph.asked"


class Shown(NamedTuple):
    """What an interrupt id stands for."""

    question: str
    earlier: list[str] | None  # the questions its task asked before. None for an @interrupt.
    task: str  # its namespace
    checkpoints: dict[str, str]  # where each graph around it stood


async def shown(invocation: Invocation, interrupt_id: str) -> Shown | None:
    found = await seam.note(_SHOWN, key(invocation.session.id, interrupt_id))
    return found and Shown(*found)


def blame(error: BaseException, attempt: Attempt) -> None:
    """Say which `interrupt()` raised this. Of parallel tool calls, only one gets through."""
    if isinstance(error, GraphInterrupt) and attempt.unanswered:
        vars(error).setdefault("_resumable_slot", attempt.unanswered)


class Questions:
    """The `interrupt()` calls of one attempt at a task.

    LangGraph matches answers to them by their order, which shifts once a tool call or an effect
    is replayed. So each gets a slot, and the scratchpad's counter finds that slot's answer.
    """

    def __init__(self, attempt: Attempt, config: Any) -> None:
        self._attempt, self._conf = attempt, config[CONF]
        self._invocation = attempt.run.invocation
        self._resume = self._conf[SCRATCHPAD].resume
        self._asked: dict[str, str] = {}  # slot -> question id
        self._answered: dict[str, int] = {}  # slot -> index in `_resume`
        # Answers that LangGraph delivers itself come first, and go by order.
        self._given, self._order = 0, itertools.count()

    @property
    def _note(self) -> str:
        return key(self._invocation.session.id, self._attempt.address)

    async def load(self, *, is_new: bool) -> Any:
        """Returns the scratchpad for the attempt."""
        forked = self._invocation.fork_answers.get(self._conf["checkpoint_ns"])
        if forked is not None:
            self._resume[:] = forked
        self._given = len(self._resume)
        if not is_new and (found := await seam.note(_ASKED, self._note)):
            given, self._asked = found
            for slot, id in self._asked.items():
                if (question := await seam.question(id)).state == "done":
                    if not self._answered:
                        del self._resume[given:]
                        self._given = len(self._resume)
                    self._answered[slot] = len(self._resume)
                    self._resume.append(from_answer(question.value))
        return dataclasses.replace(self._conf[SCRATCHPAD], interrupt_counter=self._index)

    def _index(self) -> int:
        attempt = CURRENT.get() or self._attempt
        slot = attempt.slot("interrupt")
        if slot in self._answered:
            return self._answered[slot]
        if (index := next(self._order)) < self._given:
            return index
        attempt.unanswered = slot
        return len(self._resume)

    async def reject(self, error: BaseException) -> None:
        """Reopen the question whose answer did not fit its `response_schema`."""
        is_invalid = getattr(errors, "is_invalid_resume", None)
        if self._answered and is_invalid and is_invalid(error):
            await seam.reopen(self._asked[list(self._answered)[-1]], "it does not fit the schema")

    async def mirror(self, pause: GraphInterrupt) -> None:
        """Show LangGraph's own pause in the journal."""
        blame(pause, self._attempt)
        slot = vars(pause).pop("_resumable_slot", None)
        if slot is None or len(pause.args[0]) != 1:  # it only passes through this task
            return
        interrupt = copy.copy(pause.args[0][0])
        known = self._asked.get(slot)
        if known is None or (await seam.question(known)).state == "failed":
            value = interrupt.value
            prompt = value if seam.is_storable(value) else repr(value)
            name = self._attempt.task.name
            known = (await self._invocation.session.ask(name, key(slot, known), prompt)).id
            self._asked[slot] = known
            given = len(self._resume) - len(self._answered)
            await seam.put_note(_ASKED, self._note, [given, self._asked])
        taken = await shown(self._invocation, interrupt.id)
        if taken and taken.question != known:  # some versions give all of a task's pauses one id
            interrupt.id = _interrupt_id(known)
        await self._show(interrupt.id, known, [self._asked[one] for one in self._answered])
        pause.args = ((interrupt,),)

    async def translate(self, pause: seam.Pause) -> GraphInterrupt:
        """Show an `@interrupt` as LangGraph's own pause."""
        for question in pause.questions:
            await self._show(_interrupt_id(question.id), question.id, None)
        return GraphInterrupt(
            tuple(Interrupt(value=q.prompt, id=_interrupt_id(q.id)) for q in pause.questions)
        )

    async def _show(self, interrupt_id: str, question: str, earlier: list[str] | None) -> None:
        where = Shown(question, earlier, self._conf["checkpoint_ns"], self._conf["checkpoint_map"])
        await seam.put_note(_SHOWN, key(self._invocation.session.id, interrupt_id), list(where))
        self._invocation.asked[interrupt_id] = question

    async def answer_for_fork(self, pause: seam.Pause) -> bool:
        """Give an `@interrupt` the answer with which its branch was opened."""
        for question in pause.questions:
            waiting = self._invocation.fork_replies.get(self._conf["checkpoint_ns"], [])
            for index, (prompt, value) in enumerate(waiting):
                if prompt == question.prompt:
                    del waiting[index]
                    await seam.answer(question.id, value)
                    return True
        return False


def _interrupt_id(question: str) -> str:
    return hashlib.blake2b(question.encode(), digest_size=16).hexdigest()
