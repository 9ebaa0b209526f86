"""Another caller acts, or the journal fails, between two operations of one call."""

import pytest

import resumable
from resumable import Corrupt, Paused, Unavailable, history, pending
from resumable._engine.upkeep import transfer
from resumable._engine.upkeep.prune import Pruning
from resumable._entries import Effect, Run, from_row, put, to_row
from resumable._format import identity
from resumable._format.rows import Durability
from resumable._runtime import journal as journals
from resumable._runtime.driver import drive


@pytest.fixture
def before_storing(monkeypatch):
    """Calls `action` once, just before an entry of a kind is stored in a state."""
    journal = journals.current()

    def arrange(kind, state, action):
        commit, actions = journal.commit, [action]

        def watched(writes, durability):
            records = [from_row(write.row) for write in writes if write.row]
            if actions and (kind, state) in [(one.kind, one.state) for one in records]:
                actions.pop()()
            return commit(writes, durability)

        monkeypatch.setattr(journal, "commit", watched)

    return arrange


@pytest.fixture
def hide(store, monkeypatch):
    """Leaves an entry out of every listing."""

    def hide(id):
        scan = store.scan
        monkeypatch.setattr(store, "scan", lambda **how: [r for r in scan(**how) if r.id != id])

    return hide


def save(store, record):
    assert store.commit([put(record)], Durability.ORDERED)


def down():
    raise Unavailable("down")


@pytest.fixture
def approved_mail(send):
    approve = resumable.interrupt(name="approve", answer=bool)(lambda: "Send it?")
    return resumable.workflow(name="mail", id=lambda: "r")(lambda: approve() and send("mail"))


def test_an_answer_that_comes_while_its_run_pauses_wakes_it(
    approved_mail, before_storing, store, fired
):
    before_storing("run", "waiting", lambda: resumable.answer(pending()[0].id, True))
    with pytest.raises(Paused):
        approved_mail()
    assert from_row(store.read(identity.of_run("r"))).state == "waiting"
    [run] = resumable.recover()
    assert (run.state, run.attempts, fired) == ("done", 2, ["mail"])


def test_a_workflow_whose_end_cannot_be_recorded_hands_over_its_result(send, before_storing):
    before_storing("run", "done", down)
    with pytest.raises(Unavailable) as caught:
        resumable.workflow(name="mail", id=lambda: "r")(lambda: send("mail"))()
    assert caught.value.result == "mail#1"


def test_an_effect_that_ends_while_it_is_listed_is_not_shown_in_doubt(store, monkeypatch):
    save(store, intent := Effect(id="x", name="mail").start(1, "owner/1"))

    def finishes_and_leaves(owner):
        save(store, intent.succeed(2, "1", "", 0))
        return False

    monkeypatch.setattr(journals.current(), "alive", finishes_and_leaves)
    assert pending() == []


def test_a_row_that_a_listing_misses_is_not_lost_while_its_run_goes_on(send, hide):
    with resumable.run("r"):
        send("a"), send("b")
        hide(history("r")[0].id)
        assert len(history("r")) == 1
    with pytest.raises(Corrupt, match="has lost 1 of its entries"):
        history("r")


def test_a_lost_row_shows_in_a_run_that_never_recorded_its_end(send, before_storing, hide, fired):
    before_storing("run", "done", down)
    with pytest.raises(Unavailable), resumable.run("r"):
        send("a"), send("b")
    hide(history("r")[0].id)
    with pytest.raises(Corrupt, match="has lost 1 of its entries"), resumable.run("r"):
        send("a")
    assert fired == ["a", "b"]


def test_an_import_goes_on_past_the_same_entry_from_another_process(store, before_storing):
    runs = [Run.new(id).start(1, "owner/1") for id in "abc"]
    save(store, runs[0])
    before_storing("run", "running", lambda: save(store, runs[1]))
    assert drive(transfer.import_rows(lambda: map(to_row, runs))) == (1, 2)
    assert [store.read(run.id).data for run in runs] == [to_row(run).data for run in runs]
    assert drive(transfer.import_rows(lambda: map(to_row, runs))) == (0, 3)


def test_an_import_stops_at_another_entry_under_the_same_id(store, before_storing):
    before_storing("run", "running", lambda: save(store, Run.new("a").start(2, "other/1")))
    with pytest.raises(resumable.Invalid, match="written by another process"):
        drive(transfer.import_rows(lambda: [to_row(Run.new("a").start(1, "owner/1"))]))


def test_a_run_that_is_replayed_during_a_prune_keeps_its_keyed_effect(store, advance_clock):
    charge = resumable.effect(name="charge", key="k")(lambda: "paid")

    def work():
        with resumable.run("r"):
            return charge()

    def after_the_first_pass():
        if rows and rows.pop() and not rows:
            advance_clock(1)
            work()

    work()
    rows = store.scan(limit=10)
    drive(Pruning(0, dry_run=False, tick=after_the_first_pass).run())
    assert work() == "paid"
