"""The agent loop that both designs share, and a scripted stand-in for a language model."""

import random

PRICES = {"ink": 1200, "paper": 500}


def model(history: list[dict]) -> dict:
    """Like a real model, it words the same decision differently each time it is asked."""
    if history[-1]["role"] == "tool":
        return {"role": "assistant", "content": f"Paid with {history[-1]['content']}."}
    said = [word for one in history if one["role"] == "user" for word in one["content"].split()]
    items = [word for word in said if word in PRICES]
    if not items:
        return {"role": "assistant", "content": "We sell ink and paper."}
    call = {"item": items[-1], "note": f"Order note {random.getrandbits(32):x}"}
    return {"role": "assistant", "content": "", "call": call}


def respond(history: list[dict], model, buy) -> list[dict]:
    """The messages that the agent adds to a history that ends with the user's."""
    added = [model(history)]
    while call := added[-1].get("call"):
        added.append({"role": "tool", "content": buy(**call)})
        added.append(model(history + added))
    return added
