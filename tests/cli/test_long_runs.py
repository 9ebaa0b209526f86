import contextlib
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import resumable
from resumable import Paused


@resumable.workflow(name="parcel", id="parcel-{order}")
def parcel(order):
    return resumable.receive(f"came {order}", timeout=3600)


@resumable.workflow(name="nap", id="nap")
def nap():
    resumable.sleep(3600)


@resumable.workflow(name="broken", id="broken-{order}")
def broken(order):
    raise ValueError(f"bad \x1b[2J{order}")


def start(workflow, *args):
    with pytest.raises((Paused, ValueError)):
        workflow(*args)


def ids(runs):
    return [run["id"] for run in runs]


def test_an_event_is_emitted_once(cli):
    start(parcel, 1)
    assert "Emitted" in cli("emit", "came 1", '{"kg": 2}', "--by", "depot").stdout
    assert "already" in cli("emit", "came 1", '{"kg": 2}').stdout
    assert "already emitted" in cli.refused("emit", "came 1", "-3")
    assert (parcel(1), resumable.history("parcel-1")[0].by) == ({"kg": 2}, "depot")
    cli("emit", "came 2")
    assert parcel(2) is None


def test_a_slip_emits_nothing(cli):
    start(parcel, 1)
    before = cli("export").stdout
    cli.refused("emit", "", "1")
    cli.refused("emit", "came 1", "{oops")
    cli.refused("emit", "came 1", "1", "--by", "")
    cli.refused("emit", "came 1", "--json", status=2)
    cli.refused("emit", "--json", "came 1", status=2)
    assert cli("export").stdout == before


def test_cancel_takes_the_whole_id_of_an_open_run(cli):
    start(parcel, 10), resumable.emit("came 2"), parcel(2)
    assert "no run" in cli.refused("cancel", "parcel-1")
    assert "is done" in cli.refused("cancel", "parcel-2")
    assert "Cancelled" in cli("cancel", "parcel-10", "--by", "Ada", "--reason", "kept it").stdout
    assert "already" in cli("cancel", "parcel-10").stdout
    assert ids(cli.json("runs", "--state", "cancelled")) == ["parcel-10"]
    shown = cli("show", "parcel-10").stdout
    assert "cancelled by Ada: kept it" in shown
    assert "[withdrawn]" in shown and "expired" not in shown


def test_redo_drops_a_choice_that_nothing_was_built_on(cli, shop):
    shop.ask("a"), shop.buy("b")
    open_choice, used_choice = (resumable.history(f"checkout-{o}")[0].id for o in "ab")
    assert "cannot be redone" in cli.refused("redo", used_choice)
    assert "too short" in cli.refused("redo", open_choice[:3])
    assert "Dropped the choice pick" in cli("redo", open_choice[:8], "--by", "Ada").stdout
    assert "redone by Ada" in cli("show", "checkout-a").stdout


def test_pending_is_filtered_and_a_verdict_is_signed(cli, shop):
    question, _ = shop.ask("a"), shop.buy("lost")
    assert ids(cli.json("pending", "--run", "checkout-a")) == [question]
    (doubt,) = ids(cli.json("pending", "--kind", "effect"))
    assert cli.json("pending", "--run", "checkout-a", "--kind", "effect") == []
    cli("resolve", doubt, "--done", "--by", "Ada")
    assert cli.json("show", doubt)["by"] == "Ada"


def test_runs_are_filtered_and_paged(durable_journal, cli):
    for order in range(3):
        start(parcel, order), start(broken, order)
    everything = ids(cli.json("runs"))
    assert ids(cli.json("runs", "--name", "parcel")) == everything[::2]
    assert ids(cli.json("runs", "--stuck")) == everything[1::2]
    assert ids(cli.json("runs", "--state", "waiting", "--state", "failed")) == everything
    first = ids(cli.json("runs", "--limit", 4))
    second = ids(cli.json("runs", "--limit", 4, "--after", first[0]))
    assert sorted(first + second) == sorted(everything)
    assert "broken-1  ValueError: bad \\x1b[2J1" in cli("runs", "--stuck").stdout
    assert "no run" in cli.refused("runs", "--after", "nothing")


def test_a_journal_of_format_1_is_listed_alike_and_stays_as_it_is(cli, tmp_path):
    stored = Path(__file__).parents[1] / "compatibility" / "format-1.db"
    old, new = Path(shutil.copy(stored, tmp_path)), tmp_path / "new.db"
    cli("import", "--url", new, input=cli("export", "--url", old).stdout)
    top = cli.json("runs", "--limit", 2, "--url", old)[0]["id"]
    for options in ([], ["--stuck"], ["--name", "checkout"], ["--after", top, "--limit", 2]):
        assert cli.json("runs", *options, "--url", old) == cli.json("runs", *options, "--url", new)
    assert cli.json("status", "--url", old, status=1) == cli.json("status", "--url", new, status=1)
    assert old.read_bytes() == stored.read_bytes()


