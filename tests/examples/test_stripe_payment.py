import json
import subprocess
import sys

import pytest

import resumable

stripe = pytest.importorskip("stripe")


@pytest.fixture
def example(load_example, monkeypatch):
    for setting in ("api_base", "api_key", "enable_telemetry", "max_network_retries"):
        monkeypatch.setattr(stripe, setting, getattr(stripe, setting))  # to be restored
    return load_example("stripe_payment")


@pytest.fixture
def server(example):
    with example.local_stripe() as server:
        yield server


def test_the_example_runs(run_example):
    done = run_example("stripe_payment.py")
    assert done.returncode == 0, done.stderr
    assert "PaymentIntent pi_1 from the journal (requests: 2, charges: 1)" in done.stdout
    assert "pi_2 succeeded (requests: 4, charges: 2)" in done.stdout


def test_the_stand_in_keeps_stripes_rules(example, server):
    def create(key, card=example.GOOD_CARD):
        return stripe.PaymentIntent.create(
            amount=100, currency="usd", payment_method=card, idempotency_key=key
        )

    assert create("a").id == create("a").id != create("b").id
    for _ in range(2):
        with pytest.raises(stripe.CardError):
            create("c", example.DECLINED_CARD)
    with pytest.raises(stripe.IdempotencyError):
        create("c")
    assert len(server.charges) == 2


def test_without_the_decorator_a_dropped_connection_charges_twice(example, server):
    parameters = {"amount": 100, "currency": "usd", "payment_method": example.GOOD_CARD}
    server.replies_to_drop = 1
    with pytest.raises(stripe.APIConnectionError):
        stripe.PaymentIntent.create(**parameters)
    stripe.PaymentIntent.create(**parameters)
    assert len(server.charges) == 2


def test_a_dropped_connection_charges_once(journal, example, server):
    server.replies_to_drop = 1
    first = example.charge("A", 4200, example.GOOD_CARD)
    again = example.charge("A", 4200, example.GOOD_CARD)
    assert type(again) is stripe.PaymentIntent
    assert isinstance(again.metadata, stripe.StripeObject)
    assert [again.to_dict()] == [first.to_dict()] == server.charges
    assert (len(server.keys), len(set(server.keys))) == (2, 1)

    assert example.charge("B", 4200, example.GOOD_CARD).id != first.id
    assert len(server.charges) == 2


def test_a_doubt_that_outlasts_the_retries_takes_no_other_card(journal, example, server):
    server.replies_to_drop = 3
    with pytest.raises(stripe.APIConnectionError):
        example.charge("A", 4200, example.GOOD_CARD)
    assert [entry.state for entry in resumable.pending()] == ["in_doubt"]
    with pytest.raises(resumable.Mismatch, match="card"):
        example.charge("A", 4200, "pm_card_mastercard")
    assert [example.charge("A", 4200, example.GOOD_CARD).to_dict()] == server.charges
    assert (len(server.keys), len(set(server.keys)), resumable.pending()) == (4, 1, [])


def test_a_declined_card_then_a_good_one(journal, example, server):
    with pytest.raises(stripe.CardError):
        example.charge("A", 900, example.DECLINED_CARD)
    assert (len(server.keys), server.charges, resumable.pending()) == (1, [], [])
    assert [example.charge("A", 900, example.GOOD_CARD).to_dict()] == server.charges
    assert len(set(server.keys)) == 2


def test_a_decline_whose_reply_was_lost_needs_a_person(journal, example, server):
    server.replies_to_drop = 1
    with pytest.raises(stripe.CardError):
        example.charge("A", 900, example.DECLINED_CARD)
    (doubt,) = resumable.pending()  # a declared error speaks only for its own attempt
    resumable.resolve(doubt.id, resumable.NOT_DONE)
    assert [example.charge("A", 900, example.GOOD_CARD).to_dict()] == server.charges


def test_another_process_replays_a_stripe_object(durable_journal, example, server, copied):
    server.replies_to_drop = 1
    example.charge("A", 4200, example.GOOD_CARD)
    code = """if True:
        import json, stripe_payment as example
        with example.local_stripe() as server:
            payment = example.charge("A", 4200, example.GOOD_CARD)
        print(json.dumps([type(payment).__name__, [payment.to_dict()], server.keys]))
    """
    output = subprocess.check_output([sys.executable, "-c", code], cwd=copied)
    assert json.loads(output) == ["PaymentIntent", server.charges, []]


def test_the_api_key_is_not_stored(example, server, tmp_path):
    example.charge("A", 4200, example.GOOD_CARD)
    resumable.configure(None)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"pi_1" in stored
    assert stripe.api_key.encode() not in stored
