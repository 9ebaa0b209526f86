"""Storing a long list once, however many of a thread's steps return it.

A subgraph returns the whole conversation, and a `Send` or a handoff often carries it. Such a list
is stored as a chain of parts, each with the items that came after the part before. A part's address
is a digest of all the items up to its end, so an edited message never reads as the old one.
"""

import copy
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from langgraph.types import Command, Send

from resumable import Corrupt
from resumable import _integration as kit

from ._runs import Run
from ._values import key, unpack

_CHAIN = kit.Chain("langgraph.part", "langgraph.use of a part")
_MARKER = "__resumable_parts__"
_HAS_PARTS = "parts"  # follows the type and the bytes of a stored output
_FEWEST_BYTES, _FEWEST_ITEMS = 2048, 8
_DEEPEST, _WIDEST = 8, 256  # where lists are looked for
_CONTAINERS = frozenset((list, tuple, dict, Send, Command))


async def shorten(run: Run, address: str, value: Any, packed: Any) -> Any:
    """What to store for the step at `address`, given its output and that in serialized form."""
    if isinstance(packed, str) or len(packed[1]) < _FEWEST_BYTES:
        return packed

    async def share(part: Any) -> Any:
        is_long = type(part) is list and len(part) >= _FEWEST_ITEMS
        return await _store(run, address, part) if is_long else part

    short = await _rewritten(value, share)
    return packed if short is value else [*run.serde.dumps_typed(short), _HAS_PARTS]


async def restore(run: Run, stored: Any, name: str) -> Any:
    """The output for which `shorten` gave `stored`."""
    if isinstance(stored, str) or _HAS_PARTS not in stored[2:]:
        return unpack(run.serde, stored, name)

    async def expand(part: Any) -> Any:
        is_marker = type(part) is dict and _MARKER in part
        return await _load(run, part[_MARKER], name) if is_marker else part

    return await _rewritten(unpack(run.serde, stored[:2], name), expand)


async def _rewritten(value: Any, change: Callable[[Any], Awaitable[Any]], depth: int = 0) -> Any:
    """A copy with the innermost containers that `change` replaces. The same object if none."""
    kind = type(value)
    items: dict[Any, Any]
    if kind is Send or kind is Command:
        items = {name: getattr(value, name) for name in ("arg", "update") if hasattr(value, name)}
        items |= {"goto": value.goto} if kind is Command else {}
    elif kind not in _CONTAINERS or len(value) > _WIDEST:
        items = {}
    else:
        items = value if kind is dict else dict(enumerate(value))
    changed = {}
    for name, item in items.items() if depth < _DEEPEST else ():
        is_container = type(item) in _CONTAINERS
        if is_container and (new := await _rewritten(item, change, depth + 1)) is not item:
            changed[name] = new
    if not changed:
        return await change(value)
    if kind is Command:
        return dataclasses.replace(value, **changed)
    if kind is Send:
        value = copy.copy(value)
        value.arg = changed["arg"]
        return value
    return items | changed if kind is dict else kind((items | changed).values())


def _prefixes(run: Run, items: list[Any]) -> list[tuple[int, str]]:
    """The lengths at which a part may end, with the digest of the list up to each."""
    serde = getattr(run.serde, "serde", run.serde)  # one that encrypts never repeats itself
    stride = kit.Chain.stride(len(items))
    found, digest = [], key(run.invocation.session.times_pruned)
    for end in range(stride, len(items) + 1, stride):
        kind, data = serde.dumps_typed(items[end - stride : end])
        digest = kit.checksum(f"{digest} {kind} ".encode() + data)
        found.append((end, digest))
    return found


async def _store(run: Run, address: str, items: list[Any]) -> Any:
    try:
        prefixes = _prefixes(run, items)
    except Exception:  # the app's serializer takes these only as a part of the whole
        return items
    end, head = prefixes[-1]

    def pack(start: int) -> list[Any]:
        return list(run.serde.dumps_typed(items[start:end]))

    if not await _CHAIN.store(run.invocation.session, prefixes, key(address, head), pack):
        return items
    return {_MARKER: [head, items[end:]]}


async def _load(run: Run, marker: list[Any], name: str) -> list[Any]:
    head, rest = marker
    if (parts := await _CHAIN.load(run.invocation.session, head)) is None:
        raise Corrupt(
            f"{name} has returned before, so it will not run again, but the journal has lost "
            "a part of its output. Run `resumable verify`, and restore a backup."
        )
    return [*(item for packed in parts for item in unpack(run.serde, packed, name)), *rest]
