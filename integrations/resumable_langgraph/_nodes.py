"""Nodes and tasks as steps: what one wrote is recorded, and written again in place of a rerun."""

import asyncio
import copy
import dataclasses
import functools
from collections.abc import AsyncIterator
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.channels import UntrackedValue
from langgraph.errors import ParentCommand
from langgraph.pregel._algo import sanitize_untracked_values_in_send
from langgraph.pregel._write import ChannelWrite
from langgraph.types import Command, Send

from resumable import ResumableError
from resumable import _integration as kit

from . import _identity, _lists, _outputs, _state
from ._questions import SCRATCHPAD, Questions
from ._runs import ATTEMPT, CONF, CURRENT, PAUSES, RUN, Attempt, Run
from ._subgraphs import Namespaces
from ._values import pack

_RESUME, _RETURN = "__resume__", "__return__"
_HERE = "__here__"


def run_with_retry(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    task, *rest = args
    if (run := task.config[CONF].get(RUN)) is not None:
        task = dataclasses.replace(task, proc=_Recorded(run, task))
    return wrapped(task, *rest, **kwargs)


def should_retry_on(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return not isinstance(args[1], ResumableError) and wrapped(*args, **kwargs)


def should_route_to_error_handler(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    run = args[0].config[CONF].get(RUN)
    return not (run and args[0].id in run.stopped) and wrapped(*args, **kwargs)


class _Recorded:
    """Stands in for a task's runnable, so that each try of a RetryPolicy is one attempt."""

    def __init__(self, run: Run, task: Any) -> None:
        self._run, self._task = run, task
        self._address = run.address(task)
        self._namespaces = Namespaces(run, task)
        self._tried = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task.proc, name)

    def invoke(self, input: Any, config: Any) -> Any:
        return kit.blocking(self._perform(config, streaming=False))

    async def ainvoke(self, input: Any, config: Any) -> Any:
        return await self._perform(config, streaming=False)

    async def astream(self, input: Any, config: Any) -> AsyncIterator[Any]:
        yield await self._perform(config, streaming=True)

    async def _perform(self, config: Any, *, streaming: bool) -> Any:
        while True:
            node = _Node(self._run, self._task, self._address, config, streaming)
            node.namespaces = self._namespaces
            if self._tried:
                tasks = list(self._run.loop.tasks.values())
                node.earlier_calls = sum(t.path[1:2] == (self._task.path,) for t in tasks)
            self._tried = True
            try:
                return await node.perform()
            except PAUSES as raised:
                if await node.questions.answer_for_fork(raised):
                    continue
                self._run.invocation.has_old_pause |= not node.is_new
                pause = await node.questions.mirror(raised)
                path = self._task.path
                if path[-1] is True and (caller := self._run.attempts.get(path[1])):  # a @task
                    caller.pauses.append(pause)
                raise pause from None


class _Node(Attempt):
    namespaces: Namespaces

    def __init__(self, run: Run, task: Any, address: str, config: Any, streaming: bool) -> None:
        super().__init__(run, task, address)
        self._config, self._streaming = config, streaming
        self._output: list[Any] = []  # the live result, if there is one
        self._is_passive = _identity.is_passive(task.name, run.loop)
        self._has_returned = False
        self._checked = 0  # how many of its writes
        self.questions = Questions(self, config)

    async def perform(self) -> Any:
        run, task, invocation = self.run, self.task, self.run.invocation
        invocation.check_held()
        run.attempts[task.path] = self
        invocation.running.add(self)
        token = CURRENT.set(self)
        try:
            writes, command = await _outputs.step(
                self,
                task.name,
                self._body,
                save=self._save,
                load=self._load,
                passive=self._is_passive,
                must_store=_outputs.is_stored_at_once(run.loop),
            )
        except PAUSES:
            raise
        except BaseException as error:
            # With writes beside its error, LangGraph would take the task for finished.
            answers = [write for write in task.writes if write[0] == _RESUME]
            task.writes.clear()
            task.writes.extend(answers)
            if isinstance(error, ResumableError) or self.doubt():
                run.stopped.add(task.id)
            await self.questions.reject(error)
            raise
        finally:
            CURRENT.reset(token)
            invocation.running.discard(self)
        task.writes.clear()
        task.writes.extend(writes)
        if command is not None:
            raise ParentCommand(command)
        returned = (value for name, value in writes if name == _RETURN)
        return next(returned, self._output[0] if self._output else None)

    async def _body(self) -> tuple[list[Any], Any]:
        scope = kit.current_scope()
        assert scope is not None
        self.is_new, self.scope_id = scope.is_new, scope.id
        await self.questions.load(is_new=self.is_new)
        # `Namespaces` numbers the subgraphs, once it can await the journal.
        scratchpad = dataclasses.replace(
            self._config[CONF][SCRATCHPAD],
            interrupt_counter=self.questions.index,
            subgraph_counter=lambda: 0,
        )
        conf = {**self._config[CONF], SCRATCHPAD: scratchpad, ATTEMPT: self}
        runtime = conf[_identity.RUNTIME]
        conf[_identity.RUNTIME] = runtime.override(stream_writer=Writer(runtime.stream_writer))
        config, command = {**self._config, CONF: conf}, None
        try:
            async with self.reporting_doubt():
                self._output.append(await self._execute(config))
        except ParentCommand as jump:  # which is how a node returns a jump to its parent graph
            command = jump.args[0]
            if ":" in str(command.graph) and command.graph != conf["checkpoint_ns"]:
                raise  # it only passes through, and names task ids that may not last
        except (Exception, kit.Pause, kit.Stop):
            if self.tools:  # ToolNode leaves async calls running, and a resume would repeat them
                await asyncio.wait(self.tools)
            raise
        await self._check_output()
        return list(self.task.writes), command

    async def _check_output(self) -> None:
        """Raise unless the node, and each edge that has run, can count as finished."""
        self.check_may_return()
        if not self._has_returned:
            self._has_returned = True
            if self.questions.has_any:
                session = self.run.invocation.session
                await self.questions.withdraw_skipped(session.id_of(self.task.name, self.address))
        _state.name_messages(self.run.loop, self.task.writes)
        writes = list(self.task.writes)
        _state.check(self.run.loop, writes, self._checked)
        self._checked = len(writes)

    async def _execute(self, config: Any) -> Any:
        proc, task = self.task.proc, self.task
        if any(_is_edge(writer) for writer in task.writers):
            session = self.run.invocation.session
            may_have_returned = not (self.is_new or self.is_rerun)
            if may_have_returned and (packed := await session.recorded(*self._edge_step(0))):
                self._has_returned = True
                output = await _lists.restore(self.run, packed, task.name)
                for writer in self._with_edges(task.writers):
                    await _invoke(writer, output, config)
                return output
            if hasattr(proc, "steps"):
                proc = copy.copy(proc)
                proc.steps = self._with_edges(proc.steps)
            else:
                (proc,) = self._with_edges([proc])
        if not self._streaming:
            return await _invoke(proc, task.input, config)
        async for _ in proc.astream(task.input, config):
            pass
        return None

    def _with_edges(self, steps: Any) -> list[Any]:
        edges = {id(w): index for index, w in enumerate(filter(_is_edge, self.task.writers))}
        return [_Edge(self, one, edges[id(one)]) if id(one) in edges else one for one in steps]

    def _edge_step(self, index: int) -> tuple[str, str]:
        return f"{self.task.name} (edge)", f"{self.address} {index}"

    async def route(self, edge: Any, index: int, output: Any, config: Any) -> Any:
        """Run a conditional edge. Should it fail, the node before it has still returned."""
        packed = None
        if index == 0:
            await self._check_output()
            packed = pack(self.run.serde, output)
            if isinstance(packed, str) and _outputs.is_stored_at_once(self.run.loop):
                self.run.serde.dumps_typed(self._save((list(self.task.writes), None)))  # may raise
            packed = await _lists.shorten(self.run, self.address, output, packed)
        return await self.run.invocation.session.record(
            *self._edge_step(index),
            packed,
            then=lambda: _invoke(edge, output, config),
            likely_new=self.is_new,
            passive=self._is_passive,
        )

    def _save(self, outcome: tuple[list[Any], Any]) -> Any:
        writes, command = outcome
        loop = self.run.loop
        kept = [
            (name, sanitize_untracked_values_in_send(v, loop.channels) if type(v) is Send else v)
            for name, v in writes
            if name != _RESUME and not isinstance(loop.specs.get(name), UntrackedValue)
        ]
        if command is not None and command.graph == self._config[CONF]["checkpoint_ns"]:
            command = dataclasses.replace(command, graph=_HERE)
        return [kept, command and _fields(command)]

    def _load(self, saved: Any) -> tuple[list[Any], Any]:
        writes, fields = saved
        if fields and fields["graph"] == _HERE:
            fields["graph"] = self._config[CONF]["checkpoint_ns"]
        return [tuple(write) for write in writes], fields and Command(**fields)


def _fields(command: Any) -> dict[str, Any]:
    update = command.update
    if isinstance(update, list | tuple) and all(type(pair) is tuple for pair in update):
        update = dict(update) if len(dict(update)) == len(update) else update  # tuples become lists
    return {"graph": command.graph, "update": update, "goto": command.goto}


async def _invoke(runnable: Any, input: Any, config: Any) -> Any:
    if kit.is_blocking():
        return runnable.invoke(input, config)
    return await runnable.ainvoke(input, config)


def _is_edge(writer: Any) -> bool:
    return not isinstance(writer, ChannelWrite)


class _Edge(Runnable[Any, Any]):
    def __init__(self, node: _Node, edge: Any, index: int) -> None:
        self._route = functools.partial(node.route, edge, index)

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return kit.blocking(self._route(input, config))

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        return await self._route(input, config)


class Writer(functools.partial[None]):
    """A stream writer with a class of its own, by which it is left out of an effect's identity."""
