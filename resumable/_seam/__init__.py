"""All that a framework integration may use of the core. See docs/integrations.md."""

from .._protocol.trail import Pause
from .._values import decode, decode_error, digest, encode, encode_error, fingerprint
from .frames import Frame
from .intent import check_journal, is_forking
from .modes import blocking, call, is_blocking
from .patching import Hook, Integration, decorated
from .places import (
    Place,
    Session,
    ambient_run_id,
    current_place,
    open_session,
    rejoin_session,
    settled,
    warn_once,
)
from .records import (
    Question,
    answer,
    checksum,
    is_storable,
    note,
    pin,
    put_note,
    question,
    reopen,
    withdraw,
)

__all__ = [
    "Frame",
    "Hook",
    "Integration",
    "Pause",
    "Place",
    "Question",
    "Session",
    "ambient_run_id",
    "answer",
    "blocking",
    "call",
    "check_journal",
    "checksum",
    "current_place",
    "decode",
    "decode_error",
    "decorated",
    "digest",
    "encode",
    "encode_error",
    "fingerprint",
    "is_blocking",
    "is_forking",
    "is_storable",
    "note",
    "open_session",
    "pin",
    "put_note",
    "question",
    "rejoin_session",
    "reopen",
    "settled",
    "warn_once",
    "withdraw",
]
