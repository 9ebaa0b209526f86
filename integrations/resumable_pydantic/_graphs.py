"""A graph is replayed by running it again, with each finished step replaced by its record."""

import asyncio
import contextlib
import copy
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from pydantic_graph._utils import infer_obj_name
from pydantic_graph.join import Join
from pydantic_graph.paths import TransformMarker
from pydantic_graph.step import Step

from resumable import Mismatch, ResumableError
from resumable import _seam as seam

from . import _changes as changes
from ._adapt import is_stream, replaced
from ._ledger import Address, Ledger
from ._values import caller, likeness

_SETTLING_TICKS, _MOST_STOPPED = 100, 1000
# How the state and inputs of stopped runs began, for a retry that passes the same objects.
_stopped: dict[tuple[Any, ...], changes.Shot] = {}


def iterate(wrapped: Any, graph: Any, args: Any, kwargs: Any) -> Any:
    if type(kwargs.get("state")).__module__ == "pydantic_ai._agent_graph":
        return wrapped(*args, **kwargs)
    return _iterate(partial(wrapped, *args), graph, kwargs)


@contextlib.asynccontextmanager
async def _iterate(stock: Any, graph: Any, options: Any) -> AsyncIterator[Any]:
    if options.get("infer_name", True) and graph.name is None:
        graph.name = infer_obj_name(graph, depth=3)
    stock = partial(stock, **options | {"infer_name": False})
    name, state, inputs = graph.name or "graph", options.get("state"), options.get("inputs")
    call = caller(), name, id(state)
    key = likeness(state, inputs)
    if first := _stopped.pop((*call, key), None):
        changes.rewind(first)
        key = likeness(state, inputs)
    session = await seam.open_session(name, key, counted=True)
    if session is None:
        async with stock() as run:
            yield run
        return
    start = changes.shoot({"state": state, "inputs": inputs})
    _warn_of_blind_spots(start)
    try:
        async with session:
            ledger = Ledger(session, {"state": state, "deps": options.get("deps")}, "", graph.nodes)
            await ledger.load(name)
            async with stock() as run:
                replay = _Replay(ledger, run._iterator_instance)
                try:
                    yield run
                finally:
                    await replay.close()
            if ledger.stop:  # the caller has caught it
                raise ledger.stop
    except BaseException:
        if (left := likeness(state, inputs)) != key:
            _stopped[*call, left] = start
            if len(_stopped) > _MOST_STOPPED:
                del _stopped[next(iter(_stopped))]
        raise


def _warn_of_blind_spots(start: changes.Shot) -> None:
    for path, part in changes.walk(start, []):
        if path[0] == "state" and part.parts is None:
            seam.warn_once(
                f"The graph's state holds a {type(part.value).__name__}, which cannot be stored, "
                "so a replay will not restore changes inside it. Move it to deps, make it a "
                "dataclass, or use resumable.register() on its type."
            )


class _Replay:
    """Lets finished steps through one at a time, in the order in which they ended, so that joins
    and decisions see what they saw. Other steps wait until that is over."""

    def __init__(self, ledger: Ledger, iterator: Any) -> None:
        self._ledger, self._iterator = ledger, iterator
        self._seen: Counter[Address] = Counter()
        self._waiting: dict[Address, asyncio.Event] = {}
        self._left: set[Address] = set()
        nodes = {id: self._watched(node) for id, node in iterator.graph.nodes.items()}
        iterator.graph = replaced(iterator.graph, nodes=nodes)
        iterator._handle_path = partial(self._follow_path, iterator._handle_path)
        order = [one for one in ledger.finished if not one[1].startswith("stream")]
        self._tasks = [asyncio.create_task(self._conduct(order))] if order else []
        self._is_over = not order

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _watched(self, node: Any) -> Any:
        if isinstance(node, Step):
            return replaced(node, _call=partial(self._call, node))
        if isinstance(node, Join):
            return replaced(node, reduce=partial(self._reduce, node))
        return node

    def _reduce(self, join: Any, *args: Any) -> Any:
        with self._ledger.aside():
            return join.reduce(*args)

    def _follow_path(self, stock: Any, path: Any, *args: Any) -> Any:
        transforms = path.items and isinstance(path.items[0], TransformMarker)
        with self._ledger.aside() if transforms else contextlib.nullcontext():
            return stock(path, *args)

    async def _call(self, step: Any, ctx: Any) -> Any:
        # By input and not by position, which a map over a set would not keep.
        like = step.id, likeness(ctx.inputs)
        self._seen[like] += 1
        address = step.id, f"{like[1]}/{self._seen[like]}"
        if is_stream(step):
            return self._stream(step, ctx, f"stream/{address[1]}")
        if not self._is_over:
            self._waiting[address] = gate = asyncio.Event()
            try:
                await gate.wait()
            finally:
                self._waiting.pop(address, None)
                self._left.add(address)
        async with self._ledger.orderly((seam.Pause, ResumableError)):
            return await self._ledger.step(*address, partial(step.call, ctx))

    async def _stream(self, step: Any, ctx: Any, key: str) -> AsyncIterator[Any]:
        """One step, which ends with its last item. It makes each item only when that is wanted."""
        items: asyncio.Queue[tuple[Any, ...]] = asyncio.Queue()
        made: list[Any] = []

        async def produce() -> list[Any]:
            async with contextlib.aclosing(await step.call(ctx)) as source:
                async for item in source:
                    made.append(copy.deepcopy(item) if seam.is_storable(item) else item)
                    items.put_nowait((item,))
                    await items.join()
            return made

        task = asyncio.create_task(self._ledger.step(step.id, key, produce))
        task.add_done_callback(lambda _: items.put_nowait(()))
        self._tasks.append(task)
        while found := await items.get():
            yield found[0]
            items.task_done()
        for item in task.result()[len(made) :]:
            yield item

    async def _conduct(self, order: list[Address]) -> None:
        try:
            for address in order:
                await self._settle()
                while address not in self._waiting and address not in self._left:
                    if self._is_idle():
                        raise Mismatch(
                            f"The step {address[0]} finished in an earlier try, but this one does "
                            "not reach it with the same input. Restore the graph's edges, and make "
                            "its decisions, transforms and streams repeatable. New work needs a "
                            "new run id."
                        )
                    await asyncio.sleep(0.005)
                if gate := self._waiting.pop(address, None):
                    gate.set()
            await self._settle()
            self._ledger.catch_up()
        except Exception as error:
            self._ledger.stop = error
        self._is_over = True
        for gate in self._waiting.values():
            gate.set()

    async def _settle(self) -> None:
        """Let the last result reach its join. A stream or a slow caller is not waited for."""
        for _ in range(_SETTLING_TICKS):
            await asyncio.sleep(0)
            if self._is_idle():
                return

    def _is_idle(self) -> bool:
        """Whether nothing can happen in the graph until a step is let through."""
        listening = self._iterator.iter_stream_receiver.statistics().tasks_waiting_receive
        return bool(listening) and len(self._waiting) == len(self._iterator.active_tasks)
