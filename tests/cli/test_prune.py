from contextlib import suppress

import pytest

import resumable
from resumable._engine.ops import Commit
from resumable._engine.storage import save
from resumable._engine.upkeep import prune
from resumable._engine.upkeep.prune import Pruning
from resumable._entries import from_row
from resumable._runtime import journal as journals
from resumable._runtime.driver import drive

NOW = ("prune", "--older-than", "0s")


def prune_with(action, before_commit):
    """Prune, and do something else just before the commit with that number."""

    pruning = Pruning(0, dry_run=False, tick=lambda: None)

    def steps():
        inner, reply, commits = pruning.run(), None, 0
        with suppress(StopIteration):
            while True:
                op = inner.send(reply)
                commits += isinstance(op, Commit)
                if isinstance(op, Commit) and commits == before_commit:
                    action()
                reply = yield op

    drive(steps(), journals.current())
    return pruning


def test_pruned_work_raises_and_new_work_fires(durable_journal, cli, shop):
    shop.buy("a")
    before = cli("export").stdout
    assert cli.json("prune", "--older-than", "30d")["entries"] == 0
    planned = cli.json(*NOW, "--dry-run")
    assert cli("export").stdout == before
    assert cli.json(*NOW) == planned
    assert (planned["runs"], planned["entries"], cli.json(*NOW)["entries"]) == (1, 5, 0)
    for value in ("Thanks", "basic", "r-a", "answered by"):
        assert value in before
        assert value not in cli("export").stdout
    for again in (shop.checkout, shop.charge):
        with pytest.raises(resumable.Invalid, match="pruned"):
            again("a")
    shop.buy("b")
    assert (shop.fired["charge", "a"], shop.fired["charge", "b"]) == (1, 1)
    assert "pruned" in cli("show", "checkout-a").stdout
    cli("verify")


def open_question(shop):
    with suppress(resumable.Paused), resumable.run("r"):
        shop.charge("a")
        shop.approve("a", "basic")


def doubt_in_a_run_that_ended(shop):
    with resumable.run("r"), suppress(TimeoutError):
        shop.charge("a")
        shop.charge("lost")


def waiting_branch(shop):
    shop.buy("a")
    resumable.fork(resumable.history("checkout-a")[0].id, "pro")


def unfinished_parent(shop):
    shop.buy("a")
    with suppress(KeyError), resumable.run("r"):
        shop.checkout("a")
        raise KeyError


def effect_that_may_run_again(shop):
    @resumable.effect(name="outer", key="{n}", fail_on=KeyError)
    def outer(n):
        shop.mail("inside")
        raise KeyError(shop.charge("a"))

    with suppress(KeyError):
        outer(1)


def question_not_yet_asked(shop):
    @resumable.interrupt(name="ask")
    def ask():
        raise KeyError(shop.charge("a"))

    with suppress(KeyError), resumable.run("r"):
        ask()


@pytest.mark.parametrize(
    "scene",
    [
        open_question,
        doubt_in_a_run_that_ended,
        waiting_branch,
        unfinished_parent,
        effect_that_may_run_again,
        question_not_yet_asked,
    ],
)
def test_what_is_still_needed_is_untouched(cli, shop, scene):
    scene(shop)
    needed = cli("export").stdout.splitlines()[:-1]
    shop.charge("unrelated")
    assert cli.json(*NOW)["entries"] == 1
    assert set(needed) <= set(cli("export").stdout.splitlines())


def test_a_recent_run_keeps_the_old_key_that_it_replayed(cli, shop, monkeypatch):
    store = journals.current().store
    with monkeypatch.context() as past:
        past.setattr(store, "now", lambda: 1_000_000.0)
        shop.charge("a"), shop.charge("b")
    with resumable.run("r"):
        shop.charge("a")
    assert cli.json("prune", "--older-than", "30 days")["entries"] == 1
    assert shop.charge("a") == {"receipt": "r-a"}


def test_a_finished_parent_and_branch_go_with_what_they_link_to(cli, shop):
    shop.buy("a")
    resumable.resume(resumable.fork(resumable.history("checkout-a")[1].id, False))
    with resumable.run("r"):
        shop.checkout("a")
    assert cli.json(*NOW)["runs"] == 3


def test_a_run_entered_during_the_prune_is_left_whole(cli, shop):
    def work():
        return shop.checkout("a"), shop.charge("b"), shop.pick("c")

    def enter():
        with suppress(KeyError), resumable.run("r"):
            raise KeyError(work())

    shop.buy("a")
    with resumable.run("r"):
        first = work()
    prune_with(enter, before_commit=1)
    assert "pruned" not in cli("export").stdout
    with resumable.run("r"):
        assert work() == first


@pytest.mark.parametrize("commit", range(2, 6))
def test_an_interrupted_prune_is_safe_and_finishes_next_time(cli, shop, commit, monkeypatch):
    monkeypatch.setattr(prune, "_BATCH", 1)
    shop.buy("a")
    with pytest.raises(ZeroDivisionError):
        prune_with(lambda: 1 / 0, before_commit=commit)
    with pytest.raises(resumable.Invalid, match="pruned"):
        shop.checkout("a")
    assert cli.json(*NOW)["entries"] == 6 - commit


def test_an_entry_that_changes_during_the_prune_holds_up_no_other_in_its_batch(cli, shop):
    for order in range(40):
        shop.charge(str(order))
    [first] = journals.current().store.scan(parent="", limit=1)
    changed = from_row(first)._amend(result='"corrected"')
    done = prune_with(lambda: drive(save(changed), journals.current()), before_commit=1)
    assert done.entries == cli("export").stdout.count("pruned") == 39
    assert from_row(journals.current().store.read(first.id)).result == changed.result


def test_a_forgotten_run_is_told_from_a_pruned_one(cli, shop):
    shop.buy("a"), shop.buy("b")
    cli("prune", "--older-than", "0s")
    cli("forget", "checkout-b")
    for run, said, unsaid in (("a", "pruned", "forgotten"), ("b", "forgotten", "pruned")):
        (listed,) = (one for one in cli("runs").stdout.splitlines() if f"checkout-{run}" in one)
        for text in (listed, cli("show", f"checkout-{run}").stdout):
            assert said in text and unsaid not in text


def test_a_damaged_journal_is_not_pruned(cli, shop, sql):
    shop.buy("a"), shop.buy("b")
    sql(f"DELETE FROM rows WHERE id = '{resumable.history('checkout-b')[0].id}'")
    assert "lost 1" in cli.refused(*NOW)
    assert "pruned" not in cli("export").stdout


@pytest.mark.parametrize("age", ["30", "-1d", "3M", "1mo", "d", "nand", ""])
def test_an_unclear_age_is_refused(cli, age):
    assert "30d" in cli.refused("prune", f"--older-than={age}", status=2)
