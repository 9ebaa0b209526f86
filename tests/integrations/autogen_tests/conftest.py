import pytest

import resumable

pytest.importorskip("autogen_agentchat")


@pytest.fixture(autouse=True)
def patched(tmp_path, monkeypatch):
    from .apps import world

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RESUMABLE_RUN_ID", "a")
    world.clear()
    resumable.patch("autogen")
    yield
    resumable.unpatch()
