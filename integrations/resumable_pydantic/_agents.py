"""Every way of running an agent goes through `Agent.iter`, which holds its session."""

import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai import UnexpectedModelBehavior

from resumable import _seam as seam

from . import _lookalikes, _models, _pauses
from ._ledger import Ledger
from ._runs import RUNS, Leg, Run
from ._values import caller, likeness


@contextlib.asynccontextmanager
async def iterate(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    if kwargs.get("infer_name", True) and agent.name is None:
        agent._infer_name_from_generator(inspect.currentframe())
    options = kwargs | {"infer_name": False}
    name, prompt = agent.name or "agent", args[0] if args else options.get("user_prompt")
    conversation, results = options.get("conversation"), options.get("deferred_tool_results")
    history = list(conversation.messages if conversation else options.get("message_history") or ())
    call = None
    if results is not None and (pause := _pauses.Saved.of(history)):
        leg, options["deferred_tool_results"] = await pause.resume(name, results, prompt)
    else:
        call = caller(), name, (said := likeness(prompt, history))
        session = await seam.open_session(name, said, counted=True)
        leg = Leg(session) if session else None
    if leg is None:
        async with wrapped(*args, **options) as agent_run:
            yield agent_run
        return
    async with leg.session:
        if call:
            await _lookalikes.check_no_answer_waits(leg.session, name, call)
            await _lookalikes.check_agent(leg.session, name, agent, options.get("instructions"))
        async with wrapped(*args, **options) as agent_run:
            ctx = agent_run.ctx
            ledger = Ledger(leg.session, {"deps": ctx.deps.user_deps}, leg.name)
            await ledger.load(name)
            key = id(ctx.state.appended_messages)  # which each RunContext of this run carries
            run = RUNS[key] = Run(leg, ledger, ctx)
            try:
                yield agent_run
            except UnexpectedModelBehavior as error:
                await _models.reject_last_reply(run, error)
                raise
            finally:
                del RUNS[key]
        if ledger.stop:  # an error hook has made a result of it
            raise ledger.stop
        _lookalikes.note_ending(leg.session, call, run.asked if call else [])
        await leg.session.close(paused=bool(run.asked))
