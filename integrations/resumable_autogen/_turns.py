"""The turns of agents and teams, whether the app calls them or a team or tool does."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.base import Response, TaskResult
from autogen_agentchat.messages import BaseChatMessage, TextMessage
from autogen_core.models import ChatCompletionClient

from resumable import Invalid

from . import _runs as runs
from . import _starts as starts
from . import _states as states
from ._frames import CURRENT, Body, Emit, Frame, Step, relay, replayed_frame
from ._teams import Chat
from ._values import is_stock, pack, unpack

Start = Callable[[Any], Any]  # takes messages, and gives AutoGen's stream
Turn = Callable[[Frame, str, Any, Any, Emit], Any]


def team_stream(wrapped: Any, team: Any, args: Any, kwargs: Any) -> Any:
    task = kwargs.get("task")
    if isinstance(task, str):
        task = TextMessage(content=task, source="user")
    messages = [task] if isinstance(task, BaseChatMessage) else task
    if team._is_running or not (messages is None or (messages and _are_messages(messages))):
        return wrapped(*args, **kwargs)  # which says what is wrong

    def start(messages: Any) -> Any:
        return wrapped(*args, **kwargs | {"task": messages})

    return relay(partial(_take, _team_turn, team, messages, start))


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(one, BaseChatMessage) for one in value)


def agent_stream(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    frame = CURRENT.get()
    is_plain = is_stock(wrapped) and wrapped.__module__ != BaseChatAgent.__module__
    if frame is None or frame.runner is not agent:
        turn = _stock_turn if is_plain else _custom_turn
    elif isinstance(frame, Step) and is_plain:
        turn = _stock_turn  # a subclass is calling `super()`
    else:
        return wrapped(*args, **kwargs)
    return relay(partial(_take, turn, agent, *_split(wrapped, args, kwargs)))


async def agent_reply(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    if (frame := CURRENT.get()) and frame.runner is agent:
        return await wrapped(*args, **kwargs)
    messages, call = _split(wrapped, args, kwargs)

    async def start(messages: Any) -> Any:
        yield await call(messages)

    async def unheard(_: Any) -> None:
        """A replayed turn has events, but this caller takes only the response."""

    is_plain = is_stock(wrapped) and is_stock(agent.on_messages_stream)
    return await _take(_stock_turn if is_plain else _custom_turn, agent, messages, start, unheard)


def _split(wrapped: Any, args: Any, kwargs: Any) -> tuple[Any, Start]:
    if args:
        return args[0], lambda messages: wrapped(messages, *args[1:], **kwargs)
    return kwargs["messages"], lambda messages: wrapped(**kwargs | {"messages": messages})


async def _take(turn: Turn, runner: Any, messages: Any, start: Start, emit: Emit) -> Any:
    async def play(parent: Frame | None, messages: Any) -> Any:
        if parent is None:
            return await _pump(None, start(messages), emit)
        states.standing(runner)  # from now on its saved state is sealed
        chat = parent if isinstance(parent, Chat) else None
        address = chat.next_turn(runner.name) if chat else parent.next("turn", runner.name)
        with parent.work.busy():
            if chat is None:
                state = await states.snapshot(runner)
                if parent.parent is None:
                    await starts.compare(parent, runner, state)
                parent.snapshots.append((runner, state))
                return await turn(parent, address, runner, partial(start, messages), emit)
            async with chat.in_order(runner.name):
                return await turn(parent, address, runner, partial(start, messages), emit)

    if (frame := replayed_frame()) is None:
        return await runs.perform(runs.Request(runner, messages, emit, play))
    try:
        return await play(frame, messages)
    except Exception as error:
        frame.notice(error)
        raise


async def _pump(frame: Frame | None, stream: Any, emit: Emit) -> Any:
    """Pass a stream on, and return its last item. What follows a stop is not real."""
    last = None
    async with contextlib.aclosing(stream):
        async for item in stream:
            if isinstance(item, Response | TaskResult):
                last = item
            elif frame is None or frame.stop is None:
                await emit(item)
    return last


async def _scoped(frame: Frame, body: Body) -> Any:
    """Run `body` every time. Its record names the speaker, and holds what callbacks record."""
    name, session = frame.runner.name, frame.session
    await frame.check_speaker("turn", frame.address, name)
    return await frame.run(
        lambda: session.record("turn", frame.address, name, partial(frame.run, body))
    )


async def _team_turn(parent: Frame, address: str, team: Any, start: Any, emit: Emit) -> Any:
    _check_client(team)
    chat = Chat(parent, address, team)
    return await _scoped(chat, lambda: chat.hold(lambda: _pump(chat, start(), emit)))


def _check_client(runner: Any) -> None:
    client = getattr(runner, "_model_client", None)
    if client is not None and not isinstance(client, ChatCompletionClient):
        raise Invalid(
            f"The replies of {type(client).__name__} cannot be recorded, so {runner.name} was not "
            "started. Make it a subclass of ChatCompletionClient."
        )


async def _stock_turn(parent: Frame, address: str, agent: Any, start: Any, emit: Emit) -> Any:
    _check_client(agent)
    frame = Frame(parent.work, parent, address, agent)
    return await _scoped(frame, lambda: _pump(frame, start(), emit))


async def _custom_turn(parent: Frame, address: str, agent: Any, start: Any, emit: Emit) -> Any:
    """We cannot know what it does, so it is one step, which includes its state afterwards."""
    frame = Frame(parent.work, parent, address, agent)
    events: list[Any] = []
    live: list[Any] = []

    async def heard(event: Any) -> None:
        events.append(pack(event))
        await emit(event)

    async def body() -> Any:
        response = await _pump(None, start(), heard)
        if response is None:
            raise RuntimeError(f"The agent {agent.name} did not produce a final response.")
        live.append(response)
        return [events, pack(response), await states.snapshot(agent)]

    step = Step(frame, address, agent)
    told, response, state = await _scoped(frame, lambda: step.once(f"agent {agent.name}", body))
    if live:
        return live[0]
    await states.restore(agent, state)
    for event in told:
        await emit(unpack(event))
    return unpack(response)
