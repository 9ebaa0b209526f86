"""Integrations write their logic once, as coroutines. `blocking` runs one for a sync caller."""

import asyncio
import inspect
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from typing import Any, TypeVar

from .._engine.ops import Steps
from .._runtime import journal
from .._runtime.async_driver import AsyncDriver
from .._runtime.driver import Driver
from .._runtime.scope import Scope, here, running_loop

T = TypeVar("T")


class _Mode(threading.local):
    # The loop, or None, that was running when `blocking` began. Code that starts a loop of its
    # own further down is async again.
    under: object = NotImplemented


_mode = _Mode()


def is_blocking() -> bool:
    """Whether this coroutine is being run by `blocking`, and so must not suspend."""
    return _mode.under is running_loop()


def blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only this kit, on this thread, with no event loop."""
    outer, _mode.under = _mode.under, running_loop()
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    finally:
        _mode.under = outer
    coroutine.close()
    raise RuntimeError("A coroutine run by `blocking` awaited something outside the kit.")


def as_sync(stream: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """As `blocking`, for an async generator."""
    # Or a loop that runs on this thread would adopt it, and close it as an async one.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    step: Any = stream.__anext__()
    sys.set_asyncgen_hooks(*hooks)
    try:
        while True:
            yield blocking(step)
            step = stream.__anext__()
    except StopAsyncIteration:
        return
    finally:
        blocking(stream.aclose())


async def as_async(items: Iterable[T]) -> AsyncGenerator[T, None]:
    """A sync iterable, for logic that `blocking` runs."""
    for item in items:
        yield item


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a framework function that is sync under `blocking`, and may be async otherwise."""
    result = function(*args, **kwargs)
    return await result if not is_blocking() and inspect.iscoroutine(result) else result


async def locate_journal() -> None:
    """The first look for it reads the disk, which `langgraph dev` forbids on an event loop."""
    if not (journal.is_located() or is_blocking() or here()):
        await asyncio.to_thread(journal.current)


def driver_for(scope: Scope | None = None) -> Driver:
    return Driver(scope=scope) if is_blocking() else AsyncDriver(scope=scope)


async def run_on(driver: Driver, steps: Steps[T]) -> T:
    return await driver.run_async(steps) if isinstance(driver, AsyncDriver) else driver.run(steps)


async def perform(steps: Steps[T], scope: Scope | None = None) -> T:
    if scope is None:
        await locate_journal()
    with driver_for(scope) as driver:
        return await run_on(driver, steps)
