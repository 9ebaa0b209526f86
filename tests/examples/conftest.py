import importlib.util
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def copied(tmp_path):
    """A copy of the examples, outside the checkout."""
    ignore = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=ignore))


@pytest.fixture
def run_example(copied, tmp_path):
    """Run a copied example with no input, and check that it leaves no file behind."""
    home, temp, cwd = folders = [tmp_path / name for name in ("home", "temp", "cwd")]
    for folder in folders:
        folder.mkdir()

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(name, **changes):
        env = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temp))
        env |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "PYTHONDONTWRITEBYTECODE": ""}
        env |= {"PYTHONUSERBASE": site.getuserbase()}  # which would otherwise move with HOME
        before = files()
        done = subprocess.run(
            [sys.executable, copied / name],
            cwd=cwd,
            env=env | changes,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert files() == before
        return done

    return run


@pytest.fixture
def load_example(monkeypatch):
    """Import an example for the length of a test."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def load(name):
        spec = importlib.util.spec_from_file_location(f"example_{name}", EXAMPLES / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module

    return load
