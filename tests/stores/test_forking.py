"""A fork while another thread makes the process's first call."""

import subprocess
import sys

from stores.rows import posix

PROGRAM = """
import os, signal, sys, threading
import resumable

importing, forking = threading.Event(), threading.Event()

def stall(event, args):
    if event == "import" and args[0] == sys.argv[2] and not importing.is_set():
        importing.set()
        forking.wait()

@resumable.effect(key="{to}")
def send(to):
    os.write(1, f"{to}\\n".encode())

resumable.configure(sys.argv[1])
sys.addaudithook(stall)
os.register_at_fork(before=forking.set)
first = threading.Thread(target=send, args=["thread"])
first.start()
assert importing.wait(60)
if not (pid := os.fork()):
    signal.alarm(60)
    send("child")
    os._exit(0)
assert os.waitpid(pid, 0)[1] == 0, "the child hung"
first.join()
for to in ("thread", "child", "parent"):
    send(to)
"""


@posix
def test_a_child_forked_while_the_backend_is_imported_can_use_it(disk):
    # The backend imports this on its way, while it holds the locks of its own modules.
    command = [sys.executable, "-c", PROGRAM, disk[0], "resumable._stores.upgrade"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert ran.returncode == 0, ran.stderr
    assert sorted(ran.stdout.split()) == ["child", "parent", "thread"]
    assert "Exception ignored" not in ran.stderr
