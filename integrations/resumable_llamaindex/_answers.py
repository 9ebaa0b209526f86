"""Events from outside, whether sent to the handler or given as answers in the journal.

Recording slows steps down, so a reply can come before the wait that it is meant for. It is held
while steps are running. It never answers a prompt that its sender cannot have seen.
"""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from workflows._event_matching import event_matches, step_accepts_event
from workflows.events import HumanResponseEvent, InputRequiredEvent
from workflows.runtime.types.ticks import TickAddEvent

from resumable import Invalid
from resumable import _integration as kit

from ._history import History
from ._questions import Answered, Directed, Question, addressed, waiting
from ._values import call_signature, checksum
from ._work import Address, Attempt, in_progress

Delivery = tuple[Any, dict[str, Any]]  # a tick, and what to record with it

# How long to hold a reply that is for another step, while the step that prompted is still running.
# It is short, since the prompting step may be waiting for what the other does with the reply.
_HOLD_SECONDS = 1


@dataclass
class Sent:
    """An event from the caller, and what the caller could have seen when it sent it."""

    tick: TickAddEvent
    position: int | None = None  # in the log. None if it was sent before the run began.
    shown: list[str] | None = None  # digests of prompts that no question holds yet, if known
    at: float = field(default_factory=time.monotonic)


