"""Kill a checkout just after the provider takes the money, restart it, and count the charges.

The app is checkout_app.py, beside this file. It runs twice: with its decorators removed, and as
it is. Everything stays on loopback and in a temporary folder.
"""

import argparse
import ast
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

APP = Path(__file__).resolve().with_name("checkout_app.py")
ORDER = "1001"


class Provider(TCPServer):
    """Takes payments and sends mail. It obeys every request, even a repeated one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.records = defaultdict(list)  # by path
        self.after_charge = lambda: None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(self.server.records[self.path])

    def do_POST(self):
        record = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        records = self.server.records[self.path]
        record["id"] = f"{self.path.split('/')[1].removesuffix('s')}_{len(records) + 1}"
        records.append(record)
        if self.path.startswith("/charges/"):
            say(f"provider: took ${record['cents'] / 100:.2f} ({record['id']})")
            self.server.after_charge()
        self.reply(record)

    def reply(self, value):
        with contextlib.suppress(ConnectionError):  # the caller may be dead by now
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    def log_message(self, *args):
        pass


class Shop:
    """Runs an app, and resumable's command line, against one provider and one journal."""

    def __init__(self, app, provider, journal):
        self.app, self.provider = app, provider
        self.env = os.environ | {
            "RESUMABLE_URL": str(journal),
            "PROVIDER_URL": provider.url,
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONIOENCODING": "utf-8",
            "no_proxy": "127.0.0.1",
        }

    def start(self, *args):
        command = [sys.executable, *args]
        self.child = subprocess.Popen(
            command, env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )

    def python(self, *args):
        self.start(*args)
        output = self.child.communicate()[0].decode().strip()
        if self.child.returncode:
            sys.exit(f"{output}\n`python {' '.join(map(str, args))}` failed.".strip())
        return output

    def resumable(self, *args):
        return self.python("-m", "resumable", *args)

    def check_out(self):
        say(self.python(self.app, ORDER), "app: ")

    def approve(self):
        for question in json.loads(self.resumable("pending", "--json")):
            say(f"$ resumable answer {question['id']} yes --by demo")
            self.resumable("answer", question["id"], "yes", "--by", "demo")

    def crash_and_restart(self):
        """Return how many charges and receipts the provider has afterwards."""

        def kill():
            self.provider.after_charge = lambda: None
            say("The app is killed before it hears back, and started again.")
            killed.set()
            child = self.child
            child.kill()
            child.wait()  # so that the reply cannot reach it

        killed = threading.Event()
        self.provider.after_charge = kill
        self.start(self.app, ORDER)
        self.child.communicate()
        if not killed.is_set():
            sys.exit("The app ended before it charged anything.")
        self.check_out()
        records = self.provider.records
        charges, receipts = len(records[f"/charges/{ORDER}"]), len(records[f"/receipts/{ORDER}"])
        say(f"The provider counts {charges} charge{'s' * (charges != 1)}.")
        return charges, receipts


@contextlib.contextmanager
def serving():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


def undecorated(source):
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
    return ast.unparse(tree)


def say(text, prefix=""):
    print(textwrap.indent(text, "  " + prefix))


def compare(folder):
    print("Without the decorators (nothing can pause, so approval is taken for granted)")
    plain = folder / APP.name
    plain.write_text(undecorated(APP.read_text("utf-8")), "utf-8")
    with serving() as provider:
        before = Shop(plain, provider, folder / "unused.db").crash_and_restart()

    print("\nWith the decorators")
    with serving() as provider:
        shop = Shop(APP, provider, folder / "journal.db")
        shop.check_out()
        shop.approve()
        after = shop.crash_and_restart()

    print(f"\n$ resumable show checkout-{ORDER}")
    print(shop.resumable("show", f"checkout-{ORDER}"))
    print(f"\nCharges: {before[0]} without the decorators, {after[0]} with them.")
    if (before, after) != ((2, 1), (1, 1)):
        sys.exit(f"Expected (charges, receipts) of (2, 1) then (1, 1), not {before} then {after}.")


def serve():
    with Provider() as provider, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving until Ctrl-C. Try: PROVIDER_URL={provider.url} python {APP.name} {ORDER}")
        provider.serve_forever()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help="only run the toy provider")
    sys.stdout.reconfigure(line_buffering=True, errors="replace")
    if parser.parse_args().serve:
        serve()
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder))


if __name__ == "__main__":
    main()
