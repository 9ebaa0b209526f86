"""What follows from a run's log. LlamaIndex's reducer is pure, so its ticks rebuild its state."""

import time
from collections import Counter
from typing import Any

from workflows.context.context_types import SerializedContext
from workflows.events import HumanResponseEvent, InputRequiredEvent
from workflows.runtime.control_loop.reduce import _reduce_tick
from workflows.runtime.types import commands, results, ticks
from workflows.runtime.types.internal_state import BrokerState

from resumable import Mismatch

from ._questions import Answered, Directed, Question, waiting
from ._values import Codec, call_signature
from ._work import Address, address

_KINDS = {kind.__name__: kind for kind in (*ticks.STAMPED_TICK_TYPES, Directed)}
_RESULTS = {
    kind.__name__: kind
    for kind in (
        results.StepWorkerResult,
        results.StepWorkerFailed,
        results.AddCollectedEvent,
        results.DeleteCollectedEvent,
        results.AddWaiter,
        results.DeleteWaiter,
    )
}


def execution(state: Any, invocation_id: str | None) -> tuple[Any, Any]:
    """A step in progress, and its address."""
    for step, worker in state.workers.items():
        for one in worker.in_progress:
            if one.invocation_id == invocation_id:
                return one, address(step, one, one.event)
    return None, None


def is_waiting(tick: Any) -> bool:
    return any(isinstance(result, results.AddWaiter) for result in tick.result)


def asked_again(tick: Any, entry: dict[str, Any]) -> list[Any]:
    """The waiters whose answer was void. LlamaIndex shows a waiter's prompt only once."""
    return [
        one
        for one in getattr(tick, "result", ())
        if isinstance(one, results.AddWaiter)
        and one.event_type is not Answered
        and entry.get("asked", {}).get(one.waiter_id, [None])[1:]
    ]


class History:
    def __init__(self, state: Any, start: Any, codec: Codec) -> None:
        self.state, self.start, self._codec = state, start, codec
        self.position = 1  # the first entry holds `state` and `start`
        self.questions: list[Question] = []
        self.sent: dict[tuple[str, str], list[str]] = {}  # by steps that have not finished
        self.timers: dict[tuple[str, str], Any] = {}
        self.received: set[str] = set()  # digests of outside events that answered no question
        self.loose_prompt: Any = None  # shown by a step that has ended, for a wait yet to come
        self.handled: dict[str, Any] = {}  # the last event that each step finished with
        self._replied: Counter[Address] = Counter()  # prompts answered before their step ended
        self.result: Any = None
        self.is_started = start is None
        self._replies = list(
            dict.fromkeys(
                kind
                for step in state.config.steps.values()
                for kind in step.accepted_events
                if isinstance(kind, type) and issubclass(kind, HumanResponseEvent)
            )
        )
        if state.is_running:  # saved before the patch, so its prompts are not known
            for name, waiter in waiting(state).items():
                self._wait(name, waiter.waiting_for_event, waiter.requirements, None)
            if not self.questions and self.is_idle():
                self._ask("workflow", None)

    @classmethod
    def starting(cls, first: dict[str, Any], workflow: Any, codec: Codec, start: Any) -> "History":
        """From a log's first entry. `start` is the live event, if there is one."""
        origin = SerializedContext.model_validate(first["state"])
        state = BrokerState.from_serialized(origin, workflow, codec.serializer)
        return cls(state, codec.unpack(first["start"]) if start is None else start, codec)

    def replay(self, entry: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Take in a stored entry. Returns its tick, and the events that the stream shows for it."""
        if "tick" in entry:
            tick, streamed = self.unpack(entry), self._codec.unpack(entry["streamed"])
            return tick, self.advance(tick, self.reduce(tick), entry, streamed)
        for question in self.open():
            question.id = entry.get("moved", {}).get(question.id, question.id)
        self.position += 1
        return None, []

    def is_idle(self) -> bool:
        return not any(one.in_progress or one.queue for one in self.state.workers.values())

    def open(self) -> list[Question]:
        return [question for question in self.questions if question.closed_at is None]

    def asked(self, step: str, waiter_id: str) -> Question | None:
        asked = (one for one in reversed(self.questions) if one.waiter == (step, waiter_id))
        return next(asked, None)

    def pack(self, tick: Any) -> dict[str, Any]:
        """Leaves out the events that the log already holds."""
        values = dict(vars(tick))
        if isinstance(tick, ticks.TickStepResult):
            del values["event"]
            values["result"] = [_pack_result(one) for one in tick.result]
        elif isinstance(tick, ticks.TickAddEvent) and self._known_event(values) is tick.event:
            del values["event"]
        return {"kind": type(tick).__name__, "tick": self._codec.pack(values)}

    def unpack(self, entry: dict[str, Any]) -> Any:
        kind, values = _KINDS[entry["kind"]], self._codec.unpack(entry["tick"])
        if kind is ticks.TickStepResult:
            work, where = execution(self.state, values["invocation_id"])
            if work is None or where[0] != str(values["step_id"]):
                raise Mismatch(
                    f"This run recorded the step {values['step_id']}, which the workflow no longer "
                    "has or reaches. Put it back until the run has ended, or use a new run id."
                )
            values["event"] = work.event
            values["result"] = [_unpack_result(*one) for one in values["result"]]
        elif issubclass(kind, ticks.TickAddEvent) and "event" not in values:
            values["event"] = self._known_event(values)
        return kind.model_construct(**values)

    def _known_event(self, values: dict[str, Any]) -> Any:
        delivery = self.state.deliveries.get(values["emission"])
        return delivery.event if delivery else None if self.is_started else self.start

    def reduce(self, tick: Any, run_id: str | None = None) -> tuple[Any, list[Any]]:
        """`run_id` is the live control loop's, which seeds the delays of retries."""
        return _reduce_tick(tick, self.state, time.time(), run_id=run_id)

    def advance(self, tick: Any, reduced: Any, entry: dict[str, Any], streamed: Any) -> list[Any]:
        """Take in a recorded tick. Returns the events that the stream shows for it."""
        before, (self.state, orders) = self.state, reduced
        published = [one.event for one in orders if isinstance(one, commands.CommandPublishEvent)]
        for order in orders:
            if isinstance(order, commands.CommandCompleteRun):
                self.result = order.result
            elif isinstance(order, commands.CommandScheduleWaiterTimeout):
                self.timers[str(order.step_id), order.waiter_id] = order
        if isinstance(tick, ticks.TickStepResult):
            self._step_ended(tick, before, streamed, published, entry.get("asked", {}))
            published += [one.waiter_event for one in asked_again(tick, entry) if one.waiter_event]
        elif isinstance(tick, ticks.TickAddEvent):
            self.is_started = self.is_started or tick.event is self.start
            sender, where = execution(before, getattr(tick.emission, "invocation_id", None))
            if tick.emission and sender and tick.emission.index not in sender.received:
                self.sent.setdefault(where, []).append(call_signature(tick.event))
        if "received" in entry:
            self.received.add(entry["received"])
        if replied := entry.get("replied"):
            self._replied[tuple(replied)] += 1
        answers, waiters = entry.get("answers", {}), waiting(self.state)
        for question in self.open():
            if question.key in answers:
                question.answer = answers[question.key]
            if question.key in entry.get("ids", ()) and not question.is_interrupt:
                question.id, question.given = entry["ids"][question.key]
                question.needs_confirming = question.waiter is not None
            is_dropped = question.waiter is not None and question.waiter not in waiters
            if question.key in answers or is_dropped or self.result is not None:
                question.closed_at = self.position
        self.position += 1
        return [*streamed, *published]

    def _step_ended(
        self, tick: Any, before: Any, streamed: Any, published: Any, asked: dict[str, list[Any]]
    ) -> None:
        step, known = str(tick.step_id), len(self.questions)
        ended, where = execution(before, tick.invocation_id)
        self.handled[step] = ended.event
        prompts = [one for one in (*streamed, *published) if isinstance(one, InputRequiredEvent)]
        del prompts[: self._replied.pop(where, 0)]
        if is_waiting(tick):
            late = [
                call_signature(one.event) for one in tick.sends if one.index not in ended.received
            ]
            self.sent.setdefault(where, []).extend(late)
        else:
            self.sent.pop(where, None)
        for add in (one for one in tick.result if isinstance(one, results.AddWaiter)):
            prompt = add.waiter_event or (prompts[-1] if prompts else None)
            prompts = [other for other in prompts if other is not prompt]
            self._wait((step, add.waiter_id), add.event_type, add.requirements, prompt)
            for question in self.questions[known:]:
                question.work, question.is_streamed = where, add.waiter_event is None
                question.scope, *ids = asked.get(add.waiter_id, [None])
                if ids:
                    question.id, *question.siblings = ids
        for prompt in prompts:
            self._ask(step, prompt)
        if self.questions[known:]:
            self.loose_prompt = None
        elif prompts:
            self.loose_prompt = prompts[-1]

    def _ask(self, step: str, prompt: Any) -> None:
        if self._replies:
            subclasses = any(
                one.accept_event_subclasses for one in self.state.config.steps.values()
            )
            self._add(step, prompt, replies=self._replies, subclasses=subclasses)

    def _wait(self, waiter: tuple[str, str], reply: Any, requirements: Any, prompt: Any) -> None:
        if known := [question for question in self.open() if question.waiter == waiter]:
            known[0].requirements = requirements
        elif reply is Answered:
            id = waiter[1].partition(" ")[0]
            self._add(waiter[0], prompt, replies=[], waiter=waiter, is_interrupt=True, id=id)
        elif issubclass(reply, HumanResponseEvent) or isinstance(prompt, InputRequiredEvent):
            steps = {str(name): step for name, step in self.state.config.steps.items()}
            subclasses = steps[waiter[0]].accept_event_subclasses
            terms = {"waiter": waiter, "requirements": requirements, "subclasses": subclasses}
            self._add(waiter[0], prompt, replies=[reply], **terms)

    def _add(self, step: str, prompt: Any, **terms: Any) -> None:
        asked_at = self.position if prompt is not None or self.position > 1 else 0
        self.questions.append(Question(str(len(self.questions)), step, prompt, asked_at, **terms))


def _pack_result(result: Any) -> list[Any]:
    values = dict(vars(result))
    if isinstance(result, results.AddWaiter):  # a class is no value, but an empty event is
        empty = values["event_type"] = object.__new__(result.event_type)
        empty.__setstate__(
            {
                "__pydantic_fields_set__": set(),
                "__pydantic_private__": {"_data": {}},
                "__pydantic_extra__": None,
            }
        )
    return [type(result).__name__.partition("[")[0], values]


def _unpack_result(kind: str, values: dict[str, Any]) -> Any:
    if "event_type" in values:
        values["event_type"] = type(values["event_type"])
    return _RESULTS[kind].model_construct(**values)
