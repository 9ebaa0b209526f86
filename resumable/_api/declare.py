"""What the decorators have in common: naming a function, and routing its calls."""

import functools
import inspect
import os
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from .._errors import Invalid
from .._journal.driver import Driver, is_async
from .._protocol import calls, identity
from .._protocol.ops import Steps
from .._protocol.trail import Call, Declared, Strand
from .._values import Key, Parameters, check_id

if TYPE_CHECKING:
    from .._journal.async_driver import AsyncDriver

KeyOption = str | Callable[..., object] | None
IgnoreOption = str | Iterable[str]
MismatchOption = Literal["raise", "replay"]

_names: set[str] = set()


class Declaration:
    """A decorated function."""

    def __init__(
        self,
        function: Callable[..., Any],
        kind: str,
        procedure: calls.Procedure,
        *,
        key: KeyOption = None,
        name: str | None = None,
        ignore: IgnoreOption = (),
        on_mismatch: MismatchOption = "raise",
    ) -> None:
        if on_mismatch not in ("raise", "replay"):
            raise Invalid(f'on_mismatch must be "raise" or "replay", not {on_mismatch!r}.')
        self.is_async = is_async(function)
        self.procedure = procedure
        self.parameters = Parameters(function, ignore)
        self.key = None if key is None else Key(key, self.parameters)
        self.source = None if name is not None else _source(function, keyed=key is not None)
        name = _default_name(function) if name is None else check_id(name, "name")
        replay = on_mismatch == "replay"
        self.declared = Declared(kind, name, function, self.parameters, _names.__contains__, replay)
        _names.add(name)

    def steps(self, driver: Driver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[Any]:
        call = self.call(driver, args, kwargs)
        if self.key is not None:
            call.key, same = self.key.render(args, kwargs, call.arguments.values)
            call.id = identity.of_key(self.declared.kind, self.declared.name, same)
        return calls.perform(call, self.procedure)

    def call(self, driver: Driver, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        kind, name = self.declared[:2]
        if self.source is not None:
            first = driver.journal.names.setdefault((kind, name), self.source)
            if first != self.source:
                raise Invalid(
                    f"Two functions use this journal under the name {name!r}, in {first} and in "
                    f"{self.source}, so one could be taken for the other. Give one a name=."
                )
        arguments = self.parameters.bind(args, kwargs, keyed=self.key is not None)
        scope = driver.scope
        trail, strand = (scope.trail, scope.strand) if scope else (None, Strand(""))
        return Call(self.declared, args, kwargs, arguments, trail, strand)

    def execute(self, steps_for: Callable[..., Steps[Any]], *args: Any) -> Any:
        """Drive `steps_for(driver, *args)`. For an async function, return a coroutine that does."""
        if self.is_async:
            return _execute_async(steps_for, *args)
        with Driver() as driver:
            return driver.run(steps_for(driver, *args))

    def wrapper(self) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return self.execute(self.steps, args, kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await self.execute(self.steps, args, kwargs)

        return functools.wraps(self.declared.function)(call_async if self.is_async else call)


def async_driver() -> "AsyncDriver":
    from .._journal.async_driver import AsyncDriver  # asyncio is slow to import

    return AsyncDriver()


async def _execute_async(steps_for: Callable[..., Steps[Any]], *args: Any) -> Any:
    with async_driver() as driver:
        return await driver.run_async(steps_for(driver, *args))


def decorator(target: Any, declare: Callable[[Callable[..., Any]], Declaration]) -> Any:
    """Decorate `target`, or return a decorator if only options were given."""

    def decorate(function: Any) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(decorate(function.__func__))
        if not inspect.isroutine(function) and (tool := _adapted(function, decorate)) is not None:
            return tool
        if not callable(function) or isinstance(function, type):
            raise Invalid(
                f"Only a function can be decorated, not {function!r:.80}. Options go by keyword, "
                'as in @effect(key="{order.id}").'
            )
        for layer in (function, inspect.unwrap(function), type(function).__call__):
            if inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer):
                raise Invalid(
                    f"{function!r} is a generator function, whose body runs after the call has "
                    "returned. Return a list instead, or decorate the functions it calls."
                )
        return declare(function).wrapper()

    return decorate if target is None else decorate(target)


def _adapted(target: object, decorate: Callable[[Any], Any]) -> Any:
    from .._seam.patching import adapt

    return adapt(target, decorate)


def _default_name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__qualname__", None)
    if not isinstance(name, str):
        raise Invalid(f"{function!r:.80} has no name of its own. Give it one with name=.")
    return name


def _source(function: Callable[..., Any], *, keyed: bool) -> Hashable:
    """Where a function comes from. A script that is also imported is one place."""
    function = inspect.unwrap(function)
    file = getattr(function, "__globals__", {}).get("__file__")
    source = os.path.realpath(file) if file else str(getattr(function, "__module__", None))
    if keyed and getattr(function, "__name__", "") == "<lambda>":  # they all have one name
        return f"{source}:{function.__code__.co_firstlineno}"
    return source


def seconds(value: Any, option: str) -> float:
    """A duration option, given as a number of seconds or a timedelta."""
    number = value.total_seconds() if hasattr(value, "total_seconds") else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
        raise Invalid(f"{option} must be a number of seconds, zero or more, not {value!r}.")
    return number
