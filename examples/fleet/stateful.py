"""The server keeps the history under a session id. Session and request id name the run.

RESUMABLE_URL=... PROVIDER_URL=... SESSIONS_DB=... uvicorn stateful:app
"""

import agent
import payments
import sessions
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

import resumable

app = FastAPI()

# Pinned, so that a retry sees what the first try saw, even if the session has moved on since.
load_history = resumable.fork_point(sessions.load)
model = resumable.fork_point(agent.model)


# No key: it is this call of this turn. A retry replays it, and a new request buys again.
@resumable.effect(reconcile=payments.find_charge)
def buy(item: str, note: str) -> str:
    return payments.create_charge(item, agent.PRICES[item], note)


@resumable.workflow(id="chat:{session}:{request_id}")
def turn(session: str, request_id: str, text: str) -> list[dict]:
    asked = {"role": "user", "content": text}
    added = agent.respond([*load_history(session), asked], model, buy)
    sessions.save(session, request_id, [asked, *added])  # safe to repeat
    return added


class Message(BaseModel):
    text: str


# The client makes up the request id, and keeps it for every retry.
# A real service first checks that the session is the caller's.
@app.put("/sessions/{session}/requests/{request_id}")
def chat(session: str, request_id: str, body: Message) -> list[dict]:
    return turn(session, request_id, body.text)


@app.exception_handler(resumable.Mismatch)
def reused_id(request, error):
    return JSONResponse({"detail": "This request id was used for another message."}, 409)


@app.exception_handler(resumable.Busy)
@app.exception_handler(resumable.InDoubt)
@app.exception_handler(resumable.Unavailable)
def try_later(request, error):
    return JSONResponse({"detail": "Send the same request again later."}, 503)
