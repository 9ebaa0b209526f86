"""A customer changes their address while an agent is planning the delivery.

Unguarded, the parcel goes to the old address, and `check` says why. By default the agent plans
again, and one parcel goes to the new one. The model is scripted, and the courier is a list.
"""

import asyncio

import resumable

order = resumable.Shared("order-1001")
parcels = []


def recall(result, label):
    parcels.remove(label)


@resumable.effect(compensate=recall)
def ship(label):
    parcels.append(label)


async def race(isolation):
    resumable.configure("memory://")
    parcels.clear()
    await order.aset("address", "1 Old Road")
    is_thinking, has_moved = asyncio.Event(), asyncio.Event()

    async def model(address):
        print(f"  The agent plans a delivery to {address}.")
        is_thinking.set()
        await has_moved.wait()
        return f"Parcel for {address}"

    @resumable.transaction(isolation=isolation, name="dispatch")
    async def dispatch():
        label = await model(await order.aget("address"))
        await order.aset("label", label)
        resumable.defer(ship, label)  # goes out only if this attempt commits
        return resumable.transaction_id()

    async def customer():
        await is_thinking.wait()
        await order.aset("address", "2 New Street")
        print("  The customer moves to 2 New Street.")
        has_moved.set()

    dispatched, _ = await asyncio.gather(dispatch(), customer())
    return dispatched


def main():
    for isolation in ("none", "serializable"):
        print(f"With isolation={isolation!r}:")
        dispatched = asyncio.run(race(isolation))
        report = resumable.check()
        print(f"  Shipped: {parcels}. Level L{report.level}.")
        for anomaly in report.anomalies:
            print(f"  {anomaly['kind']}: {anomaly['explanation']}")

    resumable.retract(dispatched)
    print(f"After a retraction, shipped: {parcels}. The order holds {dict(order)}.")


if __name__ == "__main__":
    main()
