"""Every way of running an agent goes through `Agent.iter`, which holds its session."""

import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import Any

from resumable import _seam as seam

from . import _pauses
from ._ledger import Ledger, holding
from ._runs import RUNS, Leg, Run
from ._values import likeness


@contextlib.asynccontextmanager
async def iterate(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    if kwargs.get("infer_name", True) and agent.name is None:
        agent._infer_name_from_generator(inspect.currentframe())
    options = kwargs | {"infer_name": False}
    name, prompt = agent.name or "agent", args[0] if args else options.get("user_prompt")
    conversation, results = options.get("conversation"), options.get("deferred_tool_results")
    history = list(conversation.messages if conversation else options.get("message_history") or ())
    if results is not None and (pause := _pauses.Saved.of(history)):
        leg, options["deferred_tool_results"] = await pause.resume(name, results, prompt)
    else:
        session = await seam.open_session(name, likeness(prompt, history), counted=True)
        leg = Leg(session) if session else None
    if leg is None:
        async with wrapped(*args, **options) as agent_run:
            yield agent_run
        return
    async with holding(leg.session):
        async with wrapped(*args, **options) as agent_run:
            ctx = agent_run.ctx
            ledger = Ledger(leg.session, {"deps": ctx.deps.user_deps}, leg.name)
            await ledger.load(name)
            key = id(ctx.state.appended_messages)  # which each RunContext of this run carries
            run = RUNS[key] = Run(leg, ledger, ctx)
            try:
                yield agent_run
            finally:
                del RUNS[key]
        if ledger.stop:  # an error hook has made a result of it
            raise ledger.stop
        await leg.session.close(paused=run.is_paused)
