"""Events from outside, whether sent to the handler or given as answers in the journal."""

import logging
import time
from collections import Counter
from typing import Any

from workflows.events import InputRequiredEvent
from workflows.runtime.types.ticks import TickAddEvent

from resumable import _seam as seam

from ._history import History
from ._questions import Answered, Directed, Question, claim, waiting
from ._values import likeness

log = logging.getLogger("resumable")

Delivery = tuple[Any, dict[str, Any]]  # a tick, and what to record with it


class Inbox:
    """`position` is how much of the log the caller has seen."""

    def __init__(self, history: History, position: int, received: list[str]) -> None:
        self._history, self._received = history, Counter(received)
        self.stale = [
            question
            for question in history.questions
            if question.answer and question.asked_at < position <= (question.closed_at or 0)
        ]
        self._accepted: list[tuple[TickAddEvent, list[Question]]] = []
        self._shown: list[Question] = []

    def accept(self, tick: TickAddEvent) -> None:
        """Raises `AlreadyAnswered`. Drops what a caller that starts again has sent before."""
        if self._received[sent := likeness(tick.event)] > 0:
            self._received[sent] -= 1
            log.warning(
                "A %s was dropped, because this run received an equal one before it restarted. "
                "If such repeats are wanted, give each event an id field.",
                type(tick.event).__name__,
            )
        elif (questions := claim(self._history.questions, self.stale, tick.event)) is not None:
            self._accepted.append((tick, questions))

    async def show(self, session: seam.Session) -> None:
        """Make `pending()` list the open questions, and no others."""
        for question in self._history.open():
            if question not in self._shown:
                await identify(session, question)
                self._shown.append(question)
        for question in [one for one in self._shown if one.closed_at is not None]:
            self._shown.remove(question)
            await seam.withdraw(question.id or "", "the workflow no longer waits for it")

    async def next(self) -> Delivery | None:
        while self._accepted:
            tick, questions = self._accepted.pop(0)
            if not questions:
                return tick, {"received": likeness(tick.event)}
            if questions := [question for question in questions if question.closed_at is None]:
                for question in questions:
                    await seam.answer(question.id or "", question.answer[0])
                return _deliver(tick, questions)
        for question in self._history.open():
            stored = await seam.question(question.id or "")
            if stored.state == "waiting" or question.answer:  # or one was accepted just now
                continue
            if stored.state == "done" or question.is_interrupt:
                try:
                    event = question.event_of(stored.value)
                except (TypeError, ValueError) as error:
                    await seam.reopen(stored.id, str(error))
                    continue
                value = stored.value if question.is_interrupt else question.value_of(event)
                question.answer = [value] if stored.state == "done" else []
                return _deliver(TickAddEvent(event=event), [question])
        return None


async def identify(session: seam.Session, question: Question) -> str:
    if question.id is None:
        question.id = (await session.ask(question.step, question.key, question.shown())).id
    return question.id


def _deliver(tick: TickAddEvent, questions: list[Question]) -> Delivery:
    waiters = [question.waiter for question in questions if question.waiter]
    if all(question.is_interrupt for question in questions):
        tick = Directed(event=Answered(), waiters=waiters)
    elif waiters:
        tick = Directed(event=tick.event, step_id=tick.step_id, waiters=waiters)
    return tick, {"answers": {question.key: question.answer for question in questions}}


def is_about_to_ask(state: Any, attempts: Any, since: float) -> bool:
    """Whether an answer has come before the step that asked has begun to wait."""
    restored = any(one.has_requirements and not one.requirements for one in waiting(state).values())
    shown = any(isinstance(e, InputRequiredEvent) for one in attempts for e in one.streamed)
    return restored or (shown and time.monotonic() < since + 1)
