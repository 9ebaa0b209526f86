"""Each tool call in a step is recorded, and our errors never become text for the model."""

from contextvars import ContextVar
from typing import Any

from workflows import Context

from resumable import InDoubt, Mismatch
from resumable import _integration as kit

from ._steps import ours
from ._values import call_signature, checksum, warn_if_lost
from ._waits import waiting_allowed
from ._work import Attempt, current

_FOR_MODEL = ContextVar("resumable.llamaindex.for_model", default=False)


async def call(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    attempt, scope = current(), kit.current_scope()
    if attempt is None or scope is None:
        return await kit.call(wrapped, *args, **kwargs)
    if attempt.stop is not None:
        raise attempt.stop
    written, sent, codec = len(attempt.written), len(attempt.sent), attempt.run.codec

    async def body() -> Any:
        invoke = kit.settled if _FOR_MODEL.get() else kit.call
        if kit.is_blocking():
            return await invoke(wrapped, *args, **kwargs)
        async with waiting_allowed(attempt):
            output = await invoke(wrapped, *args, **kwargs)
        if attempt.wait is not None:  # the tool swallowed its pause
            raise kit.Pause([])
        if attempt.written[written:]:
            await attempt.run.recorder.record_store()  # a replay of this call will not write again
        return output

    def save(output: Any) -> Any:
        packed = codec.pack(output)
        if not _FOR_MODEL.get():  # which reads only the text
            warn_if_lost(f"The tool {name}", packed)
        return [packed, attempt.written[written:], attempt.sent[sent:], checksum(args, named)]

    def load(saved: Any) -> Any:
        if saved[3:] and saved[3] != checksum(args, named):  # in what its address leaves out
            raise Mismatch(
                f"The tool {name} was recorded with other arguments. Pin them with @fork_point, "
                "or use a new run id."
            )
        for key in saved[1]:
            del attempt.rewrites.get(key, [])[:1]
        for event in saved[2]:
            if event in attempt.resends:
                attempt.resends.remove(event)
        return codec.unpack(saved[0])

    named = {name: value for name, value in kwargs.items() if not isinstance(value, Context)}
    name, key = tool.metadata.name or "tool", call_signature(args, named)
    try:
        return await scope.step(name, key, body, save=save, load=load, counted=True)
    except Exception as error:
        attempt.stop = attempt.stop or ours(error)
        raise


async def _stop_if_in_doubt(attempt: Attempt) -> None:
    """Tools other than a FunctionTool have no step of their own, and may run side by side."""
    if scope := kit.current_scope():
        try:
            await scope.check_settled(deep=True, shared=True)
        except InDoubt as doubt:
            attempt.stop = attempt.stop or doubt
            raise


async def call_for_model(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Around the functions that turn a tool's exception into its output."""
    from llama_index.core.tools import FunctionTool

    attempt = current()
    with kit.setting(_FOR_MODEL, True):  # some of them try a tool twice
        output = await kit.call(wrapped, *args, **kwargs)
        if attempt and not any(isinstance(one, FunctionTool) for one in (*args, *kwargs.values())):
            await _stop_if_in_doubt(attempt)
    if attempt:
        attempt.stop = attempt.stop or ours(getattr(output, "exception", None))
    if attempt and attempt.stop is not None:
        raise attempt.stop
    return output
