"""Where CrewAI's flows are wrapped."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow_wrappers import FlowMethod
from crewai.flow.human_feedback import HumanFeedbackCollapseError
from crewai.flow.persistence.factory import default_flow_persistence

from resumable import Paused, ResumableError
from resumable import _integration as kit
from resumable._integration import Hook

from . import _flows_kickoffs as kickoffs
from . import _flows_pauses as pauses
from . import _flows_state as states
from . import _flows_turns as turns
from ._flows_segments import CALL, FEEDBACK, SEGMENT, Call, Segment

_FLOW = "crewai.flow.runtime:Flow."
_KICKOFF = ("inputs", "input_files", "from_checkpoint", "restore_from_state_id")
_ATTRIBUTES = (
    "_definition",
    "_flow_match_id",
    "_input_history",
    "_method_outputs",
    "_pending_feedback_context",
    "_state",
)
_CONVERSATION = ("_pending_user_message", "_turn_recorded_results")


def hooks() -> Iterator[Hook]:
    yield Hook(f"{_FLOW}kickoff_async", _kickoff, _KICKOFF)
    yield Hook(f"{_FLOW}resume_async", _resume, ("feedback",))
    yield Hook(f"{_FLOW}from_pending", _from_pending, ("flow_id", "persistence", "definition"))
    yield Hook(f"{_FLOW}_execute_start_method", _start, ("start_method_name",))
    yield Hook(f"{_FLOW}_execute_method", _execute, ("method_name", "method"))
    yield Hook(f"{_FLOW}_resolve_feedback_provider", _provider, ("feedback_definition",))
    yield Hook(f"{_FLOW}_finalize_human_feedback", _finalize, ("method_name", "raw_feedback"))
    yield Hook(f"{_FLOW}_request_human_feedback", None, ("message", "output", "metadata", "emit"))
    yield kit.sync_hook(f"{_FLOW}ask", pauses.ask_in_method, "message")
    yield Hook(f"{_FLOW}_create_initial_state", _initial_state)
    yield Hook(f"{_FLOW}_restore_from_checkpoint", _restored)
    yield Hook(f"{_FLOW}_stamp_state_id", None, ("state_id",))
    yield Hook(f"{_FLOW}__getattr__", _private_attribute)
    yield kit.sync_hook("crewai.flow.runtime:_pre_review_with_lessons", pauses.review)
    yield Hook("crewai.agent.core:Agent.as_flow", _as_flow)
    yield Hook(f"{_FLOW}_initialize_state")
    yield Hook(f"{_FLOW}_persist_method_completion", None, ("method_name",))
    yield Hook("crewai.flow.async_feedback:PendingFeedbackContext._make_json_safe")
    yield from kit.attributes(_FLOW.rstrip("."), *_ATTRIBUTES, *states.PROGRESS)
    yield from kit.attributes("crewai.flow.flow:Flow", *_CONVERSATION, *states.BESIDE_CONVERSATION)


def adapt(target: Any, decorate: Callable[[Any], Any]) -> Any:
    """Our decorators above `@start`, `@listen` and `@router`."""
    if not isinstance(target, FlowMethod):
        return None
    method = type(target)(decorate(target.unwrap()))
    vars(method).update({k: v for k, v in vars(target).items() if k not in vars(method)})
    if definition := getattr(target, "__flow_method_definition__", None):
        method.__flow_method_definition__ = definition  # type: ignore[attr-defined]
    return method


def _segment(flow: Any) -> Segment | None:
    segment = SEGMENT.get()
    return segment if segment is not None and segment.flow is flow else None


def _is_bypassed(flow: Any) -> bool:
    passing = turns.BYPASS.get() is flow
    if passing:
        turns.BYPASS.set(None)
    return passing or flow.is_crewai_internal


async def _kickoff(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    arguments = dict(zip(_KICKOFF, args, strict=False)) | kwargs
    restoring = getattr(arguments.get("from_checkpoint"), "restore_from", None)
    if _is_bypassed(flow) or flow.stream or restoring:  # the last two call this again
        return await wrapped(*args, **kwargs)
    if _segment(flow):  # a method that kicks its own flow off again is one step
        return await turns.drive(flow, None, _kickoff(wrapped, flow, args, kwargs))
    return await kickoffs.kickoff(flow, arguments)


async def _resume(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    if _is_bypassed(flow):
        return await wrapped(*args, **kwargs)
    context = flow._pending_feedback_context or await pauses.latest(flow.flow_id)
    if context is None:
        return await wrapped(*args, **kwargs)
    return await kickoffs.resume(flow, context, args[0] if args else kwargs.get("feedback", ""))


def _from_pending(wrapped: Any, cls: Any, args: Any, kwargs: Any) -> Any:
    def rebuild(
        flow_id: str, persistence: Any = None, *, definition: Any = None, **rest: Any
    ) -> Any:
        persistence = default_flow_persistence() if persistence is None else persistence
        if (context := kit.blocking(pauses.latest(flow_id))) is None:
            return None
        make = functools.partial(cls.from_declaration, contents=definition) if definition else cls
        flow = make(persistence=persistence, **rest)
        try:
            flow._initialize_state(persistence.load_state(flow_id) or {"id": flow_id})
        except ValueError:  # it does not fit its schema, but resuming takes it from the journal
            flow._stamp_state_id(flow_id)
        flow._pending_feedback_context = context
        return flow

    try:
        return wrapped(*args, **kwargs)
    except ValueError:  # CrewAI forgets a pause before it has acted on the answer
        if (flow := rebuild(*args, **kwargs)) is None:
            raise
        return flow


async def _start(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    if (segment := _segment(flow)) and not segment.begun:
        await segment.begin()
    return await wrapped(*args, **kwargs)


@contextlib.contextmanager
def _calling(segment: Segment, name: str) -> Iterator[Call]:
    call = segment.enter(name)
    try:
        with kit.setting(CALL, call):
            yield call
    except ResumableError as error:
        segment.stop = error
        raise
    finally:
        segment.leave(call)


async def _execute(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    if (segment := _segment(flow)) is None:
        return await wrapped(*args, **kwargs)
    name, method, *rest = args
    with _calling(segment, str(name)) as call:
        try:
            return await wrapped(name, functools.partial(_run, call, method), *rest, **kwargs)
        except HumanFeedbackPending as pending:
            await pauses.paused(call, pending)
            raise


async def _run(call: Call, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    thread = not asyncio.iscoroutinefunction(method)
    run = functools.partial(method, *args, **kwargs)

    async def body() -> Any:
        try:
            result = await (asyncio.to_thread(run) if thread else run())
            if thread and asyncio.iscoroutine(result):
                result = await result
        except Paused:  # as a streamed crew raises it
            _pause_with_crews(call)
            raise
        _pause_with_crews(call)
        return result

    try:
        return await call.segment.step(call, "", body, thread=thread)
    except kit.Pause as pause:
        raise await pauses.translate(call, pause) from None


def _pause_with_crews(call: Call) -> None:
    if questions := [one for waiting in call.paused_crews.values() for one in waiting]:
        raise kit.Pause(questions)


def _provider(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    provider, call = wrapped(*args, **kwargs), CALL.get()
    return pauses.Provider(call, provider) if call and _segment(flow) else provider


async def _finalize(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    """A model may read an outcome into the feedback, so that is a step too."""
    if (segment := _segment(flow)) is None:
        return await wrapped(*args, **kwargs)
    with contextlib.ExitStack() as stack:
        call = CALL.get()
        if call is None or call.segment is not segment:  # it is the answer that starts the segment
            call = stack.enter_context(_calling(segment, kwargs["method_name"]))
            call.question = segment.answered

        async def body() -> Any:
            segment.writes.read(call.address)
            result = await wrapped(*args, **kwargs)
            if call.question:  # its prompt has been checked, so this only marks it as used
                await segment.session.confirm(call.question, None, edited=True)
            return result

        try:
            return await segment.step(call, FEEDBACK, body, thread=False)
        except HumanFeedbackCollapseError as error:
            if call.question:
                await kit.reopen(call.question, str(error))
            raise


def _initial_state(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    state = wrapped(*args, **kwargs)
    vars(flow).setdefault(kickoffs.INITIAL_ID, kickoffs.id_of(state))
    return state


def _as_flow(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """The flow behind an agent's conversation has that agent's data."""
    flow = wrapped(*args, **kwargs)
    vars(flow)[kickoffs.AGENT] = agent
    return flow


def _restored(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    vars(flow)[kickoffs.RESTORED] = True
    return wrapped(*args, **kwargs)


def _private_attribute(wrapped: Any, flow: Any, args: Any, kwargs: Any) -> Any:
    if args[0] == "_state" and (call := CALL.get()) and call.segment.flow is flow:
        call.segment.writes.read(call.address)
    return wrapped(*args, **kwargs)
