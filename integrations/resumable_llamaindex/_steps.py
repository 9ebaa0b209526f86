"""Executing a step: in a scope of its own, and suspended rather than restarted while it waits."""

import asyncio
import time
from functools import partial
from typing import Any

from workflows.events import InputRequiredEvent
from workflows.runtime.types import results

from resumable import Mismatch, ResumableError
from resumable import _seam as seam

from ._questions import Answered
from ._values import likeness
from ._work import CURRENT, Attempt, address, current


async def execute(run: Any, stock: Any, **call: Any) -> list[Any]:
    """Stands in for a step's worker function."""
    where = address(call["step_name"], call["state"], call["event"])
    attempt = run.attempts.get(where)
    if attempt and attempt.woken and not attempt.task.done():
        attempt.outputs = asyncio.get_running_loop().create_future()
        attempt.woken.set_result(call["state"])
    else:
        rewrites = {key: list(pairs) for key, pairs in run.store.unfinished.get(where, {}).items()}
        attempt = Attempt(run, where, rewrites, list(run.history.sent.get(where, ())))
        attempt.outputs = asyncio.get_running_loop().create_future()
        attempt.task = asyncio.create_task(_attempt(attempt, stock, call))
        run.attempts[where] = attempt
    try:
        await asyncio.wait([attempt.task, attempt.outputs], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        attempt.task.cancel()
        await asyncio.wait([attempt.task])
        raise
    outputs: list[Any] = (attempt.outputs if attempt.outputs.done() else attempt.task).result()
    spent = [
        results.DeleteWaiter(waiter_id=waiter.waiter_id)
        for waiter in call["state"].collected_waiters
        if waiter.waiting_for_event is Answered and waiter.work_item_id == where[1]
    ]
    return [*spent, *outputs]


async def _attempt(attempt: Attempt, stock: Any, call: dict[str, Any]) -> list[Any]:
    CURRENT.set(attempt)
    outputs: list[Any] = []

    async def body() -> None:
        allow_waiting(attempt)
        outputs.extend(await stock(**call))
        if attempt.stop is not None:  # something between the tool and us swallowed it
            raise attempt.stop
        for output in outputs:
            if isinstance(output, results.StepWorkerFailed):
                raise output.exception
            if isinstance(output, results.AddWaiter):
                raise results.WaitingForEvent(output)
        if attempt.held:
            raise Mismatch(
                f"The step {attempt.address[0]} started again and sent other events than before, "
                "but the first have been acted on. Pin what it sends with @fork_point, and start "
                "a new run."
            )

    try:
        await attempt.run.session.attempt(*attempt.address, body)
    except seam.Pause as pause:
        question = pause.questions[0]
        shown: dict[str, Any] = {"prefix": question.prompt, "question": question.id}
        wait = results.AddWaiter[Any](
            waiter_id=f"{question.id} {call['state'].invocation_id}",
            waiter_event=InputRequiredEvent(**shown),
            event_type=Answered,
        )
        return [wait, *(attempt.context.sends.entries if attempt.context else ())]
    except Exception as error:
        if ours(error) or not outputs:
            return [results.StepWorkerFailed(exception=error, failed_at=time.time())]
    return outputs


def ours(error: BaseException | None) -> ResumableError | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(ours, error.exceptions)), None)
    return error if isinstance(error, ResumableError) else None


def allow_waiting(attempt: Attempt) -> None:
    if place := seam.current_place():
        attempt.places.add(place.id)


def _can_suspend(attempt: Attempt) -> bool:
    """Not inside an effect, whose pause must be recorded, nor while holding the store."""
    place = seam.current_place()
    return (
        asyncio.current_task() is attempt.task
        and place is not None
        and place.id in attempt.places
        and not attempt.run.store._lock._held_by_current_task()
    )


async def wait_for_event(wrapped: Any, face: Any, args: Any, kwargs: Any) -> Any:
    """LlamaIndex is told that the step has unwound, so a saved Context is as on stock."""
    attempt = current()
    while True:
        try:
            return await wrapped(*args, **kwargs)
        except results.WaitingForEvent as waiting:
            if attempt is None or not _can_suspend(attempt):
                raise
            add = waiting.add
        await face._finalize_step()
        context = results.StepWorkerStateContextVar.get()
        returned, sends = context.returns.return_values, context.sends.entries
        attempt.woken = asyncio.get_running_loop().create_future()
        attempt.outputs.set_result([*returned, add, *sends])
        returned[:] = [one for one in returned if not isinstance(one, results.AddCollectedEvent)]
        sends.clear()
        try:
            vars(context)["state"] = await attempt.woken
        finally:
            attempt.woken = None


def send_event(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    """Skip the events that an attempt which was cut short has sent."""
    if (attempt := current()) is None:
        wrapped(*args, **kwargs)
        return
    attempt.context = results.StepWorkerStateContextVar.get()
    attempt.sent.append(sent := likeness(args[0]))
    if sent in attempt.resends:
        attempt.resends.remove(sent)
    else:
        attempt.held.append(partial(wrapped, *args, **kwargs))
    while attempt.held and not attempt.resends:
        attempt.held.pop(0)()


def write_event_to_stream(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if (attempt := current()) and (event := args[0]) is not None:
        streamed = attempt.streamed
        # Each token repeats the whole reply so far, so they are recorded as one.
        if streamed and type(event).__name__ == type(streamed[-1]).__name__ == "AgentStream":
            last = streamed.pop()
            thinking = (last.thinking_delta or "") + (event.thinking_delta or "") or None
            joined = {"delta": last.delta + event.delta, "thinking_delta": thinking}
            event = event.model_copy(update=joined)
        streamed.append(event)
    return wrapped(*args, **kwargs)
