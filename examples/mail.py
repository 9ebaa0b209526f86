"""Send a receipt once over SMTP, which has no idempotency keys.

If the connection drops at the end of a message, the sender cannot know whether it was accepted.
The effect is then in doubt, and its Message-ID lets a person or a function find out.

Needs `pip install aiosmtpd`. It talks only to a mail server of its own on loopback.
"""

import asyncio
import contextlib
import email
import smtplib
import tempfile
import threading
from email.message import EmailMessage
from pathlib import Path

from aiosmtpd.smtp import SMTP

import resumable

# The server said no, so nothing was sent. Any other error leaves the effect in doubt.
REFUSED = (smtplib.SMTPSenderRefused, smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError)


def message_id() -> str:
    """The same in the effect's body and in its reconcile, in any process."""
    return f"<{resumable.idempotency_key()}@shop.example>"


def send(server: "MailServer", to: str, subject: str) -> str:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "orders@shop.example", to, subject
    message["Message-ID"] = message_id()
    message.set_content("Thank you for your order.")
    print(f"  Sending {message_id()}")  # what a person would search the server's log for
    with smtplib.SMTP(server.host, server.port, "shop.example", timeout=30) as smtp:
        smtp.send_message(message)
    return message_id()


# A person settles this one's doubts.
@resumable.effect(key="{order_id}", ignore="server", fail_on=REFUSED)
def send_receipt(server: "MailServer", order_id: str, to: str) -> str:
    return send(server, to, f"Receipt for order {order_id}")


def search_log(server: "MailServer", order_id: str, to: str):
    return message_id() if server.has_accepted(message_id()) else resumable.NOT_DONE


# This one settles its own. Set `settle` to the longest that mail can take to show in the log.
@resumable.effect(
    key="{order_id}", ignore="server", fail_on=REFUSED, reconcile=search_log, settle=0.2, retries=1
)
def send_shipping_notice(server: "MailServer", order_id: str, to: str) -> str:
    return send(server, to, f"Order {order_id} is on its way")


# The rest is the mail server and the demonstration.


class MailServer:
    """An aiosmtpd handler that can hang up just "before" or "after" accepting the next message."""

    def __init__(self):
        self.host, self.port = "127.0.0.1", 0
        self.accepted = []
        self.hang_up = None
        self.full_mailboxes = set()

    def has_accepted(self, message_id):
        return any(message["Message-ID"].strip() == message_id for message in self.accepted)

    async def handle_DATA(self, connection, session, envelope):
        if self.full_mailboxes.intersection(envelope.rcpt_tos):
            return "552 Mailbox full"
        hang_up, self.hang_up = self.hang_up, None
        if hang_up != "before":
            self.accepted.append(email.message_from_bytes(envelope.content))
        if hang_up:
            connection.transport.abort()
        return "250 OK"


@contextlib.contextmanager
def mail_server():
    server = MailServer()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        loop = runner.get_loop()
        listen = loop.create_server(lambda: SMTP(server, hostname="localhost"), server.host, 0)
        with contextlib.closing(runner.run(listen)) as listener:
            server.port = listener.sockets[0].getsockname()[1]
            thread = threading.Thread(target=loop.run_forever)
            thread.start()
            try:
                yield server
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()


def demonstrate(server):
    to = "customer@example.com"
    for order_id, moment in (("1001", "after"), ("1002", "before")):
        print(f"Order {order_id}: the connection drops just {moment} the receipt is accepted.")
        server.hang_up, earlier = moment, len(server.accepted)
        with contextlib.suppress(smtplib.SMTPServerDisconnected):
            send_receipt(server, order_id, to)
        try:
            send_receipt(server, order_id, to)
        except resumable.InDoubt as doubt:
            print(f"  Called again: InDoubt: {doubt}")
            if arrived := server.accepted[earlier:]:
                print("  A person finds it in the server's log, and resolves it as done.")
                resumable.resolve(doubt.id, arrived[0]["Message-ID"].strip())
            else:
                print("  A person does not find it in the log, and resolves it as not done.")
                resumable.resolve(doubt.id, resumable.NOT_DONE)
        print(f"  Called again: returns {send_receipt(server, order_id, to)}")

    print("Order 1001: the same happens to the shipping notice, whose reconcile searches the log.")
    server.hang_up = "after"
    print(f"  Returns {send_shipping_notice(server, '1001', to)}")

    subjects = [message["Subject"] for message in server.accepted]
    print("The server accepted:", *subjects, sep="\n  ")
    if len(subjects) != 3 or len(set(subjects)) != 3:
        raise SystemExit("Expected three different messages.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, mail_server() as server:
        resumable.configure(Path(folder, "journal.db"))
        try:
            demonstrate(server)
        finally:
            resumable.configure(None)  # closes the journal, so that its folder can go
