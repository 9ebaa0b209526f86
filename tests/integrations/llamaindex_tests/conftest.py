import pytest

import resumable

pytest.importorskip("llama_index.core")


@pytest.fixture(autouse=True)
def patched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    resumable.patch("llamaindex")
    yield
    resumable.unpatch()
