"""Send requests to two replicas in turn, kill one just after it pays, and count the charges.

Both designs are played: stateless.py and stateful.py. Everything stays on loopback and in a
temporary folder. A journal that you name keeps the demo's few entries, under random ids.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from urllib.error import HTTPError
from urllib.request import Request, urlopen


class Provider(TCPServer):
    """Takes payments. It obeys every request, even a repeated one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.charges = []
        self.after_next_charge = None  # called before the reply
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def counts(self):
        return dict(Counter(charge["item"] for charge in self.charges))

    def server_close(self):
        self.shutdown()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply([charge for charge in self.server.charges if charge["path"] == self.path])

    def do_POST(self):
        provider = self.server
        charge = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        charge |= {"id": f"ch_{len(provider.charges) + 1}", "path": self.path}
        provider.charges.append(charge)
        after, provider.after_next_charge = provider.after_next_charge, None
        if after:
            after()
        self.reply(charge)

    def reply(self, value):
        with contextlib.suppress(ConnectionError):  # the caller may be dead by now
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    def log_message(self, *args):
        pass


class Replica:
    def __init__(self, name, design, folder, env):
        self.name, self.log, self.env = name, folder / f"{design}-{name}.log", env
        self.command = [sys.executable, "-B", "-m", "uvicorn", f"{design}:app", "--no-use-colors"]
        self.command += ["--host=127.0.0.1", "--port=0", f"--app-dir={Path(__file__).parent}"]
        self.start()

    def start(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def fail(self, what):
        sys.exit(f"{self.log.read_text()}\nReplica {self.name} {what}. Its log is above.")

    def url(self):
        deadline = time.monotonic() + 60
        while not (found := re.search(r"running on (http://\S+) ", self.log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.fail("did not start")
            time.sleep(0.05)
        return found[1]

    def send(self, method, path, body):
        """The agent's new messages, or None if the connection was lost."""
        headers = {"Content-Type": "application/json"}
        request = Request(self.url() + path, json.dumps(body).encode(), headers, method=method)
        try:
            with urlopen(request, timeout=90) as response:
                return json.load(response)
        except HTTPError as error:
            time.sleep(0.5)  # it logs the cause after it has replied
            self.fail(f"answered with status {error.code}")
        except ConnectionError:
            return None


def play(design, folder, journal):
    """Returns the provider's counts."""
    with Provider() as provider, contextlib.ExitStack() as stack:
        env = os.environ | {"RESUMABLE_URL": journal, "PROVIDER_URL": provider.url}
        env["SESSIONS_DB"] = str(folder / "sessions.db")
        replicas = []
        for name in "AB":
            replicas.append(Replica(name, design, folder, env))
            stack.callback(replicas[-1].kill)
        in_turn, owner, history = itertools.cycle(replicas), uuid.uuid4().hex, []

        def send(number, text, kill=False):
            replica = next(in_turn)
            provider.after_next_charge = replica.kill if kill else None
            if design == "stateless":
                body = {"history": [*history, {"role": "user", "content": text}]}
                added = replica.send("POST", f"/carts/{owner}/chat", body)
            else:
                added = replica.send("PUT", f"/sessions/{owner}/requests/{number}", {"text": text})
            if (added is None) != kill:
                replica.fail("was never killed" if kill else "dropped the connection")
            told = "killed just after the provider took the money" if kill else added[-1]["content"]
            print(f"  request {number} to {replica.name}: {text:<15} -> {told}")
            if kill:
                replica.start()
            return added

        for number, text in enumerate(["Buy ink", "Buy paper", "Buy that again"], 1):
            send(number, text, kill=number == 2)
            added = send(number, text)  # the client saw no reply, and tries again
            history += [{"role": "user", "content": text}, *added]
        return provider.counts()


DESIGNS = {
    "stateless": ("a cart buys each item once", {"ink": 1, "paper": 1}),
    "stateful": ("a retry buys nothing, and a new request buys again", {"ink": 1, "paper": 2}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", nargs="?", help="its URL; by default a temporary SQLite file")
    journal = parser.parse_args().journal
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as name:
        for design, (rule, wanted) in DESIGNS.items():
            print(f"{design}: {rule}")
            counts = play(design, Path(name), journal or str(Path(name, "journal.db")))
            print(f"  the provider's counts: {counts}")
            if counts != wanted:
                sys.exit(f"The counts should be {wanted}.")


if __name__ == "__main__":
    main()
