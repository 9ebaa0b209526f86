"""A checkout that can be killed at any moment, started again, and still charges once.

Copy this file and put your own provider behind `request`. To try it as it is, start the toy
provider with `python checkout.py --serve` and run the command which that prints.
"""

import json
import os
import random
import sys
from dataclasses import dataclass
from urllib.request import urlopen

import resumable


@dataclass(frozen=True)
class Order:
    id: str
    email: str
    cents: int


def request(path: str, data: dict | None = None):
    """GET from the provider, or POST if there is data."""
    body = None if data is None else json.dumps(data).encode()
    with urlopen(os.environ["PROVIDER_URL"] + path, body, timeout=30) as response:
        return json.load(response)


# A model might answer differently next time, so its first answer is kept.
@resumable.fork_point
def choose_shipping(order: Order) -> int:
    return random.choice([400, 900, 1500])


# The body returns the question. The call pauses the run, then returns a person's answer.
@resumable.interrupt(answer=bool)
def approve(order: Order, cents: int):
    return f"Charge ${cents / 100:.2f} for order {order.id}?"


def find_charge(order: Order, cents: int):
    charges = request(f"/charges/{order.id}")
    return charges[0] if charges else resumable.NOT_DONE


# One charge for each order. If a crash hides the outcome, find_charge asks the provider.
@resumable.effect(key="{order.id}", reconcile=find_charge)
def charge(order: Order, cents: int) -> dict:
    return request(f"/charges/{order.id}", {"cents": cents})


# Here there is nobody to ask, so after a crash mid-send it raises InDoubt for a person to settle.
@resumable.effect(key="{order.id}")
def mail_receipt(order: Order, payment: dict) -> None:
    request(f"/receipts/{order.id}", {"to": order.email, "charge": payment["id"]})


# Called again, it replays the finished calls from the journal and carries on from there.
@resumable.workflow(id="checkout-{order.id}")
def checkout(order: Order) -> str:
    cents = order.cents + choose_shipping(order)
    if not approve(order, cents):
        return "Cancelled."
    payment = charge(order, cents)
    mail_receipt(order, payment)
    return f"Paid with {payment['id']}; receipt sent to {order.email}."


if __name__ == "__main__":
    if len(sys.argv) != 2 or "PROVIDER_URL" not in os.environ:
        sys.exit(f"usage: PROVIDER_URL=URL python {sys.argv[0]} ORDER_ID")
    try:
        print(checkout(Order(sys.argv[1], "customer@example.com", 4200)))
    except resumable.Paused as paused:
        for question in paused.questions:
            print(question.prompt)
            print(f"Paused. Run `resumable answer {question.id} yes`, then start me again.")
