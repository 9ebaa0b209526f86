"""Finding a call's entry, drafting a new one, and storing it behind the fences around it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .._entries import (
    RUNNING,
    UNDOING,
    UNDONE,
    CallRecord,
    Choice,
    Effect,
    Keyable,
    Record,
    Run,
    erasure,
    put,
)
from .._errors import Busy, Invalid
from .._format.rows import Durability, Write
from .._format.values import abridged, encode
from .context import Call, ReplayContext
from .ops import Commit, Peek, Read, Steps
from .replay import origins
from .storage import load, load_known, require_may_continue

C = TypeVar("C", bound=CallRecord)
K = TypeVar("K", bound=Keyable)


def first_look(cls: type[C], call: Call, how: type[Read | Peek] = Read) -> Steps[C | None]:
    """Like `current`, but takes a call that its context has not recorded for new.

    If that is wrong, storing it will fail. A framework's steps are not loaded with their context,
    so they count as new only the first time that it is entered.
    """
    if call.is_stored:
        if call.context is not None:
            finished = call.context.slots.results.pop(call.id, None)
            if isinstance(finished, cls):
                return finished
    elif call.key is None and (
        not call.addressed or (call.context and call.context.record.version == 1)
    ):
        return None
    return (yield from current(cls, call, how))


def current(cls: type[C], call: Call, how: type[Read | Peek] = Read) -> Steps[C | None]:
    """The call's entry as it stands, linked into the context if it was stored from elsewhere."""
    record = yield from (load_known(cls, call.id) if call.is_stored else load(cls, call.id, how))
    # An undone call gets no link here, but only with its next intent. So a run that has a link to
    # an undone call had used it before it was undone, and its replay must not make it again.
    while record is not None:
        record.require_not_forgotten()
        if call.link is None or record.state in (UNDOING, UNDONE):
            break
        if not (yield from _link_to(call, record)) or record.is_claimed_for_erasure:
            record = yield from load_known(cls, call.id)
    if isinstance(record, Keyable) and record.relied_on_by:
        return (yield from rely_on(call, record))
    return record


def _link_to(call: Call, record: CallRecord) -> Steps[bool]:
    """Store a call's link. A `forget` under way either sees that, or finds the entry changed."""
    assert call.link is not None
    call.link = call.link.seeing(record.times_undone)
    if record.is_claimed_for_erasure:
        return store(call, erasure.spare(record))
    return store(call, None, checks=[Write(record.id, record.version)])


def rely_on(call: Call, record: K) -> Steps[K]:
    """Say that we use a keyed call's result, so that it stays if its author is taken back."""
    author = author_of(call)
    while record.is_unshared_with(author):
        shared = record.share_with(author)
        is_stored = yield from store(call, shared)
        record = shared if is_stored else (yield from load_known(type(record), record.id))
    return record


def author_of(call: Call) -> str:
    return call.context.hooks.author if call.context and call.context.hooks else ""


def authorship(call: Call) -> dict[str, Any]:
    """The fields that say who made a keyed call, and so who may undo it."""
    context = call.context
    if call.key is None:
        return {}
    if context is None:
        return {"run": None, "made_in": None, "relied_on_by": ()}
    if author := author_of(call):
        return {"run": context.run, "made_in": None, "relied_on_by": (author,)}
    made_in = None if isinstance(context.record, Run) else context.id
    return {"run": context.run, "made_in": made_in, "relied_on_by": ()}


def draft(cls: type[C], call: Call) -> C:
    """The entry for a call that has none."""
    context, name = call.context, call.declared.name
    if call.key is not None or context is None:
        return cls(id=call.id, name=name, key=call.key, **(authorship(call) if context else {}))
    return cls(
        id=call.id,
        name=name,
        slot=call.slot,
        lane=call.lane.name or "",
        addressed=call.addressed,
        is_passive=call.is_passive,
        **context.next_place(),
    )


def argument_fields(call: Call) -> dict[str, Any]:
    if call.addressed:
        return {}
    arguments, origin = call.arguments, call.declared.origin
    fields: dict[str, Any] = {"fingerprints": arguments.fingerprints, "args": arguments.text}
    fields["omitted"] = (*arguments.left_out, *arguments.masked)
    if call.declared.type is Choice:  # nothing calls one again from its stored arguments
        fields["args"] = abridged(arguments.text)
    if origin.module and (call.key is not None or call.declared.type is Effect):
        fields.update(module=origin.module, is_local=origin.is_local)
    return fields


def store(
    call: Call,
    record: CallRecord | None,
    durability: Durability = Durability.ORDERED,
    *,
    also: Record | None = None,
    checks: Sequence[Write] = (),
) -> Steps[bool]:
    """Commit a call's entry with its link, provided that we still own all that encloses it."""
    context, link = call.context, call.link
    if link is not None and record is not None and record.times_undone:
        link = link.seeing(record.times_undone)
    records = [one for one in (also, record, link) if one is not None]
    writes = [*map(put, records), *(context.fences() if context else ()), *checks]
    saved: bool = yield Commit(writes, durability)
    if saved and call.key is not None and record is not None and record.state == RUNNING:
        origins.remember(call, record)
    if context is None:
        return saved
    if saved:
        for one in records:
            context.rows += one.version == 1 and one.parent == context.id
    else:
        yield from check_fences(context, call.declared.name)
        if link is None or (yield Read(link.id)) is None:
            return False
    call.link, call.is_stored = None, True
    context.slots.recorded.setdefault(call.slot, call.id)
    return saved


def check_fences(context: ReplayContext, name: str) -> Steps[None]:
    """Raise if a commit failed because we no longer own something that encloses it."""
    for fence in reversed(context.fences()):
        around = yield from load_known(Record, fence.id)
        # One that has ended in good order while we read it is no longer among the fences.
        if around.version != fence.expected and fence in context.fences():
            require_may_continue(around)
            what = "run" if isinstance(around, Run) else "call"
            raise Busy(
                f"{name} was not started: the {what} around it has ended or has been taken over "
                "by another caller. Run it again to carry on."
            )


def require_rebuildable(call: Call, need: str) -> None:
    if omitted := argument_fields(call)["omitted"]:
        raise Invalid(
            f"{call.declared.name} was not started: {need} rebuilds its call from the journal, "
            f"which would not hold its {', '.join(omitted)}. Use a plain function whose "
            "arguments are all stored, and look up clients and secrets inside it."
        )


def encode_result(record: Record, value: Any) -> str:
    try:
        return encode(value)
    except Invalid as refusal:
        message = f"The result of the {record.label} cannot be stored. {refusal}"
        raise Invalid(message, id=record.id, result=value) from None
