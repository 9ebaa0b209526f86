"""All that a framework integration may use of the core. See docs/integrations.md."""

from .._protocol.trail import Pause
from .._values import decode, decode_error, digest, encode, encode_error, fingerprint
from .intent import check_journal, is_forking
from .modes import blocking, call, is_blocking
from .patching import Hook, Integration
from .places import Place, Session, current_place, open_session, rejoin_session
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
    "Hook",
    "Integration",
    "Pause",
    "Place",
    "Question",
    "Session",
    "answer",
    "blocking",
    "call",
    "check_journal",
    "checksum",
    "current_place",
    "decode",
    "decode_error",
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
    "withdraw",
]
