"""Whether anything else could still make calls in a run or body, which tells drift from a race.

Whatever can make such a call holds a copy of its `contextvars` context,
so the evidence is who holds one.
"""

import gc
import sys
from contextvars import Context
from itertools import chain, compress, starmap, tee
from types import BuiltinMethodType
from typing import Any

from .scope import SCOPE, Scope, running_loop

_AWAITS_THREAD = ("to_thread", "run_sync_in_worker_thread")  # asyncio's and anyio's
_COORDINATION = ("asyncio.queues", "asyncio.locks", "asyncio.taskgroups")
_JOINS = {
    ("threading", "join"),
    *(("concurrent.futures._base", name) for name in ("result", "wait", "as_completed")),
}


def is_alone(scope: Scope | None) -> bool | None:
    """None while whoever started the caller has yet to wait for it, or to start another."""
    if scope is None:
        return False
    if (loop := running_loop()) is not None:
        others = sys.modules["asyncio"].all_tasks(loop) - {scope.caller, scope.home}
        return not any(_task_shares(task, scope) for task in others)
    # Twice, since more threads may have been given work between the search and the wait.
    return _is_only_thread(scope) and _is_only_thread(scope)


def _is_only_thread(scope: Scope) -> bool | None:
    task_type = getattr(sys.modules.get("asyncio"), "Task", None)
    found = _instances(Context, BuiltinMethodType, task_type)
    tasks = [t for t in found if type(t) is task_type and not t.done() and _task_shares(t, scope)]
    if not tasks:
        contexts = [one for one in found if type(one) is Context and _shares(one, scope)]
        if len(contexts) > len({scope.caller, scope.home}):
            return False
        return scope.caller == scope.home or _is_joining(scope.home) or None
    # Timers and sockets hold contexts too, so on a loop only those handed to a thread count.
    bound = [one.__self__ for one in found if type(one) is BuiltinMethodType]
    queued = [one for one in bound if type(one) is Context and _shares(one, scope)]
    of_tasks = {id(context) for task in tasks for context in _contexts(task)}
    if any(one.get(SCOPE) is not scope and id(one) not in of_tasks for one in queued):
        return False
    return _wait_for_one_thread(tasks)


def is_idle(scope: Scope | None, blocked: frozenset[object]) -> bool:
    """Whether each other task in the scope is in a `blocked` lane, or only awaits other tasks."""
    assert scope is not None
    for task in sys.modules["asyncio"].all_tasks() - {scope.caller}:
        theirs = [context.get(SCOPE) for context in _contexts(task)]
        is_blocked = any(one and one.caller is task and one.lane in blocked for one in theirs)
        if _task_shares(task, scope) and not is_blocked and not _awaits_tasks(task):
            return False
    return True


def _awaits_tasks(task: Any) -> bool:
    future = task._fut_waiter
    if future is None or future.done():
        return False
    *outer, (module, name) = _suspended_in(task)
    if outer[-1:] == [(f"{__package__}.async_driver", "_in_thread")]:  # the journal, by an Event
        return False
    is_waiting = module.startswith(_COORDINATION) or (module == "asyncio.tasks" and name != "sleep")
    is_group = module.startswith("anyio") and name == "__aexit__"
    return is_waiting or is_group or isinstance(future, type(task)) or hasattr(future, "_children")


def _suspended_in(task: Any) -> list[tuple[str, str]]:
    """The module and name of each coroutine that a task is suspended in, innermost last."""
    found, coroutine = [("", "")], task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        place = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if place == ("asyncio.tasks", "wait") and found[-1][1] in _AWAITS_THREAD:
            break  # since 4.17, that is how anyio waits for its thread
        found.append(place)
        coroutine = coroutine.cr_await
    return found


def _instances(*types: type | None) -> list[Any]:
    """Filtered with no bytecode run: other threads break if we hold objects they are building."""
    everything, again = tee(chain.from_iterable(starmap(gc.get_objects, [()])))
    wanted = frozenset(map(id, types))
    return list(compress(everything, map(wanted.__contains__, map(id, map(type, again)))))


def _shares(context: Context, scope: Scope) -> bool:
    theirs = context.get(SCOPE)
    around = theirs.context if theirs else None
    while around is not None and around is not scope.context:
        around = around.outer
    return around is not None


def _contexts(task: Any) -> list[Context]:
    # Before Python 3.12, only the garbage collector gives a task's context away.
    parts = [task.get_context()] if hasattr(task, "get_context") else gc.get_referents(task)
    return [part for part in parts if isinstance(part, Context)]


def _task_shares(task: Any, scope: Scope) -> bool:
    contexts = _contexts(task)
    return not contexts or any(_shares(context, scope) for context in contexts)


def _is_joining(thread: object) -> bool:
    frame = sys._current_frames().get(thread) if isinstance(thread, int) else None
    for _ in range(2):  # the call that waits, and the lock or condition beneath it
        if frame is not None:
            if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _JOINS:
                return True
            frame = frame.f_back
    return False


def _wait_for_one_thread(tasks: list[Any]) -> bool | None:
    """Whether one task awaits a thread, which must be the caller, and the rest await a task."""
    waits = [_awaited_by(task) for task in tasks]
    if "other" in waits or waits.count("thread") + waits.count("nothing") > 2:
        return False
    return None if "nothing" in waits else waits.count("thread") <= 1


def _awaited_by(task: Any) -> str:
    future = task._fut_waiter
    if future is None or future.done():
        return "nothing"
    _, name = _suspended_in(task)[-1]
    callbacks = [getattr(callback, "__name__", "") for callback, _ in future._callbacks or ()]
    if name in _AWAITS_THREAD or "_call_check_cancel" in callbacks:  # which `wrap_future` adds
        return "thread"
    is_relay = name == "wait_for" or "_outer_done_callback" in callbacks  # or `shield`
    is_relay = is_relay or len(getattr(future, "_children", ())) == 1  # or `gather` of one
    return "task" if is_relay or isinstance(future, type(task)) else "other"
