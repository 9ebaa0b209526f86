"""`ctx.store`: its changes are recorded, and a step that starts again does not repeat them.

Steps share the store, so a record of it can include the writes of a step that has not finished.
Those are kept as [before, after] pairs. The step's next attempt reads `before`, and its write is
skipped.
"""

from contextvars import ContextVar
from typing import Any

from pydantic import ValidationError
from workflows.context.state_store import InMemoryStateStore, _live_record, get_by_path

from resumable import Invalid, Mismatch
from resumable import _integration as kit

from . import _memory
from ._given import Stores
from ._values import Codec, Lost, Packed, fields, present, replaced
from ._work import Attempt, Writes, current

_SETTING: ContextVar[str | None] = ContextVar("resumable.llamaindex.key", default=None)


class Store(InMemoryStateStore[Any]):
    codec: Codec
    recorded: dict[str, Packed]
    unfinished: dict[tuple[str, str], Writes]

    @classmethod
    def adopt(cls, store: Any, codec: Codec) -> "Store":
        """Change the class in place, because the caller may already hold the store."""
        store.__class__ = cls
        store.codec, store.recorded, store.unfinished = codec, {}, {}
        return store  # type: ignore[no-any-return]

    @property
    def state(self) -> Any:
        record = self._memory_storage.load_sync()
        return record and record.data

    def is_being_edited(self) -> bool:
        """Whether this task is inside `edit_state()`."""
        return bool(self._lock._held_by_current_task())

    def _attempt(self) -> Attempt | None:
        attempt = current()
        return attempt if attempt and attempt.run.store is self else None

    def _packed(self, state: Any, key: str | None) -> dict[str, Packed]:
        """One key, or all. None stands for a key that is absent."""
        held = fields(state)
        return {
            name: self.codec.pack(held[name]) if name in held else None
            for name in (held if key is None else [key])
            if not _memory.is_memory(held.get(name))
        }

    def _with(self, state: Any, packed: dict[str, Packed]) -> Any:
        values = {key: self.codec.unpack(one) for key, one in packed.items() if one is not None}
        return replaced(state, values, packed.keys() - values.keys())

    def _read(self, state: Any, key: str | None = None) -> Any:
        if attempt := self._attempt():
            earlier = {k: v[0][0] for k, v in attempt.rewrites.items() if v and key in (k, None)}
            state = self._with(state, earlier) if earlier else state
            attempt.seen.update(self._packed(state, key))
        return state

    async def get(self, path: str, default: Any = Ellipsis) -> Any:
        state = self._read(self.state, path.partition(".")[0] or None)
        present(fields(state).get(path.partition(".")[0]))
        return get_by_path(state, path, default)

    async def get_state(self) -> Any:
        return self._read(await super().get_state())

    async def _load_state_for_edit(self, storage: Any = None) -> Any:
        return self._read(await super()._load_state_for_edit(storage))

    async def set(self, path: str, value: Any) -> None:
        with kit.setting(_SETTING, path.partition(".")[0]):
            await super().set(path, value)

    async def _write_state(self, state: Any, storage: Any = None) -> None:
        if attempt := self._attempt():
            state = self._write(attempt, state, _SETTING.get())
        await super()._write_state(state, storage)

    def _write(self, attempt: Attempt, state: Any, only: str | None) -> Any:
        live, new = self._packed(self.state, only), self._packed(state, only)
        writes, standing = self.unfinished.setdefault(attempt.address, {}), []
        for key in {**live, **new}:
            again, after = attempt.rewrites.get(key), new.get(key)
            before = again[0][0] if again else attempt.seen.get(key, live.get(key))
            if before == after and (not again or again[0][1] != after):
                standing += [key] if again else []
                continue
            attempt.written.append(key)
            if not again:
                writes.setdefault(key, []).append([before, after])
            elif again[0][1] == after:
                again.pop(0)
                standing.append(key)
            elif live.get(key) == again[-1][1] or key not in attempt.seen:  # nothing built on it
                writes[key][-len(again) :] = [[before, after]]
                again.clear()
            else:
                raise Mismatch(
                    f"The step {attempt.address[0]} started again and changed {key!r} in "
                    "ctx.store differently, after another step had built on its first change. "
                    "Pin what it writes with @fork_point, and start a new run."
                )
            if key in attempt.seen:
                attempt.seen[key] = after
        if not standing:
            return state
        held = fields(self.state)
        kept = {key: held[key] for key in standing if key in held}
        return replaced(state, kept, standing - kept.keys())

    async def changes(self, *, check: bool = True) -> dict[str, Any]:
        """What to record: the keys that have changed, and whose writes are unfinished."""
        memories = {
            key: await _memory.pack(self.codec, value)
            for key, value in fields(self.state).items()
            if _memory.is_memory(value)
        }
        now = {**self._packed(self.state, None), **memories}
        keys = [key for key in {**self.recorded, **now} if now.get(key) != self.recorded.get(key)]
        for key in keys if check else ():
            _validate(self.state, key)
        self.recorded = now
        return {
            "store": {key: now.get(key) for key in keys},
            "unfinished": self.unfinished_writes(),
        }

    def unfinished_writes(self) -> list[Any]:
        return [
            [*address, {key: list(pairs) for key, pairs in writes.items()}]
            for address, writes in self.unfinished.items()
        ]

    async def restore(self, changes: dict[str, Packed], pending: list[Any], stores: Stores) -> None:
        self.unfinished = {(step, item): writes for step, item, writes in pending}
        memories = {}
        for key, packed in changes.items():
            if _memory.is_packed(packed):
                live = fields(self.state).get(key)
                is_live = _memory.is_record_of(packed, live)
                memories[key] = live if is_live else self.codec.unpack(packed[1])
                if not isinstance(memories[key], Lost):
                    await stores.restore(memories[key], self.codec.unpack(packed[2]))
        others = {key: packed for key, packed in changes.items() if key not in memories}
        await self.replace(replaced(self._with(self.state, others), memories))

    async def replace(self, state: Any) -> None:
        await self._memory_storage.save(_live_record(state))


def _validate(state: Any, key: str) -> None:
    declared, value = type(state).model_fields.get(key), vars(state).get(key)
    if declared is None or value is declared.default:
        return
    try:
        state.__pydantic_validator__.validate_assignment(state.model_copy(), key, value)
    except ValidationError as error:
        if not error.errors()[0]["type"].startswith("frozen"):
            raise Invalid(
                f"ctx.store does not fit {type(state).__name__}, so the step was not recorded. "
                f"Fix the step that wrote {key!r}, and run the workflow again. {error}"
            ) from error
