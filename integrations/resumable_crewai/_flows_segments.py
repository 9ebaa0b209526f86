"""A segment: a flow's methods, from a kickoff or an answer to the end or the next answer.

CrewAI drives a segment from its start each time. Methods that have returned give their recorded
result and state, in the order in which they first did, and the others wait for them.
"""

import asyncio
import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from resumable import ResumableError
from resumable import _integration as kit

from . import _flows_records as records
from . import _flows_schema as schema
from . import _flows_state as states
from ._flows_questions import Questions
from ._flows_writes import Writes

FEEDBACK = " (feedback)"  # the part of a method that turns feedback into its result

_TICK = 0.001
_QUIET_TICKS = 10  # CrewAI needs a few turns of the loop from one method to the next
_DRAIN_SECONDS = 30


@dataclasses.dataclass(eq=False)
class Call:
    """One execution of a method."""

    segment: "Segment"
    name: str
    address: str
    question: str = ""  # that it waits on
    interrupted: bool = False  # by an @interrupt, so it has not returned
    nested: bool = False  # it has started a crew or a flow
    home: tuple[str, str] | None = None  # the scope and key of the step that holds its calls
    paused_crews: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # questions
    holds_order_lock: bool = False
    left: bool = False


SEGMENT: ContextVar["Segment | None"] = ContextVar("resumable.crewai.segment", default=None)
CALL: ContextVar[Call | None] = ContextVar("resumable.crewai.call", default=None)


def note_nested() -> None:
    if call := CALL.get():
        call.nested = True


def note_crew(id: str, questions: list[Any]) -> None:
    """What a crew of this method waits for. The method pauses even if it catches that pause."""
    if call := CALL.get():
        call.paused_crews[id] = questions


