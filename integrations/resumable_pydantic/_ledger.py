"""Steps that may run side by side on shared objects: their results, changes and order."""

import asyncio
import contextlib
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from typing import Any

from resumable import Invalid, Mismatch
from resumable import _seam as seam

from . import _changes as changes
from . import _deps
from ._values import lost_in, pack, unpack

Address = tuple[str, str]
_DRAIN_SECONDS = 30


class Ledger:
    """Each change is numbered and belongs to the step that made it. A replay makes those of
    finished steps in their order, so a step that starts again finds none of its own."""

    def __init__(
        self,
        session: seam.Session,
        roots: dict[str, Any],
        leg: str = "",
        nodes: Mapping[Any, Any] = {},
    ) -> None:
        self.session, self._roots, self._leg, self._nodes = session, roots, leg, nodes
        self.finished: dict[Address, Any] = {}  # by earlier tries, in the order of their ends
        self.stop: BaseException | None = None
        self._shot = changes.shoot(roots)
        self._due: dict[int, changes.Change] = {}  # recorded, and not yet made again
        self._other_deps: list[tuple[Any, ...]] = []
        self._open: dict[Address, list[Any]] = {}
        self._clock = self._entries = self._busy = 0
        self._commits = asyncio.Lock()  # first come, first served: joins keep their order

    async def load(self, name: str) -> None:
        while not self.session.is_new and (
            entry := await self.session.recorded("order", f"{self._leg}/{self._entries}")
        ):
            saved = await self.session.recorded(*entry)
            if saved and saved["entry"] == self._entries:  # else it died between the two commits
                self.finished[entry[0], entry[1]] = saved
            self._entries += 1
        due = {}
        for saved in self.finished.values():
            self._clock = max(self._clock, saved["clock"])
            for number, suspects, change in saved["changes"]:
                due[number] = change
                if not all(tuple(one) in self.finished for one in suspects):
                    seam.warn_once(
                        f"{name}: {changes.spelled(change[1])} was changed by a thread or task "
                        "of one of several parallel steps, not all of which finished. The change "
                        "is kept, so a step that starts again may make it twice."
                    )
        self._due = dict(sorted(due.items(), reverse=True))
        deps, done = (self._shot.parts or {})["deps"], list(due.values())
        self._other_deps = await _deps.compare(self.session, name, self._leg, deps, done)

    def catch_up(self, clock: float = float("inf")) -> None:
        if self._due:
            with self.aside():
                while self._due and next(reversed(self._due)) <= clock:
                    self._redo(self._due.popitem()[1])

    def _redo(self, change: changes.Change) -> None:
        path = change[1]
        _deps.note_written(self._shot, path)
        try:
            if not any(_deps.overlaps(path, other) for other in self._other_deps):
                changes.apply(change, self._roots)
        except (Invalid, Mismatch):
            if path[0] != "deps":
                raise
            # Other runs may share the deps, so what they hold need not follow from this one.
            seam.warn_once(f"A replay could not restore a change to {changes.spelled(change[1])}.")

    async def step(self, name: str, key: str, body: Callable[[], Awaitable[Any]]) -> Any:
        """Run `body` unless it has returned before."""
        address = name, key
        if saved := self.finished.get(address):
            self.catch_up(saved["clock"])
            return unpack(saved["output"], self._roots, self._nodes.__getitem__)
        self.catch_up()
        live: list[Any] = []
        cancelled: list[BaseException] = []
        turn = contextlib.AsyncExitStack()

        async def take_place() -> int:
            await turn.enter_async_context(self._commits)
            self._entries += 1
            await self.session.jot("order", f"{self._leg}/{self._entries - 1}", [name, key])
            return self._entries - 1

        async def run() -> Any:
            await turn.aclose()
            saved = await self._run(address, body, live)
            placing = asyncio.ensure_future(take_place())
            while not placing.done():  # it has returned, so it must be recorded
                try:
                    await asyncio.wait([placing])
                except asyncio.CancelledError as error:
                    cancelled.append(error)
            return saved | {"entry": placing.result()}

        async with turn:
            await turn.enter_async_context(self._commits)
            saved = await self.session.step(name, key, run)
        if cancelled:
            raise cancelled[0]
        if live:
            return live[0]
        with self.aside():  # it finished in another leg
            for *_, change in saved["changes"]:
                self._redo(change)
        return unpack(saved["output"], self._roots, self._nodes.__getitem__)

    async def _run(self, address: Address, body: Any, live: list[Any]) -> dict[str, Any]:
        self._attribute()
        made = self._open[address] = []
        around = _deps.STATES.set((*_deps.STATES.get(), self._roots.get("state")))
        try:
            live.append(await self._in_slices(address, body().__await__()))
        finally:
            _deps.STATES.reset(around)
            self._attribute(address)
            del self._open[address]
        changes.check(address[0], [change for *_, change in made], self._roots)
        shared = {id(part.value): path for path, part in changes.walk(self._shot, [])}
        output = pack(live[0], shared)
        for packed in (output, *(change[3] for *_, change in made)):
            for kind in lost_in(packed):
                seam.warn_once(
                    f"{address[0]} made a {kind}, which cannot be stored, so this run could not "
                    "be resumed. Pass it in deps, or use resumable.register() on its type."
                )
        return {"output": output, "changes": made, "clock": self._clock}

    @types.coroutine
    def _in_slices(self, address: Address, body: Any) -> Generator[Any, Any, Any]:
        """Between two awaits only this step runs, so what changes then is its doing."""
        advance, value = body.send, None
        while True:
            if len(self._open) > 1:
                self._attribute()
            try:
                awaited = advance(value)
            except StopIteration as ended:
                return ended.value
            if len(self._open) > 1:
                self._attribute(address)
            try:
                advance, value = body.send, (yield awaited)
            except BaseException as error:
                advance, value = body.throw, error

    def _attribute(self, author: Address | None = None) -> None:
        """Note what has changed since the last look. With no author, all open steps are suspect."""
        old, self._shot = self._shot, changes.shoot(self._roots)
        authors = [author] if author else list(self._open)
        suspects = [list(one) for one in authors] if len(authors) > 1 else []
        for change in changes.between(old, self._shot, []) if authors else ():
            _deps.note_written(self._shot, change[1])
            self._clock += 1
            for one in authors:
                self._open[one].append([self._clock, suspects, change])

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For changes that are no step's doing, such as a reducer's, which a replay makes again."""
        if self._open:
            self._attribute()
        try:
            yield
        finally:
            if self._open:
                self._shot = changes.shoot(self._roots)

    @contextlib.asynccontextmanager
    async def orderly(self, stops: tuple[type[BaseException], ...]) -> AsyncIterator[None]:
        """After one of `stops`, no step starts, and those under way may end before the framework
        hears of it. It would cancel them, leaving their effects in doubt."""
        self._busy += 1
        try:
            try:
                if self.stop is None:
                    yield
                    return
            finally:
                self._busy -= 1
        except stops as stop:
            if isinstance(stop, seam.Pause) and isinstance(self.stop, seam.Pause):
                self.stop.questions.extend(stop.questions)
            elif self.stop is None or isinstance(self.stop, seam.Pause):
                self.stop = stop
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._busy:
                    await asyncio.sleep(0.005)
        raise self.stop
