"""All that a framework integration may use of the core. See docs/writing-integrations.md."""

from .. import _observers as log
from .._engine.context import Pause, prompt_of
from .._engine.invocations import differences
from .._engine.runs import Recovering, Taken
from .._engine.sessions import Ending, Terms
from .._format.values import (
    decode,
    decode_error,
    digest,
    encode,
    encode_error,
    fingerprint,
    is_storable,
)
from .._format.values.inputs import closed_over, data_of
from .._warnings import warn
from .agents import approval, invocation, model, model_stream, recording_reply, settled, tool
from .closures import closure_of, held_by, is_id
from .credentials import without_credentials
from .intent import check_journal, is_forking
from .invocations import Recorded, open_invocation, process_token
from .modes import as_async, as_sync, blocking, call, is_blocking
from .outputs import pack_output, unpack_output, unstorable_error, warn_if_lost, warn_unstorable
from .parts import Chain, from_parts, in_parts, replace_metadata
from .patching import Hook, Integration, attributes, decorated
from .paths import InFlight, StepPath, Stop
from .records import (
    Question,
    answer,
    checksum,
    latest_question,
    note,
    pin,
    put_note,
    question,
    reopen,
    withdraw,
)
from .recovery import Resumer, as_pause, is_in_workflow, workflow_pause
from .remote import remote_effect
from .repeats import Repeats
from .scopes import (
    Session,
    ambient_run_id,
    current_run_id,
    current_scope,
    current_scope_id,
    open_session,
    rejoin_session,
)
from .steps import StepScope, unchanged
from .streams import Emit, enclosing_run, relay, stay_in_run
from .wrappers import (
    hook_pair,
    in_callers_run,
    no_function_error,
    replaced,
    setting,
    sync_hook,
)

__all__ = [
    "Chain",
    "Emit",
    "Ending",
    "Hook",
    "InFlight",
    "Integration",
    "Pause",
    "Question",
    "Recorded",
    "Recovering",
    "Repeats",
    "Resumer",
    "Session",
    "StepPath",
    "StepScope",
    "Stop",
    "Taken",
    "Terms",
    "ambient_run_id",
    "answer",
    "approval",
    "as_async",
    "as_pause",
    "as_sync",
    "attributes",
    "blocking",
    "call",
    "check_journal",
    "checksum",
    "closed_over",
    "closure_of",
    "current_run_id",
    "current_scope",
    "current_scope_id",
    "data_of",
    "decode",
    "decode_error",
    "decorated",
    "differences",
    "digest",
    "enclosing_run",
    "encode",
    "encode_error",
    "fingerprint",
    "from_parts",
    "held_by",
    "hook_pair",
    "in_callers_run",
    "in_parts",
    "invocation",
    "is_blocking",
    "is_forking",
    "is_id",
    "is_in_workflow",
    "is_storable",
    "latest_question",
    "log",
    "model",
    "model_stream",
    "no_function_error",
    "note",
    "open_invocation",
    "open_session",
    "pack_output",
    "pin",
    "process_token",
    "prompt_of",
    "put_note",
    "question",
    "recording_reply",
    "rejoin_session",
    "relay",
    "remote_effect",
    "reopen",
    "replace_metadata",
    "replaced",
    "setting",
    "settled",
    "stay_in_run",
    "sync_hook",
    "tool",
    "unchanged",
    "unpack_output",
    "unstorable_error",
    "warn",
    "warn_if_lost",
    "warn_unstorable",
    "withdraw",
    "without_credentials",
    "workflow_pause",
]
