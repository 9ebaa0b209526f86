"""What the stores do around fork().

A child that is forked while another thread imports a module waits for that import for ever. So a
fork waits until the backend is imported. That import may add hooks, which Python would run only
after the fork under way, and not before it. So they are all kept here, behind one hook.
"""

import logging  # noqa: F401, so that a fork takes its lock after ours: importing a driver needs it
import os
import threading
from collections.abc import Callable
from typing import NamedTuple


class _Hooks(NamedTuple):
    before: Callable[[], object]
    in_parent: Callable[[], object]
    in_child: Callable[[], object]


_lock = threading.RLock()
_registered: list[_Hooks] = []
_begun: list[_Hooks] = []


def postponed() -> threading.RLock:
    """No other thread forks inside this `with` block."""
    return _lock


def register(
    *, before: Callable[[], object], in_parent: Callable[[], object], in_child: Callable[[], object]
) -> None:
    """Like `os.register_at_fork`, and in the same order."""
    _registered.append(_Hooks(before, in_parent, in_child))


def _before() -> None:
    _lock.acquire()
    for hooks in _registered[::-1]:
        _begun.append(hooks)
        hooks.before()


def _in_parent() -> None:
    try:
        while _begun:
            _begun.pop().in_parent()
    finally:
        _lock.release()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _begun.clear()
    for hooks in _registered:
        hooks.in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
