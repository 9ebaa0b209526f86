"""Running ordinary code one operation at a time, through the real decorators and sync driver.

Running code cannot be copied, so an actor's state is the list of replies it has had. The lists
form a tree whose nodes remember the next operation. Code is run only to grow the tree.
"""

import hashlib
import logging
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

from resumable._api import shared, transaction
from resumable._engine import ops
from resumable._entries import LINKED, from_row
from resumable._integration import patching
from resumable._runtime import journal as journals
from resumable._runtime.bridge import Bridge
from resumable._runtime.driver import Driver

START = 1000.0  # what the clock says until it jumps
SETTLE = 5  # the programs' `settle=`; a shorter sleep is a pause between polls
LONGEST_HISTORY = 400  # an actor that needs more operations is going round in circles
DAMAGE = " "  # added to a row, where nothing but the checksum can tell


class Send(NamedTuple):
    """A body's request to the provider. Gives the receipt."""

    work: str
    receipt: str
    key: str | None = None
    refusable: bool = False


class Lookup(NamedTuple):
    """Gives the provider's receipt for any of `works`, or None."""

    works: tuple


class Choose(NamedTuple):
    """Gives any of the options."""

    work: str
    options: tuple


class Await(NamedTuple):
    """A person's first step. Gives the id of an entry, once there is one in such a state."""

    kind: str
    states: tuple
    name: str | None = None
    orphaned: bool = False  # and nobody alive has it


class Poll(NamedTuple):
    """A pause in a waiting loop. It ends once one of the looks would have another reply."""

    looks: tuple


class Settle(NamedTuple):
    """The wait for a lost request."""


class Raise(NamedTuple):
    """A reply that is an exception."""

    error: type


LISTINGS = (ops.Scan, ops.Range)
LOOKS = (ops.Read, *LISTINGS, ops.Alive)


class Node:
    """An actor after some replies. With no `op` it has ended."""

    __slots__ = ("actor", "children", "doubted", "held", "notes", "op", "parent", "reply")

    def __init__(self, actor, parent=None, reply=None, op=None, notes=(), held=(), doubted=()):
        self.actor, self.parent, self.reply, self.op = actor, parent, reply, op
        self.notes = notes  # what it observed since its last operation
        self.held = held  # its live owner tokens
        self.doubted = doubted  # the works that it is declaring not done
        self.children = {}


GONE = Node(None)


class Actor(NamedTuple):
    name: str
    code: object


class _Stop(BaseException):
    """Unwinds code whose next reply is not known yet."""


class Execution:
    """One pass through an actor's code: along known nodes, then on for as long as `guess` can."""

    current = None

    def __init__(self, actor, parent, reply, guess, clock_moves):
        self.actor, self.parent, self.reply = actor, parent, reply
        self.guess, self.clock_moves = guess, clock_moves
        self.known = []
        while parent is not None:
            self.known.append((parent.op, reply))
            parent, reply = parent.parent, parent.reply
        self.first, self.stopped = None, False
        self.notes, self.held, self.looks, self.doubted = [], [], [], ()
        self.tokens = self.steps = self.ids = 0
        self.waited = 0  # seconds, by an actor that has the world to itself
        self.damaged = False  # it has been handed a damaged row
        self.store_failed = False

    def run(self):
        """Return the node that follows the reply."""
        Execution.current = self
        try:
            self.actor.code()
        except BaseException as error:
            if not (self.stopped or isinstance(error, Exception)):
                raise
            self.notes.append(("raised", type(error), str(error), self.store_failed))
        if self.known and not self.stopped:
            self._fail("RD", "ended early on replies that it had had before")
        if not self.stopped:
            self._grow(None)
        return self.first

    def ask(self, op):
        if self.stopped:
            raise _Stop
        self.steps += 1
        if self.known:
            expected, reply = self.known.pop()
            if type(op) is not type(expected) or op != expected:
                self._fail("RD", "made another decision on the same replies")
                raise _Stop
        elif self.steps > LONGEST_HISTORY:
            self._fail("progress", "goes round in circles")
            raise _Stop
        else:
            replies = self.guess(self._grow(op))
            if not replies:
                self.stopped = True
                raise _Stop
            reply = self.reply = replies[0]
        self._remember(op, reply)
        if type(reply) is Raise:
            self.store_failed |= type(op) is ops.Commit
            raise reply.error("planted")
        return reply

    def _remember(self, op, reply):
        self.notes = []
        if not _only_links(op):  # a caller may link an entry between reading it and waiting for it
            self.looks = [*self.looks, (op, reply)] if type(op) in LOOKS else []
        rows = reply if type(op) in LISTINGS else [reply] if type(op) is ops.Read else []
        self.damaged |= any(row and row.data.endswith(DAMAGE) for row in rows)

    def note(self, *note):
        if self.damaged and note[0] in ("starts", "saw"):
            note = ("broke", "CV", f"{self.actor.name} went on after reading a damaged record")
        self.notes.append(note)

    def _fail(self, property, how):
        self.notes = [("broke", property, f"{self.actor.name} {how}")]
        self._grow(None)
        self.stopped = True

    def _grow(self, op):
        state = tuple(self.notes), tuple(self.held), self.doubted
        node = Node(self.actor, self.parent, self.reply, op, *state)
        if self.parent is not None:
            self.parent.children[self.reply] = node
        self.first, self.parent = self.first or node, node
        return node


