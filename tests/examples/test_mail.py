import smtplib

import pytest

import resumable

pytest.importorskip("aiosmtpd")

TO = "customer@example.com"


@pytest.fixture
def example(load_example):
    return load_example("mail")


@pytest.fixture
def server(example, journal):
    with example.mail_server() as server:
        yield server


def accepted(server):
    return [message["Message-ID"].strip() for message in server.accepted]


def test_the_example_runs(run_example):
    done = run_example("mail.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("InDoubt") == 2
    assert done.stdout.split("The server accepted:\n")[1].splitlines() == [
        "  Receipt for order 1001",
        "  Receipt for order 1002",
        "  Order 1001 is on its way",
    ]


def test_one_receipt_for_each_order(example, server):
    a, b, again = (example.send_receipt(server, order, TO) for order in "ABA")
    assert accepted(server) == [a, b]
    assert again == a != b


@pytest.mark.parametrize(("moment", "arrived"), [("before", 0), ("after", 1)])
def test_a_person_settles_a_dropped_connection(example, server, moment, arrived):
    server.hang_up = moment
    with pytest.raises(smtplib.SMTPServerDisconnected):
        example.send_receipt(server, "A", TO)
    with pytest.raises(resumable.InDoubt) as doubt:
        example.send_receipt(server, "A", TO)
    assert len(server.accepted) == arrived

    resumable.resolve(doubt.value.id, accepted(server)[0] if arrived else resumable.NOT_DONE)
    assert [example.send_receipt(server, "A", TO)] == accepted(server)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_reconcile_settles_it_by_message_id(example, server, moment):
    server.hang_up = moment
    assert [example.send_shipping_notice(server, "A", TO)] == accepted(server)
    assert (server.hang_up, resumable.pending()) == (None, [])


def test_a_refused_message_can_be_sent_later(example, server):
    server.full_mailboxes.add(TO)
    with pytest.raises(smtplib.SMTPDataError):
        example.send_receipt(server, "A", TO)
    assert (server.accepted, resumable.pending()) == ([], [])
    server.full_mailboxes.clear()
    assert [example.send_receipt(server, "A", TO)] == accepted(server)
