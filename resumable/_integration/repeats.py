"""Storing the items of long lists once, in a log that is always read from its start.

A list is written as slices of earlier lists, and the items that are new. Lists are named by their
contents, so a lost entry is noticed and never gives other items. Texts that hold JSON are searched
too, and come back exactly.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from .._errors import Corrupt
from .._format.values import decode, digest, encode, read_header, write_json
from .._format.values.tree import Tree, dumps, hash_text

_LIST, _TEXT = "repeats.list", "repeats.text"
_SHORT_ENTRY = 4096  # not worth searching
_FEWEST_BYTES, _FEWEST_ITEMS, _DEEPEST = 1024, 4, 32
_STYLES: dict[str, Callable[[Tree], str]] = {"compact": dumps, "spaced": json.dumps}


class _Source(NamedTuple):
    name: str
    digests: list[str]


class Repeats:
    """One log's lists. Give it each entry in order: to `expand` if stored, then to `shorten`."""

    def __init__(self) -> None:
        self._read: dict[str, tuple[list[Tree], list[str]]] = {}  # items and digests, by name
        self._places: dict[str, tuple[_Source, int]] = {}  # where each item was last seen

    def add(self, name: str, encoded: str) -> None:
        """Let entries refer to a list that is kept outside the log."""
        items = read_header(encoded)
        self._read[name] = items, list(map(_digest, items))
        self._remember(_Source(name, self._read[name][1]))

    def _remember(self, source: _Source) -> None:
        for at in reversed(range(len(source.digests))):
            self._places[source.digests[at]] = source, at

    def shorten(self, value: Any) -> str | None:
        """The text to store, or None if the value has no long list and is stored as it is.

        If that text is not stored, use a new `Repeats` for later entries.
        """
        if len(text := encode(value)) < _SHORT_ENTRY:
            return None
        tree = read_header(text)
        return None if (short := self._shorten(tree, 0)) is tree else dumps(short)

    def _shorten(self, node: Tree, depth: int) -> Tree:
        kind, depth = type(node), depth + 1
        if depth > _DEEPEST:
            return node
        if kind is str:
            is_json = len(node) >= _FEWEST_BYTES and node[0] in "[{"
            return self._shorten_text(node, depth) if is_json else node
        if kind is dict:
            fields = {name: self._shorten(item, depth) for name, item in node.items()}
            return node if all(fields[name] is node[name] for name in node) else fields
        if kind is not list or not node or isinstance(node[0], int | float):
            return node
        if len(node) >= _FEWEST_ITEMS and len(write_json(node)) >= _FEWEST_BYTES:
            return self._shorten_list(node, depth)
        items = [self._shorten(item, depth) for item in node]
        return node if all(new is old for new, old in zip(items, node, strict=True)) else items

    def _shorten_text(self, text: str, depth: int) -> Tree:
        try:
            tree = orjson.loads(text)
        except ValueError:
            return text
        style = next((name for name, write in _STYLES.items() if write(tree) == text), None)
        if style is None or any(f'"{tag}"' in text for tag in (_LIST, _TEXT)):
            return text
        short = self._shorten(tree, depth)
        return text if short is tree else {"$": _TEXT, "style": style, "v": short}

    def _shorten_list(self, items: list[Tree], depth: int) -> Tree:
        """Each piece is `[item]`, or `[name, start, stop]` for a slice."""
        digests = list(map(_digest, items))
        pieces: list[list[Any]] = []
        source, at = None, 0
        for item, wanted in zip(items, digests, strict=True):
            at += 1
            if source and at < len(source.digests) and source.digests[at] == wanted:
                pieces[-1][2] = at + 1
                continue
            source, at = self._places.get(wanted, (None, 0))
            pieces.append([source.name, at, at + 1] if source else [self._shorten(item, depth)])
        self._remember(source := _Source(digest(*digests), digests))
        return {"$": _LIST, "name": source.name, "v": pieces}

    def expand(self, text: str) -> Any:
        """The value for which `shorten` gave this text."""
        return decode(dumps(self._expand(read_header(text))))

    def _expand(self, node: Tree) -> Tree:
        if type(node) is list:
            return list(map(self._expand, node))
        if type(node) is not dict:
            return node
        if node.get("$") == _TEXT:
            return _STYLES[node["style"]](self._expand(node["v"]))
        if node.get("$") == _LIST:
            return self._expand_list(node["name"], node["v"])
        return {name: self._expand(item) for name, item in node.items()}

    def _expand_list(self, name: str, pieces: list[list[Any]]) -> list[Tree]:
        items: list[Tree] = []
        digests: list[str] = []
        for piece in pieces:
            if len(piece) == 1:
                items.append(self._expand(piece[0]))
                digests.append(_digest(items[-1]))
            elif piece[0] in self._read:
                earlier, its_digests = self._read[piece[0]]
                items += earlier[piece[1] : piece[2]]
                digests += its_digests[piece[1] : piece[2]]
            else:
                raise Corrupt(
                    "A record builds on a list that the journal has lost. Run `resumable verify`, "
                    "and restore a backup."
                )
        self._read[name] = items, digests
        self._remember(_Source(name, digests))
        return items


def _digest(item: Tree) -> str:
    return hash_text(write_json(item))
