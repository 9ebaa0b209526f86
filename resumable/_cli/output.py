"""Writing to the terminal. All text goes through here, so stored text cannot control it."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Self

import click

_QUIET_SECONDS = 2


def printable(text: str) -> str:
    """One line, with control codes, line breaks and direction marks spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def complain(line: str) -> None:
    click.echo(printable(line), err=True)


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))  # ASCII only, so it holds no control codes


def say_table(rows: Iterable[Sequence[str]]) -> None:
    """Align all columns but the last, which may be of any length."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def when(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    except (OverflowError, ValueError, OSError):
        return "never"  # a deadline beyond the calendar


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


class Progress:
    """Counts entries on standard error, once the work has taken long enough to wonder."""

    def __init__(self, doing: str) -> None:
        self._doing, self._count = doing, 0
        self._due = time.monotonic() + _QUIET_SECONDS
        self._terminal = sys.stderr.isatty()
        self._width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.clear()

    def tick(self) -> None:
        self._count += 1
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (0.2 if self._terminal else 10)
        line = f"{self._doing}: {counted(self._count, 'entry', 'entries')} so far"
        if self._terminal:
            self._width = len(line)
            click.echo(f"\r{line}", nl=False, err=True)
        else:
            complain(line)

    def clear(self) -> None:
        if self._width:
            click.echo(f"\r{' ' * self._width}\r", nl=False, err=True)
            self._width = 0
