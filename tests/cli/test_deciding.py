from decimal import Decimal
from typing import Any

import pytest

import resumable


def question(kind):
    @resumable.interrupt(name="ask", answer=kind)
    def ask():
        return "?"

    def run():
        with resumable.run("r"):
            return ask()

    with pytest.raises(resumable.Paused) as paused:
        run()
    return paused.value.questions[0].id, run


@pytest.mark.parametrize(
    ("kind", "typed", "value"),
    [
        (bool, ["yes"], True),
        (bool, ["No"], False),
        (bool, ["TRUE"], True),
        (int, ["42"], 42),
        (int, ["-5"], -5),
        (float, ["-1.5e3"], -1500.0),
        (Decimal, ["0.10"], Decimal("0.10")),
        (str, ["42"], "42"),
        (str, ["no"], "no"),
        (str, ["-by the way"], "-by the way"),
        (str, ["--", "--force"], "--force"),
        (str, ['""'], ""),
        (Any, ["ship it"], "ship it"),
        (dict[str, int], ['{"a": 1}'], {"a": 1}),
    ],
)
def test_values_are_read_as_people_type_them(cli, kind, typed, value):
    id, run = question(kind)
    cli("answer", id[:6], *typed)
    assert repr(run()) == repr(value)


def test_slips_spend_nothing(cli):
    id, run = question(str)
    for prefix in ("", id[:1], id[:5]):
        assert "too short" in cli.refused("answer", prefix, "yes")
    assert "no entry" in cli.refused("answer", id + "0", "yes")
    cli.refused("answer", id, "", status=2)
    cli.refused("answer", id, "--json", status=2)
    cli.refused("answer", id, "two", "words", status=2)
    cli("answer", id, "right")
    assert run() == "right"


def test_one_answer_releases_one_charge(durable_journal, cli, shop):
    id = shop.ask("a")
    assert [entry["id"] for entry in cli.json("pending")] == [id]
    assert "must be bool" in cli.refused("answer", id, "maybe")
    cli("answer", id, "yes", "--by", "Ada")
    assert "already" in cli("answer", id, "true").stdout
    assert "by Ada" in cli.refused("answer", id, "no")
    assert shop.checkout("a") == shop.checkout("a")
    assert shop.fired["charge", "a"] == 1
    assert cli.json("pending") == []


@pytest.mark.parametrize(
    ("flags", "result"),
    [([], None), (["--result", "null"], None), (["--result", '{"n": -1}'], {"n": -1})],
)
def test_resolving_as_done_does_not_fire_again(cli, shop, flags, result):
    shop.buy("lost")
    (doubt,) = cli.json("pending")
    cli("resolve", doubt["id"][:8], "--done", *flags)
    assert shop.checkout("lost") == result
    assert shop.fired["charge", "lost"] == 1


def test_resolving_as_not_done_fires_again_and_slips_do_not(cli, shop):
    shop.buy("lost")
    id = cli.json("pending")[0]["id"]
    for flags in ([], ["--done", "--not-done"], ["--not-done", "--result", "1"]):
        cli.refused("resolve", id, *flags, status=2)
    cli.refused("resolve", id, "--done", "--result", '{"broken": ')
    cli.refused("resolve", id[:2], "--not-done")
    with pytest.raises(resumable.InDoubt):
        shop.checkout("lost")
    cli("resolve", id, "--not-done")
    with pytest.raises(TimeoutError):
        shop.checkout("lost")
    assert shop.fired["charge", "lost"] == 2


def test_fork_prints_only_the_branch(cli, shop):
    shop.buy("a")
    branch = cli("fork", resumable.history("checkout-a")[0].id[:8], "pro").stdout.strip()
    with pytest.raises(resumable.Paused, match="on pro"):
        resumable.resume(branch)
    assert cli.json("show", branch)["origin"] == "checkout-a"
    cli("verify")
