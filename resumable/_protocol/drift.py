"""Telling a new call from a recorded one that has changed."""

import json
from collections.abc import Mapping

from .._errors import Invalid, Mismatch
from .._values import plain
from .ops import Alone, MayWait, Patience, Steps, load, load_known
from .records import FAILED, Record
from .trail import Call, Trail, left_no_mark

# How long a task waits for other tasks to replay the calls that it made last time.
_HANDOVER_WAIT = 2


def changed_parameters(record: Record, call: Call) -> list[str]:
    """The parameters in which a call differs from a recorded one."""
    old: Mapping[str, str] = record.prints
    new = call.arguments.prints
    if old == new:
        return []
    unknown = {name for name in record.omitted if name not in old}
    unknown |= call.arguments.left_out.keys() - new.keys()
    return sorted(n for n in {*old, *new} - unknown if old.get(n) != new.get(n))


def check_arguments(record: Record, call: Call) -> None:
    """Raise if a call would be served the entry of other arguments."""
    changed = changed_parameters(record, call)
    if changed and not call.declared.replay_on_mismatch:
        raise Mismatch(
            f"The {record.label} was recorded with a different {', '.join(map(repr, changed))}: "
            f"{_show(record.name, record.args)}, now {_show(record.name, call.arguments.text)}. "
            "If this is new work, give it its own key or id. If the difference does not matter, "
            'use ignore= or on_mismatch="replay".',
            id=record.id,
        )


def check_distinct(trail: Trail, call: Call) -> None:
    """Raise if only timing would tell this unkeyed call from one in flight."""
    mine = call.arguments.left_out
    for other in trail.active:
        theirs = other.arguments.left_out
        if other.likeness == call.likeness:
            differing = [n for n in {*mine, *theirs} if not _same(mine.get(n), theirs.get(n))]
            if differing:
                raise Invalid(
                    f"Concurrent calls of {call.declared.name} differ only in "
                    f"{', '.join(sorted(differing))}, which is not recorded, so a replay could "
                    'mix them up. Give it a key that tells them apart, such as key="{self.id}".'
                )


def check_retry(trail: Trail, call: Call) -> Steps[None]:
    """Move a method call on to a slot of its own if another object's call failed in this one."""
    while not _same(trail.failed_on.get(call.slot, call.receiver), call.receiver):
        failed = yield from load(call.id)
        if failed is not None and not left_no_mark(failed):
            raise Invalid(
                f"The {failed.label} raised, and is now called with the same arguments on another "
                "object. That could be a retry or a new call. Give it a key that tells, such as "
                'key="{self.id}".',
                id=failed.id,
            )
        trail.take(call)


def _same(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # arrays and the like refuse to be compared
        return False


def check_rename(trail: Trail, call: Call) -> Steps[None]:
    """Raise if a new keyed call looks like a recorded one whose function was renamed."""
    declared = call.declared
    for name, slot in trail.keys.get(call.key or "", ()):
        if declared.name_exists(name):
            continue
        old = yield from load_known(trail.recorded[slot])
        if old.kind == declared.kind and old.state != FAILED and not changed_parameters(old, call):
            raise Mismatch(
                f"This run holds the {old.label} with the same arguments, and no function has "
                f"that name now. If {declared.name} is the same thing renamed, declare it with "
                f"name={name!r}. If not, keep the old function defined until this run ends.",
                id=old.id,
            )


def check_new(trail: Trail, call: Call) -> Steps[None]:
    """Raise if a new unkeyed call comes before recorded ones, or give it the next one's slot."""
    declared = call.declared
    if len(trail.active) == 1 and (yield Alone()):
        skipped = list(trail.ahead)
    else:
        # Calls of other tasks may come in any order. So may ours, if tasks share out the work.
        patience = Patience(_HANDOVER_WAIT)
        strand = call.strand.name
        while skipped := [slot for slot, ahead in trail.ahead.items() if ahead.strand == strand]:
            if strand == "" or not (yield MayWait()) or not (yield from patience.wait()):
                break
    expected = sorted((trail.ahead[slot], slot) for slot in skipped if slot in trail.ahead)
    if not expected:
        return
    if declared.replay_on_mismatch:
        for ahead, slot in expected:
            if (ahead.kind, ahead.name) == (declared.kind, declared.name):
                trail.release(call)
                trail.occupy(call, slot)
                return
    old = yield from load_known(trail.recorded[expected[0][1]])
    error = Mismatch(
        f"The replay of {trail.record.label} has drifted: it recorded "
        f"{_show(old.name, old.args)} next, but the code now calls "
        f"{_show(declared.name, call.arguments.text)}. Pin clocks, random values and model "
        'replies with @fork_point, or give the call a key, ignore= or on_mismatch="replay". '
        "New work needs a new run id.",
        id=old.id,
    )
    trail.drift = expected[0][1], error
    raise error


def check_caught_up(trail: Trail) -> None:
    """A handler that catches drift must not start a fallback, keyed or not."""
    if trail.drift is not None and trail.drift[0] in trail.ahead:
        raise trail.drift[1]


def _show(name: str, args: str | None) -> str:
    values = plain(args) if args else {}
    shown = (f"{n}={json.dumps(v, ensure_ascii=False):.200}" for n, v in values.items())
    return f"{name}({', '.join(shown)})"
