"""The client sends the whole history, and keyed effects protect it.

RESUMABLE_URL=... PROVIDER_URL=... uvicorn stateless:app
"""

from functools import partial

import agent
import payments
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import resumable

app = FastAPI()


# A retry asks the model again, so the key holds only what names the purchase, and the model's
# prose is left out. One cart buys an item once, however often that is asked for.
@resumable.effect(key="{cart}:{item}", ignore="note", reconcile=payments.find_charge)
def buy_for_cart(cart: str, item: str, note: str) -> str:
    return payments.create_charge(item, agent.PRICES[item], note)


class Chat(BaseModel):
    history: list[dict] = Field(min_length=1)


# A real service first checks that the cart is the caller's.
@app.post("/carts/{cart}/chat")
def chat(cart: str, body: Chat) -> list[dict]:
    return agent.respond(body.history, agent.model, partial(buy_for_cart, cart))


@app.exception_handler(resumable.Busy)
@app.exception_handler(resumable.InDoubt)
@app.exception_handler(resumable.Unavailable)
def try_later(request, error):
    return JSONResponse({"detail": "Send the same request again later."}, 503)
