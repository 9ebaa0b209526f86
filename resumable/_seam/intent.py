"""What the user has said, outside the framework's own calls, about how they are to be taken."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from .._journal import journal, scope

_FORKING = ContextVar("resumable.forking", default=False)


@contextlib.contextmanager
def forking() -> Iterator[None]:
    """Ask for a branch: inside it, a patched framework's resume call may give another answer
    to a pause that already has one. Outside it, that is refused."""
    token = _FORKING.set(True)
    try:
        yield
    finally:
        _FORKING.reset(token)


def is_forking() -> bool:
    """Whether the caller is inside `resumable.forking()`."""
    return _FORKING.get()


def journal_is_default() -> bool:
    """Whether the journal is the local file that is used when none was chosen."""
    here = scope.here()
    return (here.journal if here else journal.current()).is_default