class Inbox:
    """`position` is how much of the log the caller has seen."""

    def __init__(
        self,
        history: History,
        attempts: dict[Address, Attempt],
        position: int,
        received: list[tuple[str, TickAddEvent]],
    ) -> None:
        self._history, self._attempts = history, attempts
        self._received = Counter((digest, str(tick.step_id)) for digest, tick in received)
        self.stale = [
            question
            for question in history.questions
            if question.answer and question.asked_at < position <= (question.closed_at or 0)
        ]
        self._began_at, self._restarted = history.position, in_progress(history.state)
        self._first_steps = self._restarted if history.is_started else None
        self._accepted: list[tuple[TickAddEvent, list[Question], dict[str, Any]]] = []
        self._by_id: list[tuple[str, Any]] = []

    def unrecorded_prompts(self) -> list[str]:
        """Digests of the prompts that have been streamed, and that no question holds yet."""
        streamed = [event for one in self._attempts.values() for event in one.streamed]
        prompts = [*streamed, self._history.loose_prompt]
        return [checksum(one) for one in prompts if isinstance(one, InputRequiredEvent)]

    def accept(self, sent: Sent) -> bool:
        """Queue an event for delivery, or drop it. False if it must be offered again later.

        Raises `AlreadyAnswered`, and `Invalid` for an unknown question.
        """
        event, history = sent.tick.event, self._history
        if self._is_sent_again(sent.tick):
            return True
        if history.result is None and _awaits_requirements(history.state):
            return False
        questions = self._named(event)
        if questions == []:
            return True
        questions = questions or history.questions
        if late := addressed([one for one in self.stale if one in questions], event):
            for question in late:
                question.check_repeat(event)
                self.stale.remove(question)
            return True
        is_for_step = self._is_for_step(sent.tick)
        unanswered = [one for one in questions if one.closed_at is None and not one.answer]
        chosen = addressed([one for one in unanswered if self._was_seen(one, sent)], event)
        is_old = any(one.asked_at < self._began_at for one in chosen)
        if sent.position is None and not (is_old or is_for_step) and self._is_starting():
            return False
        if chosen:
            for question in chosen:
                question.answer = [question.value_of(event)]
            self._accepted.append((sent.tick, chosen, {}))
            return True
        return self._accept_unasked(sent, questions, is_for_step)

    def _accept_unasked(self, sent: Sent, questions: list[Question], is_for_step: bool) -> bool:
        """An event that answers no open question."""
        event, history = sent.tick.event, self._history
        takers = [one for one in questions if one.takes(event)]
        is_awaited = any(
            event_matches(event, one.waiting_for_event, allow_subclasses=True)
            and all(getattr(event, k, None) == v for k, v in one.requirements.items())
            for one in waiting(history.state).values()
        )
        is_reply = bool(takers) or isinstance(event, HumanResponseEvent)
        follows_prompt = is_reply and bool({*(sent.shown or ())} & {*self.unrecorded_prompts()})
        if follows_prompt and self._is_busy():
            if not is_for_step or time.monotonic() < sent.at + _HOLD_SECONDS:
                return False
            return self._pass_on(sent, replied=self._prompting_step())
        if answered := [one for one in takers if one.answer]:
            answered[-1].check_repeat(event)
            if (is_for_step or is_awaited) and not isinstance(event, HumanResponseEvent):
                drop(sent, "it repeats the answer to a prompt. Give other events another class")
            return True
        if any(one.closed_at is None and one.waiter for one in takers):
            drop(sent, "it was sent before the prompt was shown. Reply to the prompt")
            return True
        if is_for_step or (is_awaited and not self._accepted):
            return self._pass_on(sent)
        # A repeat is not held, or a provider's second try would release the next wait as well.
        is_repeat = checksum(event) in history.received
        if self._is_busy() and (is_awaited or not is_repeat or self._is_reached(event)):
            return False
        if is_reply:
            drop(sent, "nothing waits for it. Check its class and the wait's requirements")
        elif is_repeat:
            drop(sent, "an equal one came before, and nothing waits yet. Give each an id field")
        # Nor may a wait that begins before its delivery take a repeat.
        tick = Directed(event=event, step_id=sent.tick.step_id) if is_repeat else sent.tick
        self._accepted.append((tick, [], {}))  # LlamaIndex reports it as unhandled
        return True

    def _is_reached(self, event: Any) -> bool:
        """Whether a step has begun a wait for it that is still being recorded."""
        state = self._history.state
        running, workers = in_progress(state), state.workers.items()
        known = {(str(step), one.waiter_id) for step, w in workers for one in w.collected_waiters}
        return any(
            event_matches(event, wait.event_type, allow_subclasses=True)
            for where, attempt in self._attempts.items()
            if where in running and (wait := attempt.latest_wait)
            if (where[0], wait.waiter_id) not in known
        )

    def _pass_on(self, sent: Sent, **entry: Any) -> bool:
        if self._history.result is not None:
            drop(sent, "the workflow has finished. To run it again, use a new run id")
            return True
        self._accepted.append((sent.tick, [], {"received": checksum(sent.tick.event), **entry}))
        return True

    def _is_sent_again(self, tick: TickAddEvent) -> bool:
        event, step = tick.event, str(tick.step_id)
        for digest in (checksum(event), call_signature(event)):  # the second is what 0.1.0 recorded
            if self._received[digest, step] > 0:
                self._received[digest, step] -= 1
                kit.log.warning(
                    "A %s was dropped, because this run received an equal one before it "
                    "restarted. If such repeats are wanted, give each event an id field.",
                    type(event).__name__,
                )
                return True
        return False

    def _named(self, event: Any) -> list[Question] | None:
        """The questions whose id an event gives. Empty if it has been queued under that id."""
        id, questions = event.get("question"), self._history.questions
        if not id or not isinstance(event, HumanResponseEvent):
            return None
        if named := [one for one in questions if one.id == id]:
            return named
        if holders := [one for one in questions if id in one.siblings]:
            self._by_id.append((id, holders[0].value_of(event)))
            return []
        is_own_field = any(not one.is_interrupt and one.takes(event) for one in questions)
        if not is_own_field and any(one.is_interrupt for one in self._history.open()):
            raise Invalid(
                f"This workflow has no question {id!r:.80}, so the answer was not used. "
                "`resumable pending` lists the open questions."
            )
        return None

    def _is_for_step(self, tick: TickAddEvent) -> bool:
        return any(
            step_accepts_event(
                tick.event, step.accepted_events, allow_subclasses=step.accept_event_subclasses
            )
            for name, step in self._history.state.config.steps.items()
            if tick.step_id in (None, name)
        )

    def _was_seen(self, question: Question, sent: Sent) -> bool:
        if question.prompt is None or question.asked_at < (sent.position or self._began_at):
            return True
        if checksum(question.prompt) in (sent.shown or ()):
            return True
        if sent.position is not None or question.work not in (self._first_steps or ()):
            return False
        if sent.shown is None and question.is_streamed and question.work in self._restarted:
            return True  # an earlier process may have streamed it
        attempt = self._attempts.get(question.work)
        return attempt is not None and attempt.waits_at_once is True  # which works on stock

    def _is_starting(self) -> bool:
        """Whether a first step has yet to show if it waits at once, as several of them may."""
        if not self._history.is_started:
            return True
        running = in_progress(self._history.state)
        if self._first_steps is None:
            self._first_steps = running
        return self._history.result is None and any(
            where not in self._attempts or self._attempts[where].waits_at_once is not False
            for where in running & self._first_steps
        )

    def _is_busy(self) -> bool:
        history = self._history
        has_work = self._accepted or history.state.deliveries or not history.is_idle()
        return history.result is None and bool(has_work or not history.is_started)

    def _prompting_step(self) -> list[str] | None:
        for where, attempt in self._attempts.items():
            if any(isinstance(event, InputRequiredEvent) for event in attempt.streamed):
                return list(where)
        return None

    def discard(self, sent: Sent) -> None:
        """Give up an event that was still held when the run ended."""
        event = sent.tick.event
        answered = [one for one in self._history.questions if one.answer and one.takes(event)]
        if not any(one.is_repeat(event) for one in answered):
            drop(sent, "the workflow ended before it waited for one")

    async def next(self) -> Delivery | None:
        while self._by_id:
            await kit.answer(*self._by_id.pop(0))
        while self._accepted:
            tick, questions, entry = self._accepted.pop(0)
            if not questions:
                return tick, entry
            if questions := [question for question in questions if question.closed_at is None]:
                for question in questions:
                    await kit.answer(question.id or "", question.answer[0])
                    question.given = checksum((await kit.question(question.id or "")).value)
                return _deliver(tick, questions)
        if _awaits_requirements(self._history.state):
            return None
        for question in self._history.open():
            stored = await kit.question(question.id or "")
            if stored.state == "waiting" or question.answer:  # or one was accepted just now
                continue
            if stored.state == "done" or question.is_interrupt:
                try:
                    event = question.event_of(stored.value)
                except (TypeError, ValueError) as error:
                    await kit.reopen(stored.id, str(error))
                    kit.log.warning(
                        "The answer to %s does not fit. Answer again. %s", stored.id, error
                    )
                    continue
                value = stored.value if question.is_interrupt else question.value_of(event)
                question.answer = [value] if stored.state == "done" else []
                question.given = checksum(stored.value)
                return _deliver(TickAddEvent(event=event), [question])
        return None


def drop(sent: Sent, why: str) -> None:
    """Only a reply is an answer, which strict mode may not lose."""
    message = f"A {type(sent.tick.event).__name__} was not used, because {why}."
    if isinstance(sent.tick.event, HumanResponseEvent):
        kit.warn(message, error=Invalid)
    else:
        kit.log.warning(message)


def _deliver(tick: TickAddEvent, questions: list[Question]) -> Delivery:
    waiters = [question.waiter for question in questions if question.waiter]
    if all(question.is_interrupt for question in questions):
        tick = Directed(event=Answered(), waiters=waiters)
    elif waiters:
        tick = Directed(event=tick.event, step_id=tick.step_id, waiters=waiters)
    return tick, {
        "answers": {question.key: question.answer for question in questions},
        "ids": {question.key: [question.id, question.given] for question in questions},
    }


def _awaits_requirements(state: Any) -> bool:
    """A saved Context lacks its waiters' requirements, until their steps have run again."""
    return any(one.has_requirements and not one.requirements for one in waiting(state).values())
