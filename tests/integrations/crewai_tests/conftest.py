from concurrent import futures
from pathlib import Path

import pytest

import resumable


@pytest.fixture
def patched():
    resumable.patch("crewai")
    yield
    resumable.unpatch()


@pytest.fixture(autouse=True)
def _own_runtime_state():
    """Stock CrewAI checkpoints every flow left on its bus, even one from an earlier test."""
    from crewai.events import crewai_event_bus

    crewai_event_bus.reset_runtime_state()
    yield
    crewai_event_bus.reset_runtime_state()


@pytest.fixture
def checkpoints(tmp_path, monkeypatch):
    """Gives the checkpoints written so far, oldest first, even by a process that was killed.

    CrewAI takes them on a pool of threads while the work goes on, so what each holds is a matter of
    timing. Here an event waits for its handlers.
    """
    from crewai.events import crewai_event_bus

    emit, log = type(crewai_event_bus).emit, tmp_path / "checkpoints"
    log.touch()

    def emit_and_wait(bus, source, event):
        if event.type == "checkpoint_completed":
            with log.open("a") as lines:
                print(event.location, file=lines)
        if future := emit(bus, source, event):
            assert futures.wait([future], timeout=60).done
        return future

    monkeypatch.setattr(type(crewai_event_bus), "emit", emit_and_wait)
    return lambda: [Path(line) for line in log.read_text().splitlines()]
