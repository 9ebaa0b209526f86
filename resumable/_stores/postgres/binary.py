"""Arguments in PostgreSQL's binary form."""

import struct
from collections.abc import Sequence

BYTEA, TEXT, _BIGINT = 17, 25, 20  # type ids
FALSE, TRUE = b"\0", b"\1"

bigint = struct.Struct("!q").pack
float8 = struct.Struct("!d").pack
_length = struct.Struct("!i").pack
_bigint_with_length = struct.Struct("!iq").pack
# Dimensions, has nulls, type; then the length and first index of each dimension.
_list_header = struct.Struct("!5i").pack
_table_header = struct.Struct("!7i").pack


def strings(type: int, items: Sequence[bytes], columns: int = 0) -> bytes:
    """An array of text or bytea. With `columns` it has two dimensions, filled row by row."""
    parts = [_header(type, len(items), columns)]
    for item in items:
        parts += _length(len(item)), item
    return b"".join(parts)


def bigints(numbers: Sequence[int], columns: int = 0) -> bytes:
    parts = [_header(_BIGINT, len(numbers), columns)]
    for number in numbers:
        parts.append(_bigint_with_length(8, number))
    return b"".join(parts)


def _header(type: int, items: int, columns: int) -> bytes:
    if columns:
        return _table_header(2, 0, type, items // columns, 1, columns, 1)
    return _list_header(1, 0, type, items, 1)
