"""What the tests of flows share. Acts go to a file, so that killed processes count too."""

import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

import pytest

pytest.importorskip("crewai")

from crewai.events import crewai_event_bus
from crewai.flow import Flow
from crewai.flow.async_feedback import HumanFeedbackPending
from pydantic import BaseModel


class Order(BaseModel):
    total: int = 0
    items: list[str] = []
    note: str = ""


class Shop(Flow[Order]):
    _skip_auto_memory: bool = True


class Inbox:
    def request_feedback(self, context, flow):
        act("ask")
        raise HumanFeedbackPending(context=context, callback_info={"ticket": 7})


def act(name):
    with open("acts", "a") as acts:
        print(name, file=acts)
    return name


def acts():
    return " ".join(Path("acts").read_text().split()) if Path("acts").exists() else ""


def first_time(name):
    seen = Path(f"seen-{name}")
    return not seen.exists() and not seen.touch()


def fail_once(name="outage"):
    if first_time(name):
        raise ConnectionError(name)


def die_once():
    if first_time("death"):
        os.kill(os.getpid(), signal.SIGKILL)


def killed(app):
    """Run an app in a fork of this process, until `die_once` kills it."""
    if sys.platform != "linux":
        pytest.skip("needs a safe fork()")

    def child():
        # The threads of CrewAI's event bus did not come along.
        crewai_event_bus._executor_initialized = False
        crewai_event_bus._instance_lock = threading.RLock()
        app()

    crewai_event_bus.flush()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(20)
    code = process.exitcode
    process.kill()
    assert code == -signal.SIGKILL


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))
    yield
    crewai_event_bus.flush()
