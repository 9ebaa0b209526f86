"""KeyboardInterrupt at each point of a call, after which the same process tries again.

CPython delivers a signal as a function starts or resumes and as a C function returns. A profile
hook sees those very moments, where a line tracer would add some that cannot happen.
"""

import asyncio
import contextvars
import gc
import os
import pprint
import sys
from collections import defaultdict

import pytest
from faults.harness import THOROUGH, Ledger, assert_sound, charger, in_child, outcome, posix

import resumable

pytestmark = posix
PACKAGE = os.path.dirname(resumable.__file__) + os.sep


def programs(ledger):
    charge, loop = charger(ledger, wait=0), asyncio.new_event_loop()

    @resumable.effect(name="mail", wait=0)
    def mail(order):
        return ledger.fire(order)

    @resumable.effect(name="mail_async", wait=0)
    async def mail_async(order):
        return ledger.fire(order)

    def block(order):
        with resumable.run(order, wait=0):
            return mail(order)

    async def block_async(order):
        async with resumable.run(order, wait=0):
            return await mail_async(order)

    @resumable.workflow(name="flow", id="{order}", wait=0)
    async def flow(order):
        return await mail_async(order)

    return {
        "effect": charge,
        "run": block,
        "async run": lambda order: loop.run_until_complete(block_async(order)),
        "async workflow": lambda order: loop.run_until_complete(flow(order)),
    }


def interrupted(program, order, target=None):
    """Raise at `target`. Returns the points passed, and whether the caller saw the interrupt."""
    points, visits = [], defaultdict(int)

    def hook(frame, event, arg):
        file = frame.f_code.co_filename
        if event in ("call", "c_return") and file.startswith(PACKAGE):
            place = f"{file.removeprefix(PACKAGE)}:{frame.f_lineno} {frame.f_code.co_name} {event}"
            visits[place] += 1
            points.append((place, visits[place]))
            if points[-1] == target:
                raise KeyboardInterrupt

    try:
        sys.setprofile(hook)
        program(order)
    except KeyboardInterrupt:
        return points, True
    finally:
        sys.setprofile(None)
    return points, False


def sweep(name, folder):
    """The points at which something went wrong, by what it was."""
    ledger, faults = Ledger(folder / "ledger"), defaultdict(list)
    program = programs(ledger)[name]
    program("warm-up")
    points, _ = interrupted(program, "count")
    if not THOROUGH:  # the last visit to each place
        points = list(dict(points).items())

    def attempt(order, point):
        dropped = []
        sys.unraisablehook = dropped.append  # Python drops what a finalizer raises
        passed, seen = interrupted(program, order, point)
        if point in passed and not seen and not dropped:
            faults["swallowed"].append(point)
        dropped.clear()
        gc.collect()
        result = outcome(program, order)
        if isinstance(result, resumable.InDoubt):
            ledger.settle(result.id, order)
            result = outcome(program, order)
        again, receipts = outcome(program, order), ledger.receipts(order)
        if len(receipts) > 1:
            faults["fired twice"].append(point)
        elif isinstance(result, resumable.ResumableError):
            faults["stuck"].append((point, type(result).__name__))
        elif not [result] == [again] == receipts:
            faults["wrong"].append(point)

    gc.freeze()
    for order, point in enumerate(points):
        os.ftruncate(ledger.fd, 0)
        try:
            contextvars.copy_context().run(attempt, order, point)
        except Exception as error:
            faults["crashed"].append((point, repr(error)))
    assert_sound()
    print(f"{name}: {len(points)} points", file=sys.stderr, flush=True)
    assert len(points) > 100
    return dict(faults)


@pytest.mark.parametrize("name", ["effect", "run", "async run", "async workflow"])
def test_an_interrupt_anywhere(name, tmp_path):
    faults = in_child(sweep, name, tmp_path)
    assert not faults, pprint.pformat(faults)
