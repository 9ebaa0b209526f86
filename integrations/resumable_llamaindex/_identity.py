"""Which invocation a call of `run()` is."""

import secrets
from typing import Any

from resumable import ResumableError
from resumable import _integration as kit

from . import _memory, _sessions
from ._agents import is_a, is_agent
from ._given import Stores
from ._inputs import Inputs
from ._log import is_conversation
from ._sessions import Cursor
from ._values import Codec, call_signature, fields

# A replay does not repeat what a step did to an attribute or an input object. By run and label:
# the digest that this process still has, and the one that the replayed invocation had left.
_not_restored: dict[tuple[str | None, str], tuple[str | None, str | None]] = {}
_MOST_NOT_RESTORED = 4096
_WRITES = "writes"
# A label that always differs, so that `explain` is shown the record that is chosen.
_CALL = "call"


def input_of(start: Any) -> str:
    return call_signature(
        type(start).__name__, None if start is None else _without_random_ids(fields(start))
    )


def _without_random_ids(value: Any) -> Any:
    """A document that is loaded again gets another random id, so its content names it."""
    if is_a(value, "schema", "BaseNode") and _memory.RANDOM_ID.fullmatch(value.id_):
        return [type(value).__name__, value.hash]
    if type(value) is dict:
        return {key: _without_random_ids(item) for key, item in value.items()}
    return [_without_random_ids(item) for item in value] if type(value) is list else value


class Identity:
    def __init__(self, workflow: Any, start: Any, state: Any) -> None:
        self._workflow, self._start, self._stored = workflow, start, fields(state)
        self._given = {} if start is None else fields(start)
        self.inputs = Inputs(workflow, self._given, self._stored)
        is_history_given = is_agent(workflow) and bool(self._given.get("chat_history"))
        self.stores = Stores(self.inputs, is_history_given=is_history_given)
        self._data = self.inputs.data
        self._unrestored: dict[str, list[str]] = {}  # labels, by the id of a candidate
        self._match: Any = None

    async def open(
        self, origin: dict[str, Any], after: Cursor | None, codec: Codec
    ) -> kit.Session | None:
        workflow, start = self._workflow, self._start
        held = {key: one for key, one in self._stored.items() if not _memory.is_memory(one)}
        turn = origin if start is None else after.session if after else origin["work_item_seq"]
        agent = vars(workflow).get("name") if hasattr(workflow, "take_step") else None
        name = _sessions.name_of(workflow)
        key = call_signature(agent, input_of(start), _without_random_ids(held), turn)
        stores = await self.stores.read()
        if start is None:  # paused before the patch. It takes no occurrence, so a repeat is seen.
            return await kit.open_session(name, key)
        stores[_CALL] = secrets.token_hex(8)
        try:
            return await kit.open_invocation(
                name,
                key,
                data=lambda: self._data | stores,
                instructions=self.inputs.instructions,
                explain=self._explain,
            )
        except Exception as error:
            # The caller handled this failure before, so it is raised again and nothing is run.
            if self._match is not None and not isinstance(error, ResumableError):
                await self.stores.extend_as_failed(self._match, codec)
                await self.note_replayed(self._match)
            raise

    def stored_memories(self) -> dict[str, Any]:
        """Those that the Context holds from earlier turns, which a retry brings again."""
        return {f"ctx.store.{k}": one for k, one in self._stored.items() if _memory.is_memory(one)}

    async def conversations(self) -> list[list[Any]]:
        """The messages, as they are now, in each place by which a retry is recognised."""
        lists = filter(is_conversation, (*self._given.values(), *self._stored.values()))
        return [*lists, *await self.stores.conversations()]

    async def _explain(self, earlier: Any, labels: list[str]) -> list[str]:
        labels = await self._differing(earlier, [one for one in labels if one != _CALL])
        self._match = self._match if labels else earlier
        return labels

    async def _differing(self, earlier: Any, labels: list[str]) -> list[str]:
        run = kit.current_run_id()
        data = self.inputs.data | self.stores.found
        unrestored = self._unrestored[earlier.id] = [
            label
            for label in labels
            if _not_restored.get((run, label)) == (data.get(label), earlier.data.get(label))
        ]
        labels = [
            label
            for label in labels
            if label not in unrestored and not _is_of_other_tool(label, data, earlier.data)
        ]
        if any(label not in self.stores.found for label in labels):
            return labels  # it is other work, whatever the stores hold
        return [one for one in labels if not await self.stores.is_own_write(earlier, run, one)]

    def check_restored(self, session: kit.Session) -> None:
        """Before an unfinished invocation goes on."""
        if labels := self._unrestored.get(session.id):
            kit.warn(
                f"{_sessions.name_of(self._workflow)} in run {session.run!r} goes on without what "
                f"a replayed workflow had changed in {', '.join(labels[:8])}. Keep such state in "
                "ctx.store."
            )

    async def record_writes(self, session: kit.Session) -> None:
        """Note the attributes and input objects that have changed since the start."""
        before = self.inputs.data
        after = self._data = Inputs(self._workflow, self._given, self._stored).data
        if writes := {label: after.get(label) for label in kit.differences(before, after)}:
            await session.put_metadata(
                _WRITES, str(len(await _sessions.series(session, _WRITES))), writes
            )

    async def note_replayed(self, record: Any) -> None:
        for writes in (await _sessions.series(record, _WRITES))[-1:]:
            for label, digest in writes.items():
                _not_restored[kit.current_run_id(), label] = self._data.get(label), digest
        for key in list(_not_restored)[:-_MOST_NOT_RESTORED]:
            _not_restored.pop(key, None)


def _is_of_other_tool(label: str, *readings: Any) -> bool:
    """A tool that only one side has counts among the instructions, as the list of tools."""
    before, bracket, rest = label.partition(".tools[")
    tool = f"{before}{bracket}{rest.partition(']')[0]}]"
    return bool(bracket) and not all(any(k.startswith(tool) for k in one) for one in readings)
