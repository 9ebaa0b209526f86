"""Our decorators above the frameworks' own."""

import copy
import gc
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from pydantic_graph.step import Step

from resumable import Invalid

_MARK = "_resumable"  # our decorators set it, to their wrapper and its declaration
_bare: set[CodeType] = set()  # definitions with none of our decorators above them


def is_stream(step: Any) -> bool:
    return getattr(step.call, "__qualname__", "").startswith("GraphBuilder.stream.")


def replaced(target: Any, **attributes: Any) -> Any:
    twin = copy.copy(target)
    vars(twin).update(attributes)
    return twin


def adapt(target: Any, decorate: Callable[[Any], Any]) -> Any:
    if isinstance(target, Step):
        if is_stream(target):
            raise Invalid(f"The step {target.id} is a stream. Decorate the functions it calls.")
        return replaced(target, _call=decorate(target.call))
    if not hasattr(target, "function_schema"):
        return None
    function = decorate(target.function)
    schema = replaced(target.function_schema, function=function)
    return replaced(target, function=function, function_schema=schema)


def call_decorated(wrapped: Any, schema: Any, args: Any, kwargs: Any) -> Any:
    """`@agent.tool` registers a function before a decorator above it has seen it."""
    outer = _decorated(schema.function)
    if outer is schema.function:
        return wrapped(*args, **kwargs)
    return wrapped.__func__(replaced(schema, function=outer), *args, **kwargs)


def _decorated(function: Any) -> Any:
    source = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or not isinstance(source, FunctionType):
        return function
    named = source.__globals__.get(source.__name__)
    if _is_ours(function) or named is function or source.__code__ in _bare:
        return function
    known: Any = vars(function).get("_resumable_outer", named)
    if _is_ours(known) and known.__wrapped__ is function:
        return known
    # Nothing but the wrapper's attributes leads from a local function to its wrapper.
    for holder in gc.get_referrers(function):
        if type(holder) is dict and holder.get("__wrapped__") is function and _MARK in holder:
            return vars(function).setdefault("_resumable_outer", holder[_MARK][0])
    _bare.add(source.__code__)
    return function


def _is_ours(function: Any) -> bool:
    return isinstance(function, FunctionType) and _MARK in vars(function)
