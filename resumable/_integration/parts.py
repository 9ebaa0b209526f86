"""Storing a long list once, however many of a session's records hold it.

Such a list is stored as a chain of notes, each with the items that came after the one before. A
part's address is a digest of all the items up to its end, so an edited item never reads as the old
one. `prune` keeps the parts that a turn which it keeps has built on.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from .._engine import call_records
from .._engine.context import Call
from .._engine.ops import NOW, Steps
from .._entries import DONE, Note, Step
from .._errors import Corrupt, Invalid
from .._format.values import decode, digest, encode, read_header, write_json
from .._format.values.tree import Tree, dumps
from .scopes import Session

_MARKER, _SHORT = "parts", "__resumable_parts__"
_FEWEST_BYTES, _FEWEST_ITEMS = 2048, 8
_MAPPINGS = ("dict", "ordereddict", "defaultdict")  # encoded as a list of pairs


class Chain(NamedTuple):
    """The names under which parts, and later uses of them, are stored. Callers encode the items."""

    part: str
    use: str

    @staticmethod
    def stride(length: int) -> int:
        """A part may end after every this many items, so in at most 256 places."""
        return max(4, 1 << length.bit_length() >> 8)

    async def store(
        self,
        session: Session,
        prefixes: list[tuple[int, str]],
        use: str,
        pack: Callable[[int], Any],
    ) -> bool:
        """Store the longest of these lengths and digests. False if the list must be kept whole.

        `pack` encodes its items from an index on. `use` is the key of this use of it.
        """
        _, head = prefixes[-1]
        start, base = 0, None
        for length, key in reversed(prefixes):
            try:
                if await session.recorded(self.part, key):
                    start, base = length, key
                    break
            except Invalid:  # pruned, so its address is spent
                if key == head:
                    return False
        builds_on = base and session.id_of(self.part, base)
        if base == head:  # `prune` must still learn that this turn needs it
            await session.put_part(self.use, use, None, builds_on)
        else:
            await session.put_part(self.part, head, [base, pack(start)], builds_on)
        return True

    async def load(self, session: Session, key: str | None) -> list[Any] | None:
        """What `pack` gave for each part up to `key`, in order. None if one is lost."""
        parts = []
        while key is not None:
            if (part := await session.recorded(self.part, key)) is None:
                return None
            key, packed = part
            parts.append(packed)
        return parts[::-1]


_CHAIN = Chain("part", "use of a part")


async def in_parts(session: Session, address: str, value: Any) -> Any:
    """Store a value's long lists, and return what to record for it at `address`."""
    if len(text := encode(value)) < _FEWEST_BYTES:
        return value

    async def store(node: Tree) -> Tree:
        is_long = type(node) is list and len(node) >= _FEWEST_ITEMS
        if is_long and len(write_json(node)) >= _FEWEST_BYTES:
            return await _store(session, address, node)
        return node

    tree = read_header(text)
    short = await _rewritten(tree, store)
    return value if short is tree else {_SHORT: dumps(short)}


async def from_parts(session: Session, recorded: Any) -> Any:
    """The value for which `in_parts` gave `recorded`. Any other is returned as it is."""
    if type(recorded) is not dict or _SHORT not in recorded:
        return recorded

    async def load(node: Tree) -> Tree:
        is_marker = type(node) is dict and node.get("$") == _MARKER
        return await _load(session, node["head"], node["v"]) if is_marker else node

    return decode(dumps(await _rewritten(read_header(recorded[_SHORT]), load)))


async def replace_metadata(session: Session, name: str, key: str, value: Any) -> None:
    """Like `put_metadata`, but this value stands. It frees what no replay needs any more."""
    await session._perform(session._call(Step, name, key, False), partial(_replace, encode(value)))


async def _rewritten(
    node: Tree, change: Callable[[Tree], Awaitable[Tree]], are_pairs: bool = False
) -> Tree:
    """A copy with the outermost containers that `change` replaces. The same object if none."""
    if not are_pairs and (new := await change(node)) is not node:
        return new
    is_mapping = type(node) is dict and node.get("$") in _MAPPINGS
    items = node if type(node) is dict else dict(enumerate(node)) if type(node) is list else {}
    changed = {}
    for name, item in items.items():
        is_container = type(item) in (dict, list)
        if is_container and (new := await _rewritten(item, change, is_mapping)) is not item:
            changed[name] = new
    if not changed:
        return node
    return items | changed if type(node) is dict else list((items | changed).values())


def _prefixes(session: Session, items: list[Tree]) -> list[tuple[int, str]]:
    """The lengths at which a part may end, with the digest of the list up to each."""
    stride = Chain.stride(len(items))
    found, so_far = [], str(session.times_pruned)
    for end in range(1, len(items) + 1):
        so_far = digest(so_far, write_json(items[end - 1]))
        if end % stride == 0:
            found.append((end, so_far))
    return found


async def _store(session: Session, address: str, items: list[Tree]) -> Tree:
    prefixes = _prefixes(session, items)
    end, head = prefixes[-1]
    use = digest(address, head)
    if not await _CHAIN.store(session, prefixes, use, lambda start: dumps(items[start:end])):
        return items
    return {"$": _MARKER, "head": head, "v": items[end:]}


async def _load(session: Session, head: str, rest: list[Tree]) -> list[Tree]:
    if (parts := await _CHAIN.load(session, head)) is None:
        raise Corrupt(
            f"The journal has lost a part of what the run {session.run!r} recorded. Run "
            "`resumable verify`, and restore a backup.",
            id=session.id,
        )
    return [item for text in parts for item in read_header(text)] + rest


def _replace(result: str, call: Call) -> Steps[None]:
    note = call_records.draft(Note, call)
    while True:
        now = yield NOW
        note = note.write(now, result) if note.state == DONE else note.record(now, result)
        if (yield from call_records.store(call, note)):
            return
        note = (yield from call_records.current(Note, call)) or call_records.draft(Note, call)
