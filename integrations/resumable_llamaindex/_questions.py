"""A workflow's pauses, and which event answers which."""

from dataclasses import dataclass, field
from typing import Any

from workflows._event_matching import event_matches
from workflows.events import Event, HumanResponseEvent
from workflows.runtime.types.ticks import TickAddEvent

from resumable import AlreadyAnswered

from ._values import fields, likeness, readable


class Answered(Event):
    """Wakes a step whose `@interrupt` has an answer, or has expired."""


class Directed(TickAddEvent):
    """An event that only these waiters, each a step's name and a waiter id, may take."""

    waiters: list[tuple[str, str]] = []  # noqa: RUF012 (pydantic copies it)


def resolve_waiters(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    tick, state = args[:2]
    if not isinstance(tick, Directed):
        return wrapped(*args, **kwargs)
    # The others stay in the list, because the step that wakes is given a copy of it.
    others = [
        (waiter, waiter.requirements)
        for step, worker in state.workers.items()
        for waiter in worker.collected_waiters
        if (str(step), waiter.waiter_id) not in tick.waiters
    ]
    for waiter, _requirements in others:
        waiter.requirements = {"unmet": object()}
    try:
        return wrapped(*args, **kwargs)
    finally:
        for waiter, requirements in others:
            waiter.requirements = requirements


def waiting(state: Any) -> dict[tuple[str, str], Any]:
    return {
        (str(step), waiter.waiter_id): waiter
        for step, worker in state.workers.items()
        for waiter in worker.collected_waiters
        if waiter.resolved_event is None and not waiter.timed_out
    }


@dataclass
class Question:
    key: str
    step: str
    prompt: Any  # the event that was shown, if any
    asked_at: int  # positions in the log
    replies: list[Any]  # the classes of event that answer it
    subclasses: bool = False
    waiter: tuple[str, str] | None = None
    requirements: dict[str, Any] = field(default_factory=dict)
    is_interrupt: bool = False
    id: str | None = None
    closed_at: int | None = None
    answer: list[Any] = field(default_factory=list)  # the value, once there is one

    def takes(self, event: Any) -> bool:
        if self.is_interrupt:
            return isinstance(event, HumanResponseEvent) and event.get("question") in (
                None,
                self.id,
            )
        return any(
            event_matches(event, reply, allow_subclasses=self.subclasses) for reply in self.replies
        ) and all(getattr(event, name, None) == one for name, one in self.requirements.items())

    def shown(self) -> Any:
        return {} if self.prompt is None else readable(fields(self.prompt))

    def value_of(self, event: Any) -> Any:
        """An event as a person would type it: its one field bare, or else all of them by name."""
        value = {k: readable(v) for k, v in fields(event).items() if k not in self.requirements}
        if self.is_interrupt:
            value.pop("question", None)
        elif len(self.replies) > 1:
            return {"event": type(event).__name__, **value}
        only = self._only_field(type(event))
        is_bare = list(value) == [only] and (self.is_interrupt or not isinstance(value[only], dict))
        return value[only] if is_bare else value

    def event_of(self, value: Any) -> Any:
        if self.is_interrupt:
            return Answered()
        reply = self.replies[0]
        if len(self.replies) > 1:
            named = {one.__name__: one for one in self.replies}
            if not isinstance(value, dict) or value.get("event") not in named:
                raise ValueError(f'it must be an object whose "event" is one of {list(named)}')
            value = dict(value)
            reply = named[value.pop("event")]
        given = value if isinstance(value, dict) else {self._only_field(reply): value}
        return reply(**{**given, **self.requirements})

    def _only_field(self, reply: Any) -> str:
        declared = [name for name in reply.model_fields if name not in self.requirements]
        return str(declared[0]) if len(declared) == 1 else "response"

    def check_repeat(self, event: Any) -> None:
        if likeness(self.value_of(event)) != likeness(self.answer[0]):
            raise AlreadyAnswered(
                f"The pause in {self.step} was already answered {self.answer[0]!r:.200}. To try "
                "another answer, run the Context that was saved at that pause, and answer it, "
                "inside `with resumable.forking():`.",
                id=self.id,
            )


def claim(questions: list[Question], stale: list[Question], event: Any) -> list[Question] | None:
    """The questions that an event answers, or None if it repeats an answer.

    `stale` are those that the caller takes to be open, though they have been answered since.
    """
    if late := _addressed(stale, event):
        for question in late:
            question.check_repeat(event)
            stale.remove(question)
        return None
    chosen = _addressed([q for q in questions if q.closed_at is None and not q.answer], event)
    for question in chosen:
        question.answer = [question.value_of(event)]
    if not chosen and (answered := [q for q in questions if q.answer and q.takes(event)]):
        answered[-1].check_repeat(event)
        return None
    return chosen


def _addressed(questions: list[Question], event: Any) -> list[Question]:
    """As on stock, every `wait_for_event` that matches gets it. Other pauses take turns."""
    takers = [question for question in questions if question.takes(event)]
    if named := [q for q in takers if q.is_interrupt and event.get("question")]:
        return named
    waits = [question for question in takers if question.waiter and not question.is_interrupt]
    if any(question.prompt is not None for question in waits):
        return waits
    return waits + [question for question in takers if question not in waits][:1]
