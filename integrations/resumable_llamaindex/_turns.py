"""A new turn on a Context or a memory first accounts for the turn that it abandons."""

import contextlib
import secrets
import weakref
from typing import Any

from workflows.runtime.types import results
from workflows.runtime.types.internal_state import BrokerState

from resumable import Busy, Invalid, Mismatch
from resumable import _integration as kit

from . import _agents, _memory, _sessions
from ._history import History
from ._log import Log
from ._pending import Pending
from ._sessions import Cursor
from ._values import Codec, fields, replaced
from ._work import unfinished

_OPEN_TURN = "llamaindex.turn"
_WHY = "a new turn has begun"
_unnamed: dict[int, str] = {}  # threads, by the id of a live memory


def _thread_of(memory: Any) -> str:
    if (name := _memory.session_of(memory)) is not None:
        return kit.digest("llamaindex", _memory.database_of(memory) or "", name)
    if id(memory) not in _unnamed:
        _unnamed[id(memory)] = secrets.token_hex(16)
        weakref.finalize(memory, _unnamed.pop, id(memory), None)
    return _unnamed[id(memory)]


class Turn:
    """`after` is where the given Context stood, and `memory` is the one given to `run()`."""

    def __init__(
        self, workflow: Any, session: kit.Session, codec: Codec, after: Cursor | None, memory: Any
    ) -> None:
        self._workflow, self._session, self._codec, self._after = workflow, session, codec, after
        self._memory_thread = _thread_of(memory) if _memory.is_memory(memory) else None
        self.thread = (after and after.thread) or self._memory_thread or session.id

    async def go_on(self) -> None:
        if self.thread != self._session.id:
            await self._session.guard_thread(self.thread)

    async def begin(
        self, log: Log, first: dict[str, Any], enclosing: list[str]
    ) -> list[dict[str, Any]]:
        """Start a new invocation's log with `first`, and with what the last turn leaves to it."""
        after, name, entries = self._after, _sessions.name_of(self._workflow), [first]
        left = after.session if after and not after.is_finished else None
        noted = self._memory_thread and await kit.note(_OPEN_TURN, self._memory_thread)
        other, its_name = noted or (None, None)
        if other in enclosing:  # a step of that turn runs this workflow on the same memory
            self._memory_thread, other = None, None
        abandoned = [id for id in (left, other) if id not in (None, self._session.id)]
        if abandoned or self.thread != self._session.id:
            await self._session.guard_thread(self.thread, filter(None, abandoned))
        if left:
            entries += await self._leave_context(left, first)
        elif other in abandoned and its_name == name and _agents.is_agent(self._workflow):
            await self._leave_memory(other, first)
        for position, entry in enumerate(entries):
            await log.write(position, entry)
        if self._memory_thread:
            await kit.put_note(_OPEN_TURN, self._memory_thread, [self._session.id, name])
        return entries

    async def finish(self) -> None:
        noted = self._memory_thread and await kit.note(_OPEN_TURN, self._memory_thread)
        if self._memory_thread and noted and noted[0] == self._session.id:
            await kit.put_note(_OPEN_TURN, self._memory_thread, None)

    async def _leave_context(self, id: str, first: dict[str, Any]) -> list[dict[str, Any]]:
        """The Context still holds the old turn's steps, and LlamaIndex would start them again."""
        async with await _sessions.rejoin(id) as old:
            history, calls = await self._read(old)
            moved: dict[str, str] = {}
            if _agents.is_agent(self._workflow):
                idle = BrokerState.from_workflow(self._workflow)
                first["state"] = idle.to_serialized(self._codec.serializer).model_dump(mode="json")
                first["abandoned"] = calls
            else:
                for where in unfinished(history.state):
                    moved |= await self._session.inherit(*where, id, await old.progress(*where))
            await Pending(old, history).withdraw_unused(None, _WHY)
        return [{"moved": moved}] if moved else []

    async def _leave_memory(self, id: str, first: dict[str, Any]) -> None:
        """A turn that is executing, or waits for an answer, can still add its own messages."""
        try:
            old = await kit.rejoin_session(id, wait=0)
        except (Busy, Invalid):  # the second if it has been pruned
            return
        error: Exception | None = Busy(f"This turn did not finish, and {_WHY}.")
        is_waiting = False
        try:
            with contextlib.suppress(Mismatch):  # its steps have changed since
                history, calls = await self._read(old)
                if history.result is not None:
                    error = None
                elif not (is_waiting := bool(history.open())):
                    first["abandoned"] = calls
        finally:
            await old.close(error, paused=is_waiting)

    async def _read(self, old: kit.Session) -> tuple[History, Any]:
        """A turn's history. With it, its memory's digest and the tool calls missing from that."""
        entries = await Log(old).read()
        history = History.starting(entries[0], self._workflow, self._codec, None)
        events: list[Any] = []
        memory = None
        for entry in entries[1:]:
            tick, _ = history.replay(entry)
            if _memory.is_packed(packed := entry.get("store", {}).get("memory")):
                memory = self._codec.unpack(packed[2])
                events = []  # the agent has moved its scratchpad into the memory
            for one in getattr(tick, "result", ()):
                if isinstance(one, results.StepWorkerResult):
                    events.append(one.result)
        if memory is None or history.result is not None or not _agents.is_agent(self._workflow):
            return history, [None, self._codec.pack([])]
        messages = _agents.tool_messages(self._workflow, events)
        return history, [_memory.digest_of(memory), self._codec.pack(messages)]


async def add_abandoned_calls(run: Any, abandoned: Any, given: Any) -> None:
    """Tell the model what the last turn did, unless the memory is no longer as that left it."""
    state = run.store.state
    memory, messages = fields(state).get("memory") or given, run.codec.unpack(abandoned[1])
    await run.store.replace(replaced(state, {}, _agents.TURN_KEYS))
    if messages and _memory.digest_of(await _memory.messages_of(memory)) == abandoned[0]:
        await run.stores.before_messages(_memory.primary(memory), messages, adds=True)
        await memory.aput_messages(messages)
