"""A run's live ticks. Each is recorded before LlamaIndex's control loop acts on it."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from workflows.events import StopEvent
from workflows.runtime.types import commands, results, ticks

from resumable import Busy
from resumable import _integration as kit

from . import _agents, _sessions, _steps
from ._history import asked_again, execution, is_waiting
from ._identity import Identity
from ._pending import Pending
from ._questions import Directed, waiting
from ._turns import Turn
from ._values import fields, warn_if_lost
from ._work import unfinished

if TYPE_CHECKING:
    from ._runs import Run

_POLL_SECONDS = 0.2
LOOK, _POLL = object(), object()  # ticks of our own, which never reach the reducer


class Recorder:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.reduced: tuple[Any, Any, Any] = None, None, None  # a tick, from and to what
        self.has_ended_stream = self._is_polling = False
        self._writing = asyncio.Lock()

    async def begin(self, runner: Any, identity: Identity, turn: Turn) -> None:
        """After the replay, and before the first live tick."""
        self._runner, self._identity, self._turn = runner, identity, turn
        self._wanted = await _sessions.wanted(self._run.session)
        self._pending = Pending(self._run.session, self._run.history)
        await self._pending.update()

    async def process(self, stock: Any, tick: Any) -> Any:
        """Stands in for the control loop's `_process_tick`."""
        if tick is LOOK or tick is _POLL:
            self._is_polling = self._is_polling and tick is LOOK
            result = await self._look(stock)
        else:
            result = await self._record(stock, tick, {})
        if (self._run.held or self._run.history.open()) and not self._is_polling:
            self._is_polling = True
            self._runner.schedule_tick(_POLL, time.time() + _POLL_SECONDS)
        return result

    async def _look(self, stock: Any) -> Any:
        run = self._run
        run.offer_held()
        while delivery := await run.inbox.next():
            if (result := await self._record(stock, *delivery)) is not None:
                return result
            run.offer_held()
        if run.history.is_idle() and await _sessions.wanted(run.session) != self._wanted:
            raise Busy("A Context saved from this run has been run, and carries it on from here.")
        if run.history.is_idle():
            waits = [id for one in run.history.open() for id in (one.id or "", *one.siblings)]
            if pause := await kit.workflow_pause(waits):
                raise pause.at_boundary()
        return None

    async def _record(self, stock: Any, tick: Any, entry: dict[str, Any]) -> Any:
        """A tick that ends the run with an error is not recorded, so a restart tries again."""
        run, history, streamed = self._run, self._run.history, []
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
        reduced = history.reduce(tick, self._runner.adapter.run_id)
        self.reduced = tick, history.state, reduced
        if any(isinstance(order, commands.CommandFailWorkflow) for order in reduced[1]):
            return await self._apply(stock, tick)
        is_last = any(isinstance(order, commands.CommandCompleteRun) for order in reduced[1])
        is_result, attempt, where = isinstance(tick, ticks.TickStepResult), None, ("", "")
        async with self._writing:
            if is_result:
                where = execution(history.state, tick.invocation_id)[1]
                if attempt := run.attempts.get(where):
                    streamed = list(attempt.streamed)
                    entry |= {"asked": dict(attempt.asked)} if attempt.asked else {}
                if not is_waiting(tick):
                    run.store.unfinished.pop(where, None)
            if "answers" in entry:  # what a branch with another answer starts from
                entry["progress"] = [
                    [*one, await run.session.progress(*one)] for one in unfinished(history.state)
                ]
            if entry or is_result:
                entry |= await self._changes(is_last=is_last)
            entry |= {**history.pack(tick), "streamed": run.codec.pack(streamed)}
            if is_result and not _agents.is_passive(self._runner.workflow, where[0]):
                self._check_stored(where[0], entry)
            if is_last:
                await self._identity.record_writes(run.session)
            await run.log.write(history.position, entry)
            history.advance(tick, reduced, entry, streamed)
            if attempt:
                attempt.streamed.clear()
                attempt.asked.clear()
                if attempt.task.done():
                    del run.attempts[where]
        await self._pending.update()
        if is_last:
            await self._turn.finish()
            await self._pending.withdraw_unused(None)
            # A branch, or a Context that was saved on the way, would not bring them again.
            if run.log.has_earlier_messages and not (history.questions or run.is_saved):
                await run.log.drop_earlier_messages(await self._identity.conversations())
        elif is_result and where not in unfinished(history.state):
            await self._pending.withdraw_unused(where)
        for add in asked_again(tick, entry):
            await self._show_again(where[0], add)
        run.look_again()
        return await self._apply(stock, tick)

    async def _changes(self, *, is_last: bool = False) -> dict[str, Any]:
        store, stores = self._run.store, self._run.stores
        in_store = list(fields(store.state).values())
        return await store.changes() | await stores.changes(in_store, is_last=is_last)

    def _check_stored(self, step: str, entry: dict[str, Any]) -> None:
        """An agent's model reads only the text of what its tools return."""
        made = [one for key, one in entry["store"].items() if key not in _agents.TURN_KEYS]
        if not _agents.is_built_in(self._runner.workflow, step):
            made.append(entry["tick"])
        warn_if_lost(f"The step {step} of {_sessions.name_of(self._runner.workflow)}", *made)

    async def _show_again(self, step: str, add: Any) -> None:
        if add.waiter_event:
            await self._runner.adapter.write_to_event_stream(add.waiter_event)
        if timer := self._run.history.timers.get((step, add.waiter_id)):
            await self._runner.process_command(timer)

    async def _apply(self, stock: Any, tick: Any) -> StopEvent | None:
        try:
            return await stock(tick)  # type: ignore[no-any-return]
        except Exception:
            self.has_ended_stream = True
            raise

    async def record_store(self) -> None:
        """A tool that is cancelled meanwhile waits, or the next entry would take the same place."""
        writing = asyncio.ensure_future(self._record_store())
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await asyncio.shield(writing)
            raise

    async def _record_store(self) -> None:
        async with self._writing:
            await self._run.log.write(self._run.history.position, await self._changes())
            self._run.history.position += 1
