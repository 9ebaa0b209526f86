"""Reading and writing cells: buffered in a transaction, recorded in a run, and otherwise direct."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .._errors import Conflict
from .._protocol import calls
from .._protocol.ops import NOW, OWN, Steps, outcome_of, throw
from .._protocol.records import CELL, DONE, STEP, Record
from .._protocol.trail import Call, Declared, Strand, Trail
from .._values import Parameters, decode, encode
from . import attempts, cells, commits
from .footprints import NONE, SERIALIZABLE, Address, ToolUse
from .jobs import WAIT
from .locks import Locks


def _signature(namespace: str, key: str | None = None, value: Any = ...) -> None:
    """How a run records an access."""


_PARAMETERS = Parameters(_signature)


class Caller(NamedTuple):
    trail: Trail | None
    strand: Strand
    new_id: str  # for a write that no run records


def get(caller: Caller, address: Address) -> Steps[dict[str, Any]]:
    """The key and its value, or nothing if it is absent."""
    return _read(caller, "get", address, _decoded)


def keys(caller: Caller, listing: Address) -> Steps[list[str]]:
    # A plan rests on the tools' signatures, and not only on their names.
    return _read(caller, "keys", listing, sorted, with_cells=listing.kind != CELL)


def items(caller: Caller, listing: Address) -> Steps[dict[str, Any]]:
    return _read(caller, "items", listing, _decoded, with_cells=True)


def _decoded(found: dict[str, str]) -> dict[str, Any]:
    return {key: decode(found[key]) for key in sorted(found)}


def _read(
    caller: Caller,
    verb: str,
    address: Address,
    shape: Callable[[dict[str, str]], Any],
    *,
    with_cells: bool = False,
) -> Steps[Any]:
    if attempt := attempts.around(caller.trail):
        return shape((yield from _read_in(attempt, address, with_cells)))
    call = _call(caller, verb, address)

    def read(call: Call) -> Steps[Any]:
        record = (yield from calls.first_look(call)) if call.trail else None
        while record is None:
            value = shape((yield from _read_stored(address)))
            if not call.trail or (yield from calls.store(call, _step(call, value, (yield NOW)))):
                return value
            record = yield from calls.current(call)
        return calls.replay(call, record)

    return (yield from (calls.perform(call, read) if call.trail else read(call)))


def _read_stored(address: Address) -> Steps[dict[str, str]]:
    found = yield from cells.look(address, with_cells=True)
    return {at.key: seen.value for at, seen in found.items() if at.key and seen.value is not None}


def _read_in(
    attempt: attempts.Attempt, address: Address, with_cells: bool
) -> Steps[dict[str, str]]:
    """With the attempt's own writes. Values that were not asked for are left empty."""
    writes = attempt.work.writes
    found: dict[str, str | None] = {}
    if address.key is not None:
        value = writes[address] if address in writes else (yield from attempt.read(address)).value
        found[address.key] = value
    else:
        listing = yield from attempt.read(address, with_cells=with_cells)
        for key in json.loads(listing.value or ""):
            is_wanted = with_cells and (cell := address._replace(key=key)) not in writes
            found[key] = (yield from attempt.read(cell)).value if is_wanted else ""
        found |= {at.key or "": value for at, value in writes.items() if at.listing == address}
    return {key: value for key, value in found.items() if value is not None}


def put(caller: Caller, address: Address, value: Any) -> Steps[bool]:
    text = encode(value)
    # Every worker registers its tools as it starts, which must disturb no plan.
    looks = address.kind != CELL

    def change(found: dict[str, str]) -> dict[str, str | None]:
        return {} if found.get(address.key or "") == text else {address.key or "": text}

    return _write(caller, "set", address, change, looks, value)


def delete(caller: Caller, address: Address) -> Steps[bool]:
    """Delete a cell, or all of a listing's. False if there was nothing to delete."""
    verb = "clear" if address.key is None else "delete"
    return _write(caller, verb, address, dict.fromkeys, True)


def _write(
    caller: Caller,
    verb: str,
    address: Address,
    change: Callable[[dict[str, str]], dict[str, str | None]],
    looks: bool,
    *value: Any,
) -> Steps[bool]:
    def changes(found: dict[str, str]) -> dict[Address, str | None]:
        return {address._replace(key=key): text for key, text in change(found).items()}

    if attempt := attempts.around(caller.trail):
        attempt.note_change(caller.trail, f"The {address} was written")
        writes = changes((yield from _read_in(attempt, address, False)) if looks else {})
        attempt.work.writes |= writes
        return bool(writes)
    call, locks = _call(caller, verb, address, *value), Locks((yield OWN), WAIT)

    def write(call: Call) -> Steps[bool]:
        trail = call.trail
        record = (yield from calls.first_look(call)) if trail else None
        while record is None:
            work = commits.Work(SERIALIZABLE, (yield NOW))
            work.writes = changes((yield from _read_stored(address)) if looks else {})
            step = [_step(call, bool(work.writes), work.started)] if trail else []
            if not work.writes:
                saved = not trail or (yield from calls.store(call, step[0]))
            else:
                commit = commits.draft(call.id, call.declared.name, trail.run if trail else None)
                within = [trail] if trail else []
                saved = yield from commits.commit(work, commit, locks, within, partial(_same, step))
                if saved and trail:
                    trail.rows += 1
                    trail.recorded[call.slot] = call.id
            if saved or not trail:
                return bool(work.writes)
            record = yield from calls.current(call)
        return bool(calls.replay(call, record))

    wrote, error, _ = yield from outcome_of(
        calls.perform(call, write) if call.trail else write(call)
    )
    yield from locks.release()
    if error is not None:
        throw(error)
    return bool(wrote)


def _same(records: list[Record], now: float) -> list[Record]:
    return records


def _call(caller: Caller, verb: str, address: Address, *value: Any) -> Call:
    name = f"{'Shared' if address.kind == CELL else 'Tools'}.{verb}"
    args = (address.namespace, address.key, *value)
    arguments = _PARAMETERS.bind(args, {}, keyed=False)
    declared = Declared(STEP, name, _signature, _PARAMETERS, bool)
    trail = calls.still_open(caller.trail)
    return Call(declared, args, {}, arguments, trail, caller.strand, id=caller.new_id)


def _step(call: Call, value: Any, now: float) -> Record:
    fields = calls.argument_fields(call)
    return calls.draft(call).to(DONE, now, result=encode(value), attempts=1, **fields)


def check_tool(caller: Caller, address: Address, signature: str) -> Steps[None]:
    """Raise unless the tool that is registered now is the one that was planned and that we have."""
    ours = encode(signature)
    attempt = attempts.around(caller.trail)
    if attempt is None:
        found = yield from get(caller, address)
        planned, live = ours, encode(found[address.key or ""]) if found else None
    elif address in attempt.work.writes:
        planned, live = ours, attempt.work.writes[address]
    else:
        seen = (yield from attempt.read(address)).value
        planned, live = seen or "", (yield from cells.stored(address)).result
        use = attempt.work.tools.get(address)
        if seen is not None and (use is None or use.found == use.planned):
            attempt.work.tools[address] = ToolUse(address, seen, live)
    if live == planned == ours:
        return
    how = "has been removed" if live is None else f"now has the signature {decode(live)}"
    conflict = Conflict(
        f"The {address} {how}, so it was not called. List the tools and plan again."
    )
    if attempt is not None and attempt.work.isolation != NONE:
        attempt.fail(conflict)
    raise conflict
