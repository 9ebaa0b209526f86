"""One call of `run()`: it opens its invocation, replays the log, and closes it again."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from workflows.errors import WorkflowCancelledByUser
from workflows.events import WorkflowFailedEvent
from workflows.runtime.types.step_function import as_step_worker_function

from resumable import AlreadyAnswered, Busy, ResumableError
from resumable import _integration as kit

from . import _memory, _sessions, _steps, _turns
from ._answers import Inbox, Sent
from ._given import Stores
from ._history import History
from ._identity import Identity, input_of
from ._log import Log, omitted_error
from ._questions import waiting
from ._recording import LOOK, Recorder
from ._sessions import Cursor
from ._store import Store
from ._values import Codec, call_signature, fields, present
from ._work import CURRENT, Address, Attempt, current


class Run:
    session: kit.Session
    log: Log
    store: Store
    history: History
    inbox: Inbox
    stores: Stores

    def __init__(self, queues: Any) -> None:
        self.queues = queues
        self.origin: Cursor | None = None  # of the Context that it was given
        self.outer: Run | None = attempt.run if (attempt := current()) else None
        self.is_forking = kit.is_forking()
        self.is_stock = self.is_ready = self.is_saved = self.has_ended = False
        self.attempts: dict[Address, Attempt] = {}
        self.old_setup: Any = None  # the last replayed event of an agent's `setup_agent`
        self.recorder = Recorder(self)
        self._enter = kit.enclosing_run()  # the handler may be awaited after the `with` block
        self.held: list[Sent] = []  # from outside, and not yet matched to a wait
        self._has_sent = asyncio.Event()

    def cursor(self) -> Cursor | None:
        if not self.is_ready:
            return self.origin
        return Cursor(
            self.session.id,
            self.history.position,
            self._input,
            is_finished=self.history.result is not None,
            is_asking=bool(self.history.open()),
            unfinished=kit.encode(self.store.unfinished_writes()),
            thread=self._turn.thread,
            shown=self.inbox.unrecorded_prompts(),
        )

    def send(self, tick: Any) -> None:
        """An event from the caller. Raises if it is already known to be refused."""
        self.is_forking = self.is_forking or kit.is_forking()
        self._has_sent.set()
        if not self.is_ready:
            self.held.append(Sent(tick, shown=self.origin.shown if self.origin else None))
            return
        sent = Sent(tick, self.history.position, self.inbox.unrecorded_prompts())
        self.offer_held()
        if not self.inbox.accept(sent):
            self.held.append(sent)
        self.queues.receive_queue.put_nowait(LOOK)

    def offer_held(self) -> None:
        held, self.held = self.held, []
        while held:
            try:
                if not self.inbox.accept(sent := held.pop(0)):
                    self.held.append(sent)
            except BaseException:
                self.held += held
                raise

    def look_again(self) -> None:
        if self.held:
            self.queues.receive_queue.put_nowait(LOOK)

    async def execute(self, runner: Any, stock: Any, start: Any) -> Any:
        self._runner = runner
        CURRENT.set(None)
        try:
            async with self._enter():
                return await self._execute(stock, start)
        except Exception as error:
            if not (self.is_stock or self.recorder.has_ended_stream):
                failed = WorkflowFailedEvent(step_name="resumable", exception=error)
                self.queues.publish_queue.put_nowait(failed)
            raise

    async def _execute(self, stock: Any, start: Any) -> Any:
        try:
            if not await self._open(start):
                self.is_stock = True
                for sent in self.held:
                    self.queues.receive_queue.put_nowait(sent.tick)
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
        if hasattr(self, "session"):
            # The saved Context carries this invocation on, so the next `run()` is another.
            left = WorkflowCancelledByUser | asyncio.CancelledError | Busy
            handed_on = self.is_saved and isinstance(error, left)
            paused = error is not None and self.is_ready and bool(self.history.open())
            try:
                if self.is_ready and self.history.result is None:
                    with contextlib.suppress(ResumableError):  # `error` says more
                        await self._identity.record_writes(self.session)
            finally:
                await self.session.close(None if handed_on else error, paused=handed_on or paused)
        while self.is_ready and self.held:
            self.inbox.discard(self.held.pop(0))

    async def _open(self, start: Any) -> bool:
        workflow, serializer, cursor = self._runner.workflow, self.queues.serializer, self.origin
        given = {} if start is None else fields(start)
        self._input = input_of(start)
        self._identity = Identity(workflow, start, await self.queues.state_store.get_state())
        self.codec = Codec(serializer, given, self._identity.stored_memories())
        self.stores, memory = self._identity.stores, given.get("memory")
        if cursor and not cursor.is_finished and (start is None or cursor.input == self._input):
            if self.is_forking and cursor.is_asking:  # the answer says which branch this is
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_sent.wait(), workflow._timeout)
            self.session, self._input = await _sessions.rejoin(cursor.session), cursor.input
            await self.stores.read()
            if len(entries := await self._read_log()) < cursor.position:
                raise self.log.lost(len(entries))
            self._turn = _turns.Turn(workflow, self.session, self.codec, cursor, memory)
            await self._turn.go_on()
            return await self._resume(entries, start, cursor)
        state = self._runner.state.to_serialized(serializer).model_dump(mode="json")
        if (session := await self._identity.open(state, cursor, self.codec)) is None:
            return False
        self.session = session
        self.codec = Codec(serializer, given | self._identity.stored_memories())
        self._turn = _turns.Turn(workflow, session, self.codec, cursor, memory)
        if entries := await self._read_log():
            await self._turn.go_on()
        else:
            first = {"state": state, "start": self.codec.pack(start), "found": self.stores.found}
            await self.log.begin_with(await self._identity.conversations())
            around = [run.session.id for run in self.enclosing()][1:]
            entries = await self._turn.begin(self.log, first, around)
        return await self._resume(entries, start, None)

    async def _read_log(self) -> list[dict[str, Any]]:
        self.log = Log(self.session)
        if self.session.is_new:
            return []
        return await self.log.read(await self._identity.conversations())

    def enclosing(self) -> Iterator["Run"]:
        """This run and those whose steps it is inside, if they are being recorded."""
        if hasattr(self, "session") and not self.has_ended:
            yield self
        if self.outer is not None:
            yield from self.outer.enclosing()

    async def _resume(self, entries: list[Any], start: Any, cursor: Cursor | None) -> bool:
        seen = cursor.position if cursor else 1
        shown = self._replay(entries, start, seen)
        sent = list(self.held)
        try:
            self.offer_held()
        except AlreadyAnswered:
            if not (self.is_forking and self.inbox.stale):
                raise
            self.held = sent
            entries = await self._branch(entries, start, seen, sent[0].tick.event)
            shown = self._replay(entries, start, seen)
            self.offer_held()
        runner, history = self._runner, self.history
        if self.log.is_partial and (cursor or history.result is None):  # or `redo` has reopened it
            raise omitted_error()
        if history.result is None:
            self._identity.check_restored(self.session)
        else:
            await self._identity.note_replayed(self.session)
        await self._restore_store(entries, cursor)
        if self.log.is_partial:
            kept = [one for one in self.store.recorded.values() if not _memory.is_packed(one)]
            self.log.warn_if_omitted([self.codec.pack(history.result), *kept])

        self.old_setup = history.handled.get("setup_agent")
        history.state.elapsed_alive = runner.state.elapsed_alive
        runner.state = self.queues.init_state = history.state
        runner.tick_buffer[:] = history.state.rehydrate_with_ticks()
        for name in history.timers.keys() & waiting(history.state).keys():
            await runner.process_command(history.timers[name])
        workers = dict(runner.step_workers)
        for name, step in type(runner.workflow)._step_functions.items():
            if (outer := kit.decorated(step)) is not step:  # above `@step(workflow=...)`
                workers[name] = as_step_worker_function(outer)
        runner.step_workers = {k: partial(_steps.execute, self, v) for k, v in workers.items()}

        await self.recorder.begin(runner, self._identity, self._turn)
        for question in history.open():  # answered in the journal while nothing was running
            if (await kit.question(question.id or "")).state != "waiting":
                shown = [event for event in shown if event is not question.prompt]
        if history.result is not None:
            present(history.result.result)
            self.offer_held()
        self.is_ready = True
        for event in shown:
            await runner.adapter.write_to_event_stream(event)
        if self.held or history.open() or self._has_sent.is_set():
            self.queues.receive_queue.put_nowait(LOOK)
        return True

    async def _restore_store(self, entries: list[Any], cursor: Cursor | None) -> None:
        unseen = entries[cursor.position if cursor else 1 :]
        self.store = Store.adopt(self.queues.state_store, self.codec)
        await self.stores.attach(self.session, self.codec, entries[0].get("found", {}))
        stored = [entry for entry in unseen if "store" in entry]
        changes = {key: one for entry in stored for key, one in entry["store"].items()}
        pending = (
            stored[-1]["unfinished"] if stored else kit.decode(cursor.unfinished) if cursor else []
        )
        await self.store.restore(changes, pending, self.stores)
        await self.stores.restore_all(unseen)
        if cursor is None:  # else the caller may have edited the store, so all of it is recorded
            await self.store.changes(check=False)
            if not stored and (abandoned := entries[0].get("abandoned")):
                await _turns.add_abandoned_calls(self, abandoned, self.history.start.get("memory"))

    def _replay(self, entries: list[Any], start: Any, seen: int) -> list[Any]:
        """Rebuild the run. Returns the events that the caller has not seen."""
        history = History.starting(entries[0], self._runner.workflow, self.codec, start)
        self.history, shown, received = history, [], []
        for entry in entries[1:]:
            tick, events = history.replay(entry)
            if history.position > seen:
                shown += events
                received += [(entry["received"], tick)] if "received" in entry else []
        self.inbox = Inbox(history, self.attempts, seen, received)
        closed = {id(one.prompt) for one in history.questions if one.closed_at is not None}
        return [event for event in shown if id(event) not in closed]

    async def _branch(self, log: list[Any], start: Any, seen: int, answer: Any) -> list[Any]:
        """Keeps all that came before the first answer. The same answer is the same branch."""
        parent, end = self.session, min(one.closed_at or seen for one in self.inbox.stale)
        past, progress = log[:end], log[end]["progress"]
        await parent.close(paused=self.history.result is None)
        key = call_signature(parent.id, len(past), answer)
        name = _sessions.name_of(self._runner.workflow)
        branch = await kit.open_session(name, key, run=parent.run or parent.id)
        assert branch is not None
        self.session = branch
        moved: dict[str, str] = {}
        if len(entries := await self._read_log()) > len(past):
            return entries
        for step, item, made in progress:
            moved |= await branch.inherit(step, item, parent.id, made)
        for position, entry in enumerate(entries := [*past, {"moved": moved}]):
            await self.log.write(position, entry)
        return entries
