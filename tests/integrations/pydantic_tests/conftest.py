import os

import pytest

import resumable

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
pytest.importorskip("pydantic_ai")


@pytest.fixture(autouse=True)
def patched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    resumable.patch("pydantic")
    yield
    resumable.unpatch()