def test_show_says_what_a_run_waits_for_or_why_it_is_stuck(cli, shop):
    start(parcel, 1), start(nap), start(broken, 1)
    question = shop.ask("a")
    assert "resumable emit 'came 1' VALUE" in cli("show", "parcel-1").stdout
    assert "a timer until 2" in cli("show", "nap").stdout
    assert ids(cli.json("show", "checkout-a")["waits_for"]) == [question]
    stuck = cli.json("show", "broken-1")
    assert stuck["error"].startswith("ValueError") and "call it again" in stuck["advice"]
    resumable.emit("came 1")
    assert "resumable recover MODULE" in cli("show", "parcel-1").stdout


def test_status_exits_1_only_when_someone_is_needed(cli, shop):
    shop.buy("a"), shop.ask("b"), start(nap)
    assert cli("status").stdout.splitlines() == [
        "Runs: 2 waiting, 1 done.",
        "1 question open. See `resumable pending`.",
        "0 doubts.",
        "0 stuck runs.",
    ]
    cli("status", "--older-than", "1h")
    assert cli.json("status", "--older-than", "0s", status=1)["old_questions"] == 1
    start(broken, 1)
    assert cli.json("status", status=1)["stuck"] == 1
    resumable.cancel("broken-1")
    cli("status")
    with contextlib.suppress(TimeoutError):
        shop.charge("lost")
    assert cli.json("status", status=1)["doubts"] == 1


APP = """
import asyncio, os, threading, time, resumable

@resumable.workflow(id="slow")
async def slow():
    await resumable.areceive("slow")
    print("holding", flush=True)
    await asyncio.sleep(0 if os.path.exists("quick") else 600)

@resumable.workflow(id="quick")
def quick():
    resumable.receive("quick")
    return threading.current_thread() is threading.main_thread()

if __name__ == "__main__":
    for start in (quick, lambda: asyncio.run(slow())):
        try:
            start()
        except resumable.Paused:
            pass
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    started = []

    def start(*args):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, *args], cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill(), process.communicate()


RECOVER = ("-m", "resumable", "recover")
# A process that was started in the background inherits a deafness to Ctrl-C.
HEARING = "import signal; signal.signal(2, signal.default_int_handler); import resumable._cli as c"


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda one: one.name)
@pytest.mark.parametrize("options", [[], ["--concurrency", "2"]], ids=["alone", "concurrent"])
def test_a_worker_that_is_stopped_leaves_its_run_to_the_next(python, tmp_path, options, stop):
    python("app.py").wait()
    worker = python("-c", f"{HEARING}; c.main()", "recover", "app", "--watch", *options)
    resumable.emit("slow")
    assert worker.stdout.readline() == "holding\n"
    resumable.emit("quick")
    if options:  # the slow one holds up no other
        assert worker.stdout.readline() == "quick: done\n"
    worker.send_signal(stop)
    assert worker.wait() == (130 if stop == signal.SIGINT else -stop)
    (tmp_path / "quick").touch()
    assert "slow: done\n" in python(*RECOVER, "app", *options).communicate()[0]
    assert [run.result for run in resumable.runs(name="quick")] == [not options]


FAILING = """
import contextlib, resumable

def lost(key):
    raise TimeoutError("no reply")

pay = resumable.effect(lost, key="{key}", name="pay")
checked = resumable.effect(lost, key="{key}", name="checked", reconcile=lambda key: 1 / 0)

@resumable.fork_point(ignore=["card"])
def quoting(card):
    raise resumable.Busy(f"{card} is in use.")

CALLS = {
    "doubt": lambda: pay("a"),
    "secret": lambda: quoting("4111" * 4),
    "bug": lambda: {}["total"],
    "misuse": lambda: resumable.sleep("long"),
    "reconcile": lambda: checked("b"),
}

@resumable.workflow(id="{how}")
def order(how):
    resumable.receive(how)
    CALLS[how]()

if __name__ == "__main__":
    for how in ("doubt", "reconcile"):
        with contextlib.suppress(TimeoutError, resumable.InDoubt):
            CALLS[how]()
    for how in CALLS:
        with contextlib.suppress(resumable.Paused):
            order(how)
        resumable.emit(how)
"""


@pytest.mark.parametrize("options", [[], ["--concurrency", "2"]], ids=["alone", "concurrent"])
def test_only_a_failure_in_the_users_code_gets_a_traceback(python, tmp_path, options):
    (tmp_path / "failing.py").write_text(FAILING)
    assert python("failing.py").wait() == 0
    worker = python(*RECOVER, "failing", *options)
    _, *reports = worker.communicate()[1].split("Recovering the run '")
    told = dict(report.strip().split("' failed.", 1) for report in reports)
    assert worker.returncode == 1
    (line,) = told["doubt"].splitlines()
    assert line.startswith(" InDoubt: The effect pay") and "resumable resolve" in line
    assert told["secret"] == " Busy: *** is in use."
    for how, code in (("bug", '{}["total"]'), ("misuse", '"long"'), ("reconcile", "1 / 0")):
        assert "Traceback" in told[how] and code in told[how]


def test_a_module_may_hold_only_a_notifier(python, tmp_path, shop):
    (tmp_path / "pager.py").write_text(
        "import resumable\nresumable.notifier(lambda entry: print(entry.name))"
    )
    shop.ask("a")
    worker = python(*RECOVER, "pager")
    assert (worker.communicate()[0], worker.returncode) == ("approve\n", 0)
