"""One call of `run()`. Each tick is recorded before LlamaIndex's control loop acts on it."""

import asyncio
import contextlib
import time
from functools import partial
from typing import Any

from workflows.context.context_types import SerializedContext
from workflows.errors import WorkflowCancelledByUser
from workflows.events import StopEvent, WorkflowFailedEvent
from workflows.runtime.types import commands, results, ticks
from workflows.runtime.types.internal_state import BrokerState
from workflows.runtime.types.step_function import as_step_worker_function

from resumable import AlreadyAnswered, Busy
from resumable import _seam as seam

from . import _sessions, _steps
from ._answers import Inbox, is_about_to_ask
from ._history import History, execution, is_waiting
from ._questions import Directed, waiting
from ._sessions import Mark
from ._store import Store
from ._values import Codec, fields, likeness, present
from ._work import CURRENT, Attempt, unfinished

_POLL_SECONDS = 0.2
_LOOK, _POLL = object(), object()  # ticks of our own, which never reach the reducer


class Run:
    session: seam.Session
    store: Store
    history: History
    inbox: Inbox

    def __init__(self, queues: Any) -> None:
        self.queues = queues
        self.origin: Mark | None = None  # of the Context that it was given
        self.is_forking = seam.is_forking()
        self.is_stock = self.is_ready = self.is_saved = self.has_ended = False
        self.attempts: dict[tuple[str, str], Attempt] = {}
        self._sent: list[Any] = []  # from outside, and not yet matched to a question
        self._sent_at, self._has_sent = 0.0, asyncio.Event()
        self._writing = asyncio.Lock()
        self._is_polling = self._stream_has_ended = False

    def mark(self) -> Mark | None:
        if not self.is_ready:
            return self.origin
        history, ledger = self.history, seam.encode(self.store.ledger())
        is_finished, is_asking = history.result is not None, bool(history.open())
        return Mark(self.session.id, history.position, self._input, is_finished, is_asking, ledger)

    def send(self, tick: Any) -> None:
        """An event from the caller. Raises `AlreadyAnswered` if that is already known."""
        self.is_forking = self.is_forking or seam.is_forking()
        self._sent_at = time.monotonic()
        if self.is_ready and not self._sent and not self._must_hold():
            self.inbox.accept(tick)
        else:
            self._sent.append(tick)
        self._has_sent.set()
        if self.is_ready:
            self.queues.receive_queue.put_nowait(_LOOK)

    def _must_hold(self) -> bool:
        state, attempts = self.history.state, self.attempts.values()
        return not self.has_ended and is_about_to_ask(state, attempts, self._sent_at)

    async def execute(self, runner: Any, stock: Any, start: Any) -> Any:
        self._runner = runner
        CURRENT.set(None)
        try:
            if not await self._open(start):
                self.is_stock = True
                for tick in self._sent:
                    self.queues.receive_queue.put_nowait(tick)
                return await stock(start_event=start)
            if (result := self.history.result) is None:
                result = await stock(None if self.history.is_started else self.history.start)
        except BaseException as error:
            if not self.is_stock:
                await self._close(error)
            raise
        await self._close(None)
        return result

    async def _close(self, error: BaseException | None) -> None:
        self.has_ended = True
        if tasks := [attempt.task for attempt in self.attempts.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=5)
        if isinstance(error, Exception) and not self._stream_has_ended:
            failed = WorkflowFailedEvent(step_name="resumable", exception=error)
            self.queues.publish_queue.put_nowait(failed)
        if hasattr(self, "session"):
            # The saved Context carries this invocation on, so the next `run()` is another.
            left = WorkflowCancelledByUser | asyncio.CancelledError | Busy
            handed_on = self.is_saved and isinstance(error, left)
            paused = error is not None and self.is_ready and bool(self.history.open())
            await self.session.close(None if handed_on else error, paused=handed_on or paused)

    async def _open(self, start: Any) -> bool:
        workflow, serializer, mark = self._runner.workflow, self.queues.serializer, self.origin
        self.codec = Codec(serializer, {} if start is None else fields(start))
        self._input = _sessions.input_of(start)
        if mark and not mark.is_finished and (start is None or mark.input == self._input):
            if self.is_forking and mark.is_asking:  # the answer says which branch this is
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_sent.wait(), workflow._timeout)
            self.session, self._input = await _sessions.rejoin(mark.session), mark.input
            if len(entries := await _sessions.read(self.session)) < mark.position:
                raise _sessions.lost(self.session, len(entries))
            return await self._resume(entries, start, mark)
        state = self._runner.state.to_serialized(serializer).model_dump(mode="json")
        held = await self.queues.state_store.get_state()
        if (session := await _sessions.open_new(workflow, start, state, held, mark)) is None:
            return False
        self.session = session
        if not (entries := await _sessions.read(session)):
            entries = [{"state": state, "start": self.codec.pack(start)}]
            await _sessions.write(session, 0, entries[0])
        return await self._resume(entries, start, None)

    async def _resume(self, entries: list[Any], start: Any, mark: Mark | None) -> bool:
        seen = mark.position if mark else 1
        try:
            shown = self._replay(entries, start, seen)
        except AlreadyAnswered:
            if not (self.is_forking and self.inbox.stale):
                raise
            entries = await self._branch(entries, start, seen)
            shown = self._replay(entries, start, seen)
        runner, history = self._runner, self.history
        if not self._must_hold():
            self._sent.clear()

        self.store = Store.adopt(self.queues.state_store, self.codec)
        stored = [entry for entry in entries[seen:] if "store" in entry]
        changes = {key: one for entry in stored for key, one in entry["store"].items()}
        ledger = (
            stored[-1]["unfinished"] if stored else seam.decode(mark.unfinished) if mark else []
        )
        await self.store.restore(changes, ledger)
        if mark is None:  # else the caller may have edited the store, so all of it is recorded
            await self.store.changes(check=False)

        history.state.elapsed_alive = runner.state.elapsed_alive
        runner.state = self.queues.init_state = history.state
        runner.tick_buffer[:] = history.state.rehydrate_with_ticks()
        for name in history.timers.keys() & waiting(history.state).keys():
            await runner.process_command(history.timers[name])
        workers = dict(runner.step_workers)
        for name, step in type(runner.workflow)._step_functions.items():
            if (outer := seam.decorated(step)) is not step:  # above `@step(workflow=...)`
                workers[name] = as_step_worker_function(outer)
        runner.step_workers = {k: partial(_steps.execute, self, v) for k, v in workers.items()}

        self._wanted = await _sessions.wanted(self.session)
        await self.inbox.show(self.session)
        for question in history.open():  # answered in the journal while nothing was running
            if (await seam.question(question.id or "")).state != "waiting":
                shown = [event for event in shown if event is not question.prompt]
        if history.result is not None:
            present(history.result.result)
            while self._sent:
                self.inbox.accept(self._sent.pop(0))
        self.is_ready = True
        for event in shown:
            await runner.adapter.write_to_event_stream(event)
        if self._sent or history.open() or self._has_sent.is_set():
            self.queues.receive_queue.put_nowait(_LOOK)
        return True

    def _replay(self, entries: list[Any], start: Any, seen: int) -> list[Any]:
        """Rebuild the run and match early answers to it. Returns the events not yet seen."""
        origin = SerializedContext.model_validate(entries[0]["state"])
        state = BrokerState.from_serialized(origin, self._runner.workflow, self.queues.serializer)
        start = self.codec.unpack(entries[0]["start"]) if start is None else start
        history = self.history = History(state, start, self.codec)
        shown = []
        for entry in entries[1:]:
            if "tick" in entry:
                tick, streamed = history.unpack(entry), self.codec.unpack(entry["streamed"])
                events = history.advance(tick, history.reduce(tick), entry, streamed)
                shown += events if history.position > seen else []
            else:
                for question in history.open():
                    question.id = entry.get("moved", {}).get(question.id, question.id)
                history.position += 1
        received = [entry["received"] for entry in entries[seen:] if "received" in entry]
        self.inbox = Inbox(history, seen, received)
        for tick in () if self._must_hold() else self._sent:
            self.inbox.accept(tick)
        closed = {id(one.prompt) for one in history.questions if one.closed_at is not None}
        return [event for event in shown if id(event) not in closed]

    async def _branch(self, log: list[Any], start: Any, seen: int) -> list[Any]:
        """Keeps all that came before the first answer. The same answer is the same branch."""
        parent, end = self.session, min(one.closed_at or seen for one in self.inbox.stale)
        past, progress = log[:end], log[end]["progress"]
        await parent.close(paused=self.history.result is None)
        self._replay(past, start, seen)
        key = likeness(parent.id, len(past), self._sent[0].event)
        name = _sessions.name_of(self._runner.workflow)
        branch = await seam.open_session(name, key, run=parent.run or parent.id)
        assert branch is not None
        self.session = branch
        moved: dict[str, str] = {}
        if len(entries := await _sessions.read(branch)) > len(past):
            return entries
        for step, item, made in progress:
            moved |= await branch.inherit(step, item, parent.id, made)
        for position, entry in enumerate(entries := [*past, {"moved": moved}]):
            await _sessions.write(branch, position, entry)
        return entries

    async def process(self, stock: Any, tick: Any) -> Any:
        """Stands in for the control loop's `_process_tick`."""
        if tick is _LOOK or tick is _POLL:
            self._is_polling = self._is_polling and tick is _LOOK
            result = await self._look(stock)
        else:
            result = await self._record(stock, tick, {})
        if (self._sent or self.history.open()) and not self._is_polling:
            self._is_polling = True
            self._runner.schedule_tick(_POLL, time.time() + _POLL_SECONDS)
        return result

    async def _look(self, stock: Any) -> Any:
        while self._sent and not self._must_hold():
            self.inbox.accept(self._sent.pop(0))
        while not self._must_hold() and (delivery := await self.inbox.next()):
            if (result := await self._record(stock, *delivery)) is not None:
                return result
        if self.history.is_idle() and await _sessions.wanted(self.session) != self._wanted:
            raise Busy("A Context saved from this run has been run, and carries it on from here.")
        return None

    async def _record(self, stock: Any, tick: Any, entry: dict[str, Any]) -> Any:
        """A tick that ends the run with an error is not recorded, so a restart tries again."""
        history, streamed = self.history, []
        if not isinstance(tick, ticks.STAMPED_TICK_TYPES) or isinstance(tick, ticks.TickTimeout):
            return await self._apply(stock, tick)
        tick = tick.model_copy(update={"stamped_at": tick.stamped_at or time.time()})
        if type(tick) is ticks.TickAddEvent and any(
            worker.collected_waiters for worker in history.state.workers.values()
        ):  # stock would hand it to waiters that already have their event
            tick = Directed.model_construct(**vars(tick), waiters=list(waiting(history.state)))
        for outcome in getattr(tick, "result", ()):
            if isinstance(outcome, results.StepWorkerFailed) and (
                error := _steps.ours(outcome.exception)
            ):
                raise error
        reduced = history.reduce(tick)
        if any(isinstance(order, commands.CommandFailWorkflow) for order in reduced[1]):
            return await self._apply(stock, tick)
        async with self._writing:
            if isinstance(tick, ticks.TickStepResult):
                where = execution(history.state, tick.invocation_id)[1]
                if attempt := self.attempts.get(where):
                    streamed = list(attempt.streamed)
                if not is_waiting(tick):
                    self.store.unfinished.pop(where, None)
            if "answers" in entry:  # what a branch with another answer starts from
                entry["progress"] = [
                    [*one, await self.session.progress(*one)] for one in unfinished(history.state)
                ]
            if entry or isinstance(tick, ticks.TickStepResult):
                entry |= await self.store.changes()
            entry |= {**history.pack(tick), "streamed": self.codec.pack(streamed)}
            await _sessions.write(self.session, history.position, entry)
            history.advance(tick, reduced, entry, streamed)
        if isinstance(tick, ticks.TickStepResult) and attempt:
            attempt.streamed.clear()
            if attempt.task.done():
                del self.attempts[where]
        await self.inbox.show(self.session)
        if self._sent:
            self.queues.receive_queue.put_nowait(_LOOK)
        return await self._apply(stock, tick)

    async def _apply(self, stock: Any, tick: Any) -> StopEvent | None:
        try:
            return await stock(tick)  # type: ignore[no-any-return]
        except Exception:
            self._stream_has_ended = True
            raise

    async def record_store(self) -> None:
        async with self._writing:
            await _sessions.write(self.session, self.history.position, await self.store.changes())
            self.history.position += 1
