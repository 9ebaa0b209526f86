"""A CrewAI flow drafts an offer, waits for approval, mails it, and is killed before it ends.

The approval is sent again, and the flow finishes without mailing twice. Each step runs in a process
of its own, in a temporary folder. The mail server is a file.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

import resumable

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true")
os.environ.update(CREWAI_TRACING_ENABLED="false", OTEL_SDK_DISABLED="true")
resumable.patch("crewai")

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
MAILS = Path("mails.txt")


def take(step, folder):
    from crewai.flow import Flow, human_feedback, listen, start
    from crewai.flow.async_feedback import HumanFeedbackPending
    from crewai.flow.persistence import persist

    os.chdir(folder)
    os.environ.update(RESUMABLE_URL="journal.db", CREWAI_STORAGE_DIR=str(folder))
    tempfile.tempdir = str(folder)  # for CrewAI's lock files
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # and its progress panels

    class Inbox:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context=context)

    @persist()
    class Offer(Flow):
        _skip_auto_memory: bool = True

        @start()
        @human_feedback(message="Send this offer?", provider=Inbox())
        def draft(self):
            return "10% off"

        @listen(draft)
        def mail(self, review):
            if review.feedback == "yes":
                with MAILS.open("a") as server:
                    print(review.output, file=server)

        @listen(mail)
        def close(self):
            if step == "approve":
                os.kill(os.getpid(), KILL)
            return "The ticket is closed."

    if step == "ask":
        result = Offer().kickoff(inputs={"id": "ticket-7"}).context.message
    else:
        result = Offer.from_pending("ticket-7").resume("yes")
    Path(step).write_text(result)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / MAILS).touch()
        for step in ("ask", "approve", "retry"):
            process = multiprocessing.Process(target=take, args=(step, folder))
            process.start()
            process.join()
            if process.exitcode not in ((KILL, -KILL) if step == "approve" else (0,)):
                sys.exit(f"The step {step!r} ended with status {process.exitcode}.")
            print(f"{step}: {'killed' if process.exitcode else (folder / step).read_text()}")
        count = len((folder / MAILS).read_text().splitlines())
    print(f"The server counts {count} mail{'s' * (count != 1)}.")
    sys.exit(count != 1)


if __name__ == "__main__":
    main()
