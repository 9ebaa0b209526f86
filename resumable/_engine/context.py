"""A call on its way through the engine, and the run or body that it is made in."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from .._entries import CallRecord, Choice, Effect, Failure, Link, Question, Repeatable
from .._entry import Entry
from .._errors import Paused
from .._format import identity
from .._format.rows import Write
from .._format.values import Arguments, Key, decode
from .._observers import Span
from .declared import Declared
from .replay.slots import Slots

Procedure = Callable[["Call"], Generator[Any, Any, Any]]


class Pause(BaseException):
    """Unwinds a run that has to wait. `except Exception` does not stop it.

    `questions` holds its timers and event waits too.
    """

    def __init__(self, questions: list[Entry]) -> None:
        super().__init__(questions)
        self.questions = questions

    def at_boundary(self) -> Paused:
        questions = [wait for wait in self.questions if wait.kind == Question.kind]
        others = [_describe(wait) for wait in self.questions[:10] if wait.kind != Question.kind]
        asked = "; ".join(f"{q.id} ({q.name}: {q.prompt!r:.200})" for q in questions[:10])
        advice = "`resumable.recover()` continues a workflow when that has come."
        if questions or not others:
            others.append(f"an answer to {asked}")
            advice = (
                "Give it with `resumable.answer(id, value)` or `resumable answer ID VALUE`, then "
                "run it again."
            )
        paused = Paused(f"The run is waiting for {', or '.join(others)}. {advice}", questions)
        paused._waits = self.questions
        return paused


class Halt(BaseException):
    """Unwinds work that has been stopped, past the handlers that would tell a model of the error.

    At the end of a run or body, the context's `stop` takes its place.
    """


class Taken(Exception):
    """The run has changed since `recover` found it due."""


def prompt_of(wait: Entry) -> Any:
    """What a framework shows of a wait. Only a question has a prompt of its own."""
    return wait.prompt if wait.kind == Question.kind else f"Waiting for {_describe(wait)}."


def _describe(wait: Entry) -> str:
    if wait.key is not None:
        return f"the event {wait.key!r}"
    try:
        return f"{datetime.fromtimestamp(wait.deadline or 0, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (OverflowError, ValueError, OSError):
        return "a time beyond the calendar"


class TaskLane:
    """One task or thread within a context, named after its first call. The opener's name is ""."""

    __slots__ = ("last_slot", "name")

    def __init__(self, name: str | None = None) -> None:
        self.name, self.last_slot = name, ""


class Call:
    """One call of a decorated function."""

    signature = slot = ""
    occurrence = 0
    link: Link | None = None  # still to be stored in its context
    is_stored = False  # its entry is known to exist
    is_replay = False  # an earlier execution made it
    was_replayed = False  # it was given a recorded result
    is_spent = False  # it keeps its slot although it raised, so calling again is a new call
    is_pausing = False
    is_direct = False  # users' code made it, and not a queue or a rollback
    is_write = False  # a step that changes shared state
    span: Span | None = None
    hidden: frozenset[str] | None = None  # its ignored and secret texts, once they are needed
    # For streams.
    handled: Handled | None = None  # the failure that it must repeat after its chunks
    chunks_read: str | None = None  # before it broke off
    # For a framework's steps.
    addressed = is_passive = False  # see the entry's fields
    is_counted = True  # a repeat after it has succeeded is a new call

    def __init__(
        self,
        declared: Declared,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arguments: Arguments,
        context: ReplayContext | None,
        lane: TaskLane,
        key: str | None = None,
        id: str = "",
    ) -> None:
        self.declared = declared
        self.args = args
        self.kwargs = kwargs
        self.arguments = arguments
        self.context = context
        self.lane = lane
        self.key = key
        self.id = id  # an unkeyed call gets it with its slot

    def take_key(self, key: Key) -> None:
        self.key, same = key.render(self.args, self.kwargs, self.arguments.values)
        self.id = identity.of_key(self.declared.type.kind, self.declared.name, same)

    @property
    def replays_on_mismatch(self) -> bool:
        """Whether it takes a record whatever the arguments. Its run can say so for a choice."""
        context, declared = self.context, self.declared
        by_run = context is not None and context.replay_on_mismatch and declared.type is Choice
        return declared.replay_on_mismatch or (by_run and (self.key is None or self.is_replay))

    @property
    def is_binding(self) -> bool:
        """Whether it acts, asks or commits, so that what it depends on must be recorded first."""
        return self.is_write or not issubclass(self.declared.type, Repeatable)

    @property
    def receiver(self) -> object:
        """The `self` or `cls` of a method call."""
        left_out = self.arguments.left_out
        return left_out.get("self", left_out.get("cls"))


