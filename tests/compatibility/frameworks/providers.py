"""What the apps of the SDKs share. Their history is long enough to be stored abridged."""

import resumable
from resumable_conformance._frameworks.providers.stand_in import Reply, StandIn

from .stored import crash, fire, long

HISTORY = [{"role": ("user", "assistant")[n % 2], "content": long(n, 1000)} for n in range(9)]


@resumable.effect
def send(reply):
    return fire(f"send {reply}")


def scenarios(replies):
    """`replies` asks the server at a URL for a reply in each way that the SDK has."""

    def model(request):
        return Reply(fire("streamed" if request.get("stream") else "whole"))

    def chat(id):
        with StandIn(model) as server, resumable.run(id):
            return [send(reply) for reply in replies(server.url, HISTORY)]

    def order(id):
        with StandIn(model) as server, resumable.run(id):
            first = list(replies(server.url, HISTORY[:1]))
            send(first[0])
            crash()
            return first, send(first[1]), list(replies(server.url, HISTORY[:1]))

    return {"finished": (chat, chat), "killed": (order, order)}
