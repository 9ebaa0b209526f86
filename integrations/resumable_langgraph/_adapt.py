"""Our decorators above `@tool` and `@task`."""

import copy
from collections.abc import Callable
from typing import Any

from resumable import Invalid


def adapt(target: Any, decorate: Callable[[Any], Any]) -> Any:
    from langchain_core.tools import BaseTool

    if isinstance(target, BaseTool):
        bodies = {name: getattr(target, name, None) for name in ("func", "coroutine")}
        if not any(bodies.values()):
            raise Invalid(f"The tool {target.name} has no function. Decorate its _run or _arun.")
        return target.model_copy(update={k: decorate(body) for k, body in bodies.items() if body})
    if type(target).__name__ == "_TaskFunction":
        task = copy.copy(target)
        task.func = decorate(target.func)
        return task
    return None
