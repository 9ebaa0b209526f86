"""Charge once through the real Stripe SDK, though the connection drops after the charge.

Needs `pip install stripe`. It talks only to a stand-in for Stripe on loopback.
"""

import contextlib
import json
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qsl

import stripe

import resumable

GOOD_CARD, DECLINED_CARD = "pm_card_visa", "pm_card_chargeDeclined"


# idempotent: Stripe ignores a repeat of the key, so a lost reply can safely be asked for again.
# fail_on: a decline took no money, so the order can be tried with another card and a new key.
@resumable.effect(key="{order_id}", idempotent=True, fail_on=stripe.CardError, retries=2)
def charge(order_id: str, cents: int, card: str) -> stripe.PaymentIntent:
    return stripe.PaymentIntent.create(
        amount=cents,
        currency="usd",
        payment_method=card,
        confirm=True,
        metadata={"order": order_id},
        idempotency_key=resumable.idempotency_key(),
    )


# The rest is the stand-in and the demonstration.


class LocalStripe(TCPServer):
    """Creates payment intents under Stripe's idempotency rules."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.charges = []
        self.keys = []  # one for each request
        self.stored = {}  # key -> parameters and response
        self.replies_to_drop = 0

    def respond(self, key, parameters):
        self.keys.append(key)
        if key is None:
            return self.create(parameters)
        if key not in self.stored:  # errors are stored too
            self.stored[key] = parameters, self.create(parameters)
        first, response = self.stored[key]
        if parameters != first:
            message = "This key was first used with other parameters."
            return 400, {"error": {"type": "idempotency_error", "message": message}}
        return response

    def create(self, parameters):
        if parameters["payment_method"] == DECLINED_CARD:
            error = {"type": "card_error", "code": "card_declined", "message": "Card declined."}
            return 402, {"error": error}
        intent = {
            "id": f"pi_{len(self.charges) + 1}",
            "object": "payment_intent",
            "amount": int(parameters["amount"]),
            "currency": parameters["currency"],
            "metadata": {"order": parameters.get("metadata[order]")},
            "status": "succeeded",
        }
        self.charges.append(intent)
        return 200, intent


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status, body = self.server.respond(self.headers["Idempotency-Key"], dict(parse_qsl(form)))
        if self.server.replies_to_drop:
            self.server.replies_to_drop -= 1
            return  # closes the connection
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def local_stripe():
    """Start the stand-in and point the SDK at it."""
    with LocalStripe() as server:
        os.environ["no_proxy"] = "127.0.0.1"
        stripe.api_base, stripe.api_key = server.url, "sk_test_local"
        stripe.enable_telemetry = False
        stripe.max_network_retries = 0  # so that every retry seen here is resumable's
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def demonstrate(server):
    def report(text):
        print(f"  {text} (requests: {len(server.keys)}, charges: {len(server.charges)})")

    print("Order 1001: Stripe takes the money, then the connection drops.")
    server.replies_to_drop = 1
    payment = charge("1001", 4200, GOOD_CARD)
    report(f"Retried under the same key: {payment.id} {payment.status}")
    again = charge("1001", 4200, GOOD_CARD)
    report(f"Called again: {type(again).__name__} {again.id} from the journal")

    print("Order 1002: a declined card, then a good one.")
    try:
        charge("1002", 900, DECLINED_CARD)
    except stripe.CardError as error:
        report(f"Refused: {error.code}")
    payment = charge("1002", 900, GOOD_CARD)
    report(f"Under a new key: {payment.id} {payment.status}")

    if [intent["metadata"]["order"] for intent in server.charges] != ["1001", "1002"]:
        raise SystemExit("Expected one charge for each order.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, local_stripe() as server:
        resumable.configure(Path(folder, "journal.db"))
        try:
            demonstrate(server)
        finally:
            resumable.configure(None)  # closes the journal, so that its folder can go