def _only_links(op):
    return type(op) is ops.Commit and all(_is_link(write.row) for write in op.writes if write.row)


@lru_cache(maxsize=4096)
def _is_link(row):
    return from_row(row).state == LINKED


def ask(op):
    return Execution.current.ask(op)


def note(*note):
    Execution.current.note(*note)


def let_time_pass(seconds):
    Execution.current.waited += seconds


@contextmanager
def vouching(works):
    """A person who declares these works not done gives up if that stops being true."""
    Execution.current.doubted = works
    try:
        yield
    finally:
        Execution.current.doubted = ()


class _Journal(journals.Journal):
    """A journal, and its store, whose every operation is left to the explorer."""

    is_local = True

    def __init__(self):
        super().__init__("model://")
        self.opened = self

    def read(self, id):
        return ask(ops.Read(id))

    def scan(self, **filters):
        return list(ask(ops.Scan(**filters)))

    def range(self, after, before, limit):
        return list(ask(ops.Range(after, before, limit)))

    def commit(self, writes, durability):
        return ask(ops.Commit(tuple(writes), durability))

    def now(self):
        execution = Execution.current
        return (ask(ops.Now()) if execution.clock_moves else START) + execution.waited

    def alive(self, owner):
        return ask(ops.Alive(owner))

    def hold(self):
        execution = Execution.current
        execution.tokens += 1
        execution.held.append(f"{execution.actor.name}/{execution.tokens}")
        return execution.held[-1]


def _sleep(driver, op):
    if op.seconds >= SETTLE:
        ask(Settle())
    elif op.seconds and not op.jitter:  # a backoff waits for nothing in particular
        ask(Poll(tuple(Execution.current.looks)))


def _new_id(size):
    """Unique, as a random one is, but the same in each pass through an actor's code."""
    execution = Execution.current
    execution.ids += 1
    return hashlib.sha256(f"{execution.actor.name}/{execution.ids}".encode()).digest()[:size]


@contextmanager
def under_control():
    with (
        mock.patch.object(journals, "_configured", _Journal()),
        mock.patch.object(journals, "let_go", lambda owner: Execution.current.held.remove(owner)),
        mock.patch.dict(Driver._PERFORM, {ops.Sleep: _sleep}),
        mock.patch.dict(Bridge._PERFORM, {ops.Sleep: _sleep}),
        mock.patch.object(shared, "os", SimpleNamespace(urandom=_new_id)),
        mock.patch.object(transaction, "os", SimpleNamespace(urandom=_new_id)),
        mock.patch.object(patching, "is_pause", lambda error: False),  # no framework takes part
        mock.patch.object(logging.getLogger("resumable"), "disabled", True),
    ):
        yield