class Hooks(Protocol):
    """How a layer above the engine takes part in the calls of a context."""

    @property
    def author(self) -> str:
        """Who may take back the keyed calls made here (see `Keyable`), if anyone."""

    def around(self, procedure: Procedure, call: Call) -> Generator[Any, Any, Any]:
        """Perform a call, or refuse it."""

    def for_body(self, record: CallRecord) -> Hooks | None:
        """The hooks for the calls inside a body."""

    def check_may_start(self, what: str) -> None:
        """Raise if independent work, such as another run, must not start from here."""

    def check_may_outlive(self) -> None:
        """Raise if a task that has outlived this context must not go on outside it."""


class OpenStream(Protocol):
    """A stream that is being read, and is not recorded yet."""

    context: ReplayContext | None

    def settle_if_left(self, successor: Call) -> Generator[Any, Any, None]:
        """Before any call of its run is identified."""

    def record_before(self, successor: Call) -> Generator[Any, Any, None]:
        """Before a binding call of its run starts."""

    def end_with_context(self, error: BaseException | None) -> Generator[Any, Any, None]:
        """When the run or body that began it ends."""


class Caught(NamedTuple):
    """The exceptions that one slot raised in a row."""

    call: Call
    errors: list[BaseException]


class Handled:
    """A recorded failure that this execution has yet to get past."""

    def __init__(self, failure: Failure, errors: list[Any]) -> None:
        self.failure, self.errors, self.raised = failure, errors, 0

    def chunks_due(self) -> list[Any]:
        """What a stream yields before it repeats the failure. Only its last try's are kept."""
        is_last = self.raised >= len(self.errors) - 1
        return list(decode(self.failure.prompt)) if is_last and self.failure.prompt else []


class Failures:
    """What has gone wrong in a context. The mappings are by slot."""

    def __init__(self) -> None:
        self.caught: dict[str, Caught] = {}  # which no other call has followed yet
        self.handled: dict[str, list[Handled]] = {}
        self.counts: dict[str, int] = {}  # times that it has raised in this execution
        self.receivers: dict[str, object] = {}  # the `self` of the call that failed
        self.tentative: list[tuple[Failure, BaseException]] = []
        self.cancelled_waits: dict[str, str] = {}  # the ids of those whose task was cancelled
        self.drift: tuple[str, Exception] | None = None  # the slot that was expected, and the error


class Race:
    """The waits of a context's concurrent tasks, in the order in which they get their outcomes."""

    def __init__(self, slots: list[str], next_order: int) -> None:
        self._slots, self._ranks = slots, {slot: rank for rank, slot in enumerate(slots)}
        self.head = 0  # how many of them have had their turn
        self.next_order = next_order
        self.queued: set[Call] = set()
        self.turn: Call | None = None
        self.held: set[Call] = set()  # other calls that wait for the race
        self.winners: dict[TaskLane, type] = {}  # each with the type of its latest wait
        self.given_out: set[str] = set()  # slots

    @property
    def first(self) -> str | None:
        return self._slots[self.head] if self.head < len(self._slots) else None

    def distance(self, slot: str) -> int:
        """How many come before a slot. One whose wait has only now ended comes after all."""
        return max(self._ranks.get(slot, len(self._slots)) - self.head, 0)

    def pass_over(self, slot: str | None) -> None:
        self.head += slot is not None and slot == self.first


