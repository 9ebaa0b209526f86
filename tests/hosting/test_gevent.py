"""`gunicorn --preload -k gevent`: the app is imported, then forked, and gevent patches it."""

import subprocess
import sys

import pytest

pytest.importorskip("gevent")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="forks")

APP = """
import faulthandler, os, sys, time
import gevent
from gevent import monkey
if sys.argv[1] == "master":
    monkey.patch_all()
import resumable

@resumable.effect(key="{order}")
def charge(order):
    time.sleep(0.01)
    os.write(1, f"{order} ".encode())

def request(n):
    with resumable.run(f"request-{n}"):
        charge(n % 12)

resumable.configure(os.environ["RESUMABLE_URL"])
charge(0)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
faulthandler.dump_traceback_later(60, exit=True)
if sys.argv[1] == "worker":
    monkey.patch_all()
gevent.joinall([gevent.spawn(request, n) for n in range(24)], raise_error=True)

turns = 0  # a heartbeat that blocked the worker would let few of these through
deadline = time.monotonic() + 2.2
while time.monotonic() < deadline:
    gevent.sleep(0.01)
    turns += 1
os._exit(0 if turns > 3 else 3)
"""


@pytest.mark.parametrize("patched_in", ["worker", "master"])
@pytest.mark.parametrize("durable_journal", ["sqlite", "postgresql", "redis"], indirect=True)
def test_concurrent_requests_fire_each_effect_once(durable_journal, patched_in):
    command = [sys.executable, "-Wignore", "-c", APP, patched_in]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert sorted(map(int, ran.stdout.split())) == list(range(12))


REAL_THREADS = """
from gevent import monkey
monkey.patch_all(thread=False)
import os, threading, time
import resumable
from resumable._stores.sqlite.connection import Connection

sync_log = Connection.sync_log
Connection.sync_log = lambda self: (time.sleep(0.05), sync_log(self))  # so that commits queue

@resumable.effect(key="{order}")
def charge(order):
    os.write(1, f"{order} ".encode())

charge(0)
threads = [threading.Thread(target=charge, args=[n]) for n in range(6)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""


@pytest.mark.parametrize("durable_journal", ["sqlite"], indirect=True)
def test_threads_that_gevent_leaves_unpatched_share_commits(durable_journal):
    command = [sys.executable, "-Wignore", "-c", REAL_THREADS]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert sorted(map(int, ran.stdout.split())) == list(range(6))
