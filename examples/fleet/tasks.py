"""A Celery task that charges once, however often it is delivered.

RESUMABLE_URL=... PROVIDER_URL=... CELERY_BROKER_URL=... celery -A tasks worker
"""

import payments
from celery import Celery

import resumable

app = Celery("tasks")


@resumable.effect(reconcile=payments.find_charge)
def charge(item: str, cents: int) -> str:
    return payments.create_charge(item, cents)


@app.task(
    bind=True,
    acks_late=True,
    reject_on_worker_lost=True,
    autoretry_for=(resumable.Busy, resumable.Unavailable),
    max_retries=None,
    retry_backoff=True,
)
def checkout(self, item: str, cents: int) -> str:
    with resumable.run(f"checkout:{self.request.id}"):  # a redelivery or retry keeps its task id
        return charge(item, cents)