class ReplayContext:
    """One execution of a run or body: the calls made in it, and how far replay has come."""

    is_loaded = False  # what earlier executions recorded has been read into `slots`
    is_closed = False
    has_finished = False  # its code returned, and left tasks or waits to be cleared up
    cancellation: Exception | None = None  # what it ended with, if its run was cancelled
    stop: Exception | None = None  # left by an effect with on_doubt="stop", here or further in
    is_block = False  # opened by `with run():`
    is_session = False  # a framework's, whose calls are looked up one by one, in any order
    rows = 0  # that are stored under it
    next_position = 0
    idempotency_key: str | None = None
    hooks: Hooks | None = None
    replay_on_mismatch = False
    doubts: Mapping[str, Effect] = {}  # that abandoned turns of its conversation have left
    # Raises if an effect must not start. It is told whether this would be its first attempt.
    check_effect: Callable[[bool], None] | None = None
    successor: ReplayContext | None = None  # the block that carried on after this one had ended
    race: Race | None = None
    span: Span | None = None
    call: Call | None = None  # whose body this is
    quoted: tuple[str, ...] = ()  # the hidden texts that errors in it have quoted, oldest first
    invocations: Any = None  # the index of the identity rule, once it is needed

    def __init__(
        self, record: CallRecord, run: str | None, outer: ReplayContext | None, *, is_fenced: bool
    ) -> None:
        self.record, self.id, self.run, self.outer = record, record.id, run, outer
        # A commit that includes the fence fails once someone else has changed the entry.
        self.fence = Write(record.id, record.version) if is_fenced else None
        self.slots, self.failures = Slots(), Failures()
        self.active: set[Call] = set()
        self.is_paused = False
        self.waits: dict[str, Entry] = {}  # that it pauses for
        # Oldest first, and shared by all the contexts of a run.
        self.streams: dict[OpenStream, None] = {} if outer is None else outer.streams
        if outer is not None:
            self.replay_on_mismatch, self.doubts = outer.replay_on_mismatch, outer.doubts
            self.check_effect = outer.check_effect

    def fences(self) -> list[Write]:
        """What must still be ours for a call here to start, innermost first.

        The nearest always counts. Further out, work that has ended in good order does not stop
        what it left running in the background.
        """
        found: list[Write] = []
        context: ReplayContext | None = self
        while context is not None:
            if context.fence is not None and not (found and context.is_closed):
                found.append(context.fence)
            context = context.outer
        return found

    def encloses(self, call: Call) -> bool:
        context = call.context
        while context is not None and context is not self:
            context = context.outer
        return context is not None

    def signature(self, kind: str, name: str, fingerprints: Mapping[str, str]) -> str:
        signature = identity.of_arguments(kind, name, fingerprints)
        times_undone = self.record.times_undone
        return identity.of_redoing(signature, times_undone) if times_undone else signature

    def free_slot(self, call: Call, name: str, passing: set[str] | None = None) -> str:
        """The slot that an unkeyed call would get under a name."""
        kind = call.declared.type.kind
        call.signature = self.signature(kind, name, call.arguments.fingerprints)
        if call.arguments.aliases:
            others = [self.signature(kind, name, one) for one in call.arguments.aliases]
            call.signature = min(call.signature, *others, key=self.slots.next_recorded)
        if not call.is_counted:
            return identity.of_occurrence(call.signature, 0)
        slot, call.occurrence = self.slots.first_free(call.signature, passing)
        return slot

    def assign(self, call: Call) -> None:
        """Give a call the slot of its key, the one chosen for it, or else the first free one."""
        slot = call.id if call.key is not None else call.slot
        self.occupy(call, slot or self.free_slot(call, call.declared.name))

    def occupy(self, call: Call, slot: str) -> None:
        recorded = self.slots.recorded.get(slot)
        call.slot = slot
        call.is_stored = call.is_replay = recorded is not None
        if recorded is not None:
            call.id = recorded
        elif call.key is None:
            call.id = identity.of_slot(self.id, slot)
        self.slots.take(slot)

    def release(self, call: Call) -> None:
        self.slots.release(call.slot, call.signature, call.occurrence)

    def next_place(self) -> dict[str, Any]:
        """The fields that put a new entry at the end of this context."""
        self.next_position += 1
        return {
            "parent": self.id,
            "run": self.run,
            "position": self.next_position - 1,
            "siblings": self.rows,
            "parent_round": self.record.round,
        }

    def carry_on(self, ended: ReplayContext) -> None:
        """Go on from where an ended block of this run stopped, so that no call is made twice."""
        while ended.successor is not None:
            ended = ended.successor
        ended.successor = self
        for slot in ended.slots.taken:
            self.slots.take(slot)

    def halt(self, error: Exception) -> None:
        """Stop this context, and the work around it."""
        context: ReplayContext | None = self
        while context is not None and not context.is_closed:
            context.stop, context = context.stop or error, context.outer

    def stop_around(self) -> Exception | None:
        """What bars new calls. An effect under way elsewhere may finish, or be in doubt too."""
        context = self
        while context.stop is None:
            if isinstance(context.record, Effect) or not context.outer or context.outer.is_closed:
                return None
            context = context.outer
        return context.stop

    def pause(self) -> Pause:
        return Pause(list(self.waits.values()))


def check_may_start(context: ReplayContext | None, what: str) -> None:
    if context is not None and context.hooks is not None:
        context.hooks.check_may_start(what)
