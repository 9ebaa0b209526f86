"""Make agent code safe to crash, retry and resume."""

from ._api.choice import fork, fork_point
from ._api.effect import DONE, NOT_DONE, effect, idempotency_key, resolve
from ._api.entries import history, pending
from ._api.frameworks import forking, patch, unpatch
from ._api.question import answer, interrupt
from ._api.recovery import recover
from ._api.run import resume, run, workflow
from ._errors import (
    AlreadyAnswered,
    Busy,
    Corrupt,
    Expired,
    InDoubt,
    Invalid,
    Mismatch,
    Paused,
    ResumableError,
    Unavailable,
)
from ._journal.journal import configure
from ._protocol.views import Entry
from ._values import register

__all__ = [
    "DONE",
    "NOT_DONE",
    "AlreadyAnswered",
    "Busy",
    "Corrupt",
    "Entry",
    "Expired",
    "InDoubt",
    "Invalid",
    "Mismatch",
    "Paused",
    "ResumableError",
    "Unavailable",
    "answer",
    "configure",
    "effect",
    "fork",
    "fork_point",
    "forking",
    "history",
    "idempotency_key",
    "interrupt",
    "patch",
    "pending",
    "recover",
    "register",
    "resolve",
    "resume",
    "run",
    "unpatch",
    "workflow",
]

# Tracebacks and pickles should carry the public path, which will not move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
del _name
