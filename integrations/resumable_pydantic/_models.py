"""Model replies are replayed below the agent's hooks, so those and the usage count as before."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import wrapt
from pydantic_ai.models import CompletedStreamedResponse
from pydantic_ai.usage import RunUsage

from resumable import _seam as seam

from ._runs import Run, run_of
from ._values import pack, unpack

_MODEL = "model"


def request(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    ctx = kwargs["run_context"]
    if (run := run_of(ctx)) is None:
        return wrapped(*args, **kwargs)
    if run.ledger.stop:
        raise run.ledger.stop
    if ctx.run_step != run.run_step:
        run.turn, run.run_step, run.cut_short = run.turn + 1, ctx.run_step, None
    return wrapped(_Recorded(args[0], run), *args[1:], **kwargs)


async def has_moved_on(run: Run) -> bool:
    """Whether the model has already replied to what this turn's tools gave."""
    return bool(await run.session.recorded(_MODEL, f"{run.turn + 1}/{_MODEL}/0"))


async def _reply(run: Run, body: Any) -> Any:
    reply = await run.session.step(_MODEL, run.key(_MODEL), body, save=pack, load=unpack)
    run.take(_MODEL)
    run.reply = reply
    spent = RunUsage(requests=1)
    spent.incr(reply.usage)
    run.spend(spent)
    return reply


class _Recorded(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, model: Any, run: Run) -> None:
        super().__init__(model)
        self._self_run = run

    async def request(self, *args: Any) -> Any:
        return await _reply(self._self_run, partial(self.__wrapped__.request, *args))

    @contextlib.asynccontextmanager
    async def request_stream(
        self, messages: Any, settings: Any, parameters: Any, *more: Any
    ) -> AsyncIterator[Any]:
        run = self._self_run
        if await run.session.recorded(_MODEL, run.key(_MODEL)):
            yield CompletedStreamedResponse(
                await _reply(run, None), model_request_parameters=parameters, replay_events=True
            )
            return
        async with self.__wrapped__.request_stream(messages, settings, parameters, *more) as stream:
            record = run.cut_short = partial(_reply, run, partial(seam.call, stream.get))
            yield stream
        if stream.get().state in ("complete", "suspended"):
            run.cut_short = None
            await record()