class Segment:
    def __init__(
        self, session: kit.Session, flow: Any, id: str, plan: dict[str, Any], questions: Questions
    ) -> None:
        self.session, self.flow, self.id, self.plan = session, flow, id, plan
        self.questions = questions
        self.asked_in = plan.get("fork", {}).get("asked_in", id)  # the segment that names them
        self.writes = Writes(flow)
        self.pauses: list[tuple[Call, Any]] = []
        self.stop: ResumableError | None = None
        self.overlapped = False  # something else was under way when it paused
        self.begun = self.is_new = self.closed = False
        self.answered = ""  # the question whose answer started it
        self.recorded = 0  # steps so far
        self.active: dict[Call, asyncio.Task[Any] | None] = {}
        self._threads: set[asyncio.Task[Any]] = set()
        self._counts: collections.Counter[str] = collections.Counter()
        self._waiting: dict[Call, float] = {}  # for their turn in the recorded order
        self._started: set[Call] = set()  # the active ones that are not being replayed
        self._replaying = False
        self._image: states.Image = {}  # as last recorded
        # Held from a method's return until CrewAI has seen it, which fixes their order.
        self._order_lock = asyncio.Lock()

    async def begin(self) -> None:
        """Record where the segment starts from, or go back there."""
        async with self._order_lock:
            if not self.begun:
                saved = await records.recorded(self.session, "flow state", self.id)
                self.is_new = saved is None and "fork" not in self.plan
                if saved is None:
                    start = states.snapshot(self.flow)
                    await records.record(self.session, "flow state", self.id, start)
                else:
                    states.restore(self.flow, saved)
                self._image = states.image_of(self.flow)
                self.begun, self._replaying = True, not self.is_new

    def enter(self, name: str) -> Call:
        self.overlapped |= bool(self.pauses)
        if self.closed:
            raise asyncio.CancelledError
        self._counts[name] += 1
        call = Call(self, name, f"{name} {self._counts[name]}")
        self.active[call] = asyncio.current_task()
        return call

    def leave(self, call: Call) -> None:
        call.left = True
        self.active.pop(call, None)
        self._started.discard(call)
        self.release_order_lock(call)

    def release_order_lock(self, call: Call) -> None:
        if call.holds_order_lock:
            call.holds_order_lock = False
            self._order_lock.release()

    async def _acquire_order_lock(self, call: Call) -> None:
        await self._order_lock.acquire()
        call.holds_order_lock = True

    async def step(
        self, call: Call, part: str, body: Callable[[], Coroutine[Any, Any, Any]], *, thread: bool
    ) -> Any:
        """Run a part of a method, unless it has returned before."""
        self.release_order_lock(call)
        name, address = call.name + part, call.address + part
        if saved := await self.find(name, address):
            await self._wait_for_turn(call, saved["order"])
            await self._acquire_order_lock(call)
            return self._load(name, saved)
        await self.wait_for_replay(call)
        await self._wait_for_redos(call)
        live = self._live(call, name, address, body)
        if not thread:
            return await live
        task = asyncio.ensure_future(live)  # a thread cannot be cancelled, so see it through
        self._threads.add(task)
        task.add_done_callback(lambda _: self._thread_ended(task, call))
        return await asyncio.shield(task)

    def _thread_ended(self, task: asyncio.Task[Any], call: Call) -> None:
        self._threads.discard(task)
        if call.left:
            self.release_order_lock(call)
            if not task.cancelled() and isinstance(error := task.exception(), ResumableError):
                self.stop = error

    async def find(self, name: str, address: str) -> Any:
        """A step's record. A branch has those that its origin made before the question."""
        if self.is_new:
            return None
        for segment, limit in [(self.id, float("inf")), *self.plan.get("fork", {}).get("from", [])]:
            saved = await records.recorded(self.session, name, f"{segment} {address}")
            if saved and saved["order"] < limit:
                return saved
        return None

    async def wait_for_replay(self, call: Call) -> None:
        await self._wait_for_turn(call, float("inf"))

    async def _wait_for_turn(self, call: Call, order: float) -> None:
        self._waiting[call], quiet = order, 0
        try:
            while self._replaying and order > self.recorded:
                first = order == min(self._waiting.values())
                quiet = quiet + 1 if first and self.active.keys() <= self._waiting.keys() else 0
                if quiet > _QUIET_TICKS:  # the methods recorded before it were not reached
                    self._replaying = order != float("inf")
                    break
                await asyncio.sleep(_TICK)
        finally:
            del self._waiting[call]

    async def _wait_for_redos(self, call: Call) -> None:
        """A redo puts earlier values in the state, which no other method may see."""
        while True:
            due = [one for one in self.active if self.writes.must_redo(one.address)]
            if not (self._started if call in due else due):
                break
            await asyncio.sleep(_TICK * 5)
        self._started.add(call)

    def _load(self, name: str, saved: dict[str, Any]) -> Any:
        kit.log.info("Replaying the flow method %s.", name)
        self.recorded = max(self.recorded, saved["order"] + 1)
        self.writes.load(name, saved)
        result = states.revive(saved["result"], f"The result of {name}")
        states.apply(self.flow, saved["set"], saved["deleted"])
        self._image = self._image | saved["set"]
        for field in saved["deleted"]:
            self._image.pop(field, None)
        if saved["private"]:
            self.flow._turn_recorded_results.append(result)
        return result

    async def _live(
        self, call: Call, name: str, address: str, body: Callable[[], Coroutine[Any, Any, Any]]
    ) -> Any:
        stored: Any = None
        cancelled: asyncio.CancelledError | None = None
        image: states.Image = {}
        lost: list[str] = []

        async def watched() -> Any:
            nonlocal stored, cancelled
            self.writes.start(call.address)
            try:
                result = await self._with_inherited_calls(call, key, body)
                await self._acquire_order_lock(call)
            except BaseException:
                self.writes.stop(call.address)
                raise
            state, saved = self.writes.end(call.address)
            image.update(state)
            saved["set"], saved["deleted"] = self.checked(image, name)
            private = self.flow._turn_recorded_results if states.can_converse(self.flow) else ()
            saved["private"] = any(result is one for one in private)
            saved.update(result=states.keep(result), order=self.recorded)
            lost.extend(states.lost_in({"result": saved["result"], **saved["set"]}))
            try:
                stored = await kit.in_parts(self.session, f"{name} {key}", saved)
            except asyncio.CancelledError as error:  # it has returned, so it must be recorded
                stored, cancelled = saved, error
            return result

        key = f"{self.id} {address}"
        result = await self.session.step(name, key, watched, save=lambda _: stored)
        self._image, self.recorded = image, self.recorded + 1
        if cancelled:
            raise cancelled
        kit.warn_unstorable(name, lost)
        return result

    async def _with_inherited_calls(
        self, call: Call, key: str, body: Callable[[], Coroutine[Any, Any, Any]]
    ) -> Any:
        """The method at which a branch begins keeps the calls that came before the question."""
        fork, scope = self.plan.get("fork", {}), kit.current_scope()
        if not (scope and fork.get("home") and key == f"{self.id} {fork['address']}"):
            call.home = self.session.id, key
            return await body()
        source, key = fork["home"]
        call.home = scope.id, key
        moved = await scope.inherit(call.name, key, source, fork["question"])
        if question := moved.get(fork["question"]):
            await kit.answer(question, fork["value"])
        return await scope.attempt(call.name, key, body)

    def checked(
        self, image: states.Image, name: str, *, storing: bool = False
    ) -> tuple[states.Image, list[Any]]:
        """What has changed since the last record. If CrewAI would store it and could not load it
        again, it is taken back."""
        changed, deleted = states.difference(self._image, image)
        try:
            if storing or schema.is_stored(self.flow):
                schema.check(self.flow, image, changed, name)
                schema.try_persisting(self.flow, changed, name.removesuffix(FEEDBACK))
        except Exception:  # or a checkpoint, or a method beside this one, would store it
            good = {field: self._image[field] for field in changed if field in self._image}
            states.reset(self.flow, states.image_of(self.flow) | good)
            raise
        return changed, deleted

    async def drain(self, *, wait: bool) -> None:
        """Start no more methods, and let those under way be recorded."""
        self.closed = True
        deadline = time.monotonic() + _DRAIN_SECONDS
        while wait and (self._threads or (self.active and time.monotonic() < deadline)):
            await asyncio.sleep(_TICK * 5)
        for task in filter(None, {*self.active.values(), *self._threads}):
            task.cancel()
            with contextlib.suppress(Exception, asyncio.CancelledError):
                await task
