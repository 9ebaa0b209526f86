"""examples/fleet/tasks.py, on real Celery workers and a real Redis broker."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest
from fleet.example import FOLDER, Provider
from servers import Redis, fresh

import resumable

celery = pytest.importorskip("celery")

# By default Redis redelivers after an hour.
HURRIED = """
from tasks import app

app.conf.broker_transport_options = {
    "visibility_timeout": 1, "unacked_restore_interval": 0.2, "unacked_restore_throttle": 1
}
"""


def kill(worker):
    """The whole worker, pool and all, as when its host is lost."""
    if worker.returncode is None:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


@pytest.mark.parametrize("server", ["postgres", "redis_server"])
def test_a_redelivered_task_charges_once_and_a_new_one_again(
    server, request, tmp_path, monkeypatch
):
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        monkeypatch.delenv(name)  # they would outrank the broker that is named here
    journal = fresh(request.getfixturevalue(server).url)
    resumable.configure(journal)
    (tmp_path / "hurried.py").write_text(HURRIED)
    with Redis() as broker, Provider() as provider, contextlib.ExitStack() as stack:
        env = os.environ | {
            "CELERY_BROKER_URL": broker.url,
            "CELERY_RESULT_BACKEND": broker.url,
            "PROVIDER_URL": provider.url,
            "PYTHONPATH": str(FOLDER),
            "RESUMABLE_URL": journal,
            "no_proxy": "127.0.0.1",
        }

        def start_worker():
            options = "-A hurried worker -c 1 --without-mingle --without-gossip"
            command = [sys.executable, "-B", "-m", "celery", *options.split()]
            worker = subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True)
            stack.callback(kill, worker)
            return worker

        client = celery.Celery(broker=broker.url, backend=broker.url, set_as_current=False)
        stack.enter_context(client)

        def send(**options):
            task = client.send_task("tasks.checkout", ["ink", 1200], **options)
            # Or its finalizer would keep trying to reach the broker, long after that has gone.
            stack.callback(setattr, task, "backend", None)
            stack.callback(task.forget)
            return task

        first, killed = start_worker(), threading.Event()
        provider.after_next_charge = lambda: (kill(first), killed.set())
        task = send()
        assert killed.wait(60)
        assert not task.ready()
        assert [entry.state for entry in resumable.pending()] == ["in_doubt"]

        start_worker()
        assert task.get(timeout=60) == "ch_1"
        assert provider.counts() == {"ink": 1}
        assert not resumable.pending()

        task.forget()  # a copy that arrives after the task has finished
        assert send(task_id=task.id).get(timeout=60) == "ch_1"
        assert provider.counts() == {"ink": 1}

        assert send().get(timeout=60) == "ch_2"
        assert provider.counts() == {"ink": 2}
