"""A LlamaIndex workflow waits for approval, pays, and is killed before it hears back.

Started again, it finishes without asking or paying twice. Each start is a process of its own, in a
temporary folder. The provider is a file.
"""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from workflows import Context, Workflow, step
from workflows.events import Event, HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

import resumable

resumable.patch("llamaindex")

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
PAYMENTS = Path("provider.txt")  # the provider pays whatever it is asked to, even twice


def find_payment(invoice):
    """Asks the provider, when a crash has left it unknown whether the payment went out."""
    paid = f"Paid invoice {invoice}."
    return paid if paid in PAYMENTS.read_text().splitlines() else resumable.NOT_DONE


# A step that dies half way starts over, so the payment in it is marked as an effect.
@resumable.effect(key="{invoice}", reconcile=find_payment)
def pay(invoice):
    with PAYMENTS.open("a") as provider:
        print(paid := f"Paid invoice {invoice}.", file=provider)
    if sys.argv[1] == "first":  # the worst moment: the money is gone, and nothing has noted it
        os.kill(os.getpid(), KILL)
    return paid


class Approved(Event):
    invoice: str


class Invoices(Workflow):
    @step
    async def review(self, ctx: Context, ev: StartEvent) -> Approved | StopEvent:
        prompt = InputRequiredEvent(prefix=f"Pay invoice {ev.invoice}?")
        reply = await ctx.wait_for_event(HumanResponseEvent, prompt)
        return Approved(invoice=ev.invoice) if reply.response == "yes" else StopEvent("Declined.")

    @step
    def settle(self, ev: Approved) -> StopEvent:
        return StopEvent(pay(ev.invoice))


async def start():
    async with resumable.run("invoice-1001"):
        handler = Invoices().run(invoice="1001")
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):  # `resumable answer` could reply instead
                print(event.prefix, "yes", flush=True)
                handler.ctx.send_event(HumanResponseEvent(response="yes"))
        print(await handler)


def main():
    env = os.environ | {"RESUMABLE_URL": "journal.db"}
    with tempfile.TemporaryDirectory() as folder:
        (payments := folder / PAYMENTS).touch()
        for life, statuses in (("first", (KILL, -KILL)), ("second", (0,))):
            print(f"The {life} start:", flush=True)
            command = [sys.executable, Path(__file__).resolve(), life]
            if (status := subprocess.run(command, cwd=folder, env=env).returncode) not in statuses:
                sys.exit(f"It ended with status {status}.")
        count = len(payments.read_text().splitlines())
    print(f"The provider counts {count} payment{'s' * (count != 1)}.")
    sys.exit(count != 1)


if __name__ == "__main__":
    asyncio.run(start()) if sys.argv[1:] else main()
