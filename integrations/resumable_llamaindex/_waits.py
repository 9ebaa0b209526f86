"""`wait_for_event`: the step is suspended, and an answer covers the prompt that was shown."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from workflows.events import HumanResponseEvent, InputRequiredEvent
from workflows.runtime.types import results

from resumable import Mismatch, fork_point
from resumable import _integration as kit

from ._questions import Question, shown
from ._values import call_signature, checksum
from ._work import Attempt, current

PARAMETERS = ("event_type", "waiter_event", "waiter_id", "requirements", "timeout")


@fork_point(name="wait_for_event")
async def _record_wait(waiter: str) -> None:
    """Records the wait among the step's calls, so that skipping it later is drift."""


async def _reach(attempt: Attempt, waiter: str) -> None:
    if waiter not in attempt.waits:
        attempt.waits.add(waiter)
        await _record_wait(waiter)


@contextlib.asynccontextmanager
async def waiting_allowed(attempt: Attempt) -> AsyncIterator[None]:
    """Around the body of a step or tool, which may go on without any wait but a refused one."""
    scope = kit.current_scope()
    assert scope is not None
    attempt.scopes.add(scope.id)
    questions = attempt.run.history.questions
    asked = {one.waiter[1]: one for one in questions if one.scope == scope.id}
    for waiter, question in asked.items():
        if not question.is_refused() or (await kit.question(question.id)).state != "done":
            await _reach(attempt, waiter)
    yield
    if attempt.stop is None and (skipped := sorted(asked.keys() - attempt.waits)):
        question = asked[skipped[0]]
        raise Mismatch(
            f"The pause in {question.step} was answered {question.answer[0]!r:.200}, but the code "
            "no longer waits for it. Put the wait back until this run has ended.",
            id=question.id,
        )


async def wait_for_event(wrapped: Any, face: Any, args: Any, kwargs: Any) -> Any:
    if (attempt := current()) is None:
        return await wrapped(*args, **kwargs)
    if attempt.waits_at_once is None:
        attempt.waits_at_once = True
    call = dict(zip(PARAMETERS, args, strict=False)) | kwargs
    context: Any = results.StepWorkerStateContextVar.get()
    attempt.context = context
    prompt, attempt.prompt = call.get("waiter_event") or attempt.prompt, None
    call["waiter_id"] = _waiter_id(attempt, call, prompt)
    while True:
        outcome = await _outcome(wrapped(**call))
        add = outcome.add if isinstance(outcome, results.WaitingForEvent) else None
        attempt.latest_wait = add
        waiter_id = (add or context.returns.return_values[-1]).waiter_id
        is_new = all(one.waiter_id != waiter_id for one in context.state.collected_waiters)
        question = None if is_new else attempt.run.history.asked(attempt.address[0], waiter_id)
        successor = None
        if question and not isinstance(outcome, Exception):
            successor = await _confirm(attempt, question, prompt, context.event)
        asks = bool(successor) or (is_new and _is_question(call["event_type"], prompt))
        if (scope := kit.current_scope()) and (asks or (question and question.scope)):
            await _reach(attempt, waiter_id)
        if successor:
            add = _wait_again(call, waiter_id)
        if add is None and isinstance(outcome, Exception):
            raise outcome
        if add is None:
            return outcome
        if asks:
            attempt.asked[waiter_id] = [scope and scope.id, *filter(None, [successor])]
        await _suspend(attempt, face, add)


async def _outcome(wait: Any) -> Any:
    try:
        return await wait
    except (results.WaitingForEvent, TimeoutError) as error:
        return error


def _is_question(reply: type, prompt: Any) -> bool:
    return issubclass(reply, HumanResponseEvent) or isinstance(prompt, InputRequiredEvent)


def _wait_again(call: dict[str, Any], waiter_id: str) -> Any:
    return results.AddWaiter[Any](
        waiter_id=waiter_id,
        waiter_event=call.get("waiter_event"),
        event_type=call["event_type"],
        requirements=call.get("requirements") or {},
    )


def _waiter_id(attempt: Attempt, call: dict[str, Any], prompt: Any) -> str | None:
    """Stock gives one answer to all waits with one id, whatever they asked. Part them."""
    given: str | None = call.get("waiter_id")
    if prompt is None:
        return given
    name = given or call_signature(call["event_type"].__qualname__, call.get("requirements"))
    prompts = attempt.prompts.setdefault(name, [])
    if (digest := checksum(prompt)) not in prompts:
        prompts.append(digest)
    step, item = attempt.address
    own = f"{name} {item} {prompts.index(digest)}"
    owners = {one.waiter_id: one.work_item_id for one in attempt.context.state.collected_waiters}
    if prompts.index(digest) or own in owners:
        return own
    if given is None or owners.get(given, "") in (None, item):
        return given
    is_taken = given in owners or any(
        other is not attempt and other.address[0] == step and given in other.prompts
        for other in attempt.run.attempts.values()
    )
    return own if is_taken else given


async def _confirm(attempt: Attempt, question: Question, prompt: Any, event: Any) -> str | None:
    """Use a question's answer, or return the id of the question to wait for in its place."""
    if not question.needs_confirming or question.is_settled:
        return None
    now = shown(question.prompt if prompt is None or question.prompt is None else prompt)
    standing = await attempt.run.session.confirm(question.id, now, step_input=shown(event))
    question.is_settled = True
    stands = (standing.id, standing.state) == (question.id, "done")
    return None if stands and checksum(standing.value) == question.given else str(standing.id)


def _can_suspend(attempt: Attempt) -> bool:
    """Not inside an effect, whose pause must be recorded, nor while holding the store."""
    scope = kit.current_scope()
    return (
        asyncio.current_task() is attempt.task
        and scope is not None
        and scope.id in attempt.scopes
        and not attempt.run.store.is_being_edited()
    )


async def _suspend(attempt: Attempt, face: Any, add: Any) -> None:
    """LlamaIndex is told that the step has unwound, so a saved Context is as on stock."""
    if not _can_suspend(attempt):
        # LlamaIndex's own signal is an Exception, which the step could catch and so go on.
        attempt.wait, attempt.stop = attempt.wait or add, attempt.stop or kit.Pause([])
        raise attempt.stop
    await face._finalize_step()
    context = attempt.context
    returned, sends = context.returns.return_values, context.sends.entries
    attempt.woken = asyncio.get_running_loop().create_future()
    attempt.outputs.set_result([*returned, add, *sends])
    returned[:] = [one for one in returned if not isinstance(one, results.AddCollectedEvent)]
    sends.clear()
    try:
        vars(context)["state"] = await attempt.woken
    finally:
        attempt.woken, attempt.waits_at_once = None, False
