import subprocess
import sys
from pathlib import Path

# An unused `type: ignore` is an error too, so each one asserts that a misuse is caught.
PROGRAM = """
from collections.abc import AsyncIterator, Generator
from typing import assert_type

import resumable
from resumable import effect, fork_point, interrupt, workflow

@effect
def bare(n: int) -> str: return ""

@effect(key="{n}", fail_on=(KeyError, OSError))
async def keyed(n: int) -> str: return ""

@fork_point(key=lambda n: n)
def choose(n: int) -> float: return 0

@interrupt(answer=bool)
def approve(n: int) -> str: return ""

@interrupt(answer=int, timeout=5, default=None)
async def amount() -> str: return ""

class Shop:
    @interrupt(answer=bool)
    def confirm(self, n: int) -> str: return ""

@workflow(id="g-{n}")
def tell(n: int) -> Generator[str, None, bool]:
    yield ""
    return True

@workflow
async def tell_async(n: int) -> AsyncIterator[bytes]:
    yield b""

@workflow(id="w")
async def main() -> None:
    async with resumable.run("r") as run:
        assert_type(run.id, str)
        assert_type(bare(1), str)
        assert_type(await keyed(1), str)
        assert_type(choose(1), float)
        assert_type(approve(1), bool)
        assert_type(Shop().confirm(1), bool)
        assert_type(await amount(), int | None)
        assert_type(tell(1), Generator[str, None, bool])
        assert_type(tell_async(1), AsyncIterator[bytes])
        assert_type(resumable.emit("k"), bool)
        assert_type(resumable.cancel("r"), bool)
        assert_type(resumable.changed("step"), bool)
        assert_type(resumable.runs(), list[resumable.Entry])
        assert_type(await resumable.arecover(), list[resumable.Entry])
        resumable.sleep, resumable.asleep, resumable.receive, resumable.areceive
        resumable.redo, resumable.forget, resumable.notifier, resumable.instrument
        bare("1")  # type: ignore[arg-type]
        approve()  # type: ignore[call-arg]
"""


def test_type_checkers_see_through_the_decorators(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    command = ["mypy", "--strict", "--follow-imports=silent", tmp_path / "app.py"]
    root = Path(__file__).parent.parent
    checked = subprocess.run(
        [sys.executable, "-m", *command], cwd=root, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout
