import threading

import pytest

import resumable


def damaged(cli):
    return {finding["id"] for finding in cli.json("verify", status=1)["damage"]}


def test_a_sound_journal_passes(durable_journal, cli, shop):
    shop.buy("a"), shop.buy("lost"), shop.ask("b")
    assert "no damage" in cli("verify").stdout


@pytest.mark.parametrize("change", ["data = data || ' '", "version = 9", "flag = 'x'", "data = 7"])
def test_it_goes_on_after_each_changed_row(cli, shop, sql, change):
    shop.buy("a"), shop.buy("b")
    ids = [id for (id,) in sql("SELECT id FROM rows ORDER BY id")]
    chosen = (ids[0], ids[1], ids[5], ids[-1])
    sql(f"UPDATE rows SET {change} WHERE id IN {chosen}")
    assert damaged(cli) - {None} == set(chosen)


def test_it_goes_on_past_a_row_that_the_store_cannot_return(cli, shop, sql):
    shop.buy("a"), shop.buy("b")
    ids = [id for (id,) in sql("SELECT id FROM rows ORDER BY id")]
    sql(f"UPDATE rows SET data = x'ff' WHERE id = '{ids[2]}'")
    sql(f"UPDATE rows SET data = data || ' ' WHERE id = '{ids[-1]}'")
    assert damaged(cli) - {None} == {ids[2], ids[-1]}


def test_the_loss_of_any_row_of_a_finished_run_shows(cli, shop, sql):
    shop.buy("a")
    sql("CREATE TABLE saved AS SELECT * FROM rows")
    for (id,) in sql("SELECT id FROM rows"):
        sql(f"DELETE FROM rows WHERE id = '{id}'")
        assert damaged(cli)
        sql(f"INSERT INTO rows SELECT * FROM saved WHERE id = '{id}'")
        cli("verify")


def test_a_lost_replacement_of_a_question_shows(cli, sql):
    prompts = iter("ab")
    ask = resumable.interrupt(name="ask")(lambda: next(prompts))
    for _ in range(2):
        with pytest.raises(resumable.Paused) as paused, resumable.run("r"):
            ask()
    cli("verify")
    id = paused.value.questions[0].id
    sql(f"DELETE FROM rows WHERE id = '{id}'")
    assert id in damaged(cli)


@pytest.mark.parametrize("index", ["rows_by_id", "rows_by_parent", "rows_by_flag"])
def test_a_row_that_an_index_has_lost_shows(cli, shop, sql, index):
    id = shop.ask("a")
    ((whole,),) = sql(f"SELECT sql FROM sqlite_master WHERE name = '{index}'")
    partial = f"{whole} {'AND' if 'WHERE' in whole else 'WHERE'} id != '{id}'"
    quoted = whole.replace("'", "''")
    sql(f"DROP INDEX {index}", partial)
    sql(
        "PRAGMA writable_schema = ON",
        f"UPDATE sqlite_master SET sql = '{quoted}' WHERE name = '{index}'",
    )
    assert id in damaged(cli)


def test_a_question_whose_body_raised_is_no_damage(cli, shop):
    @resumable.interrupt(name="ask")
    def ask():
        raise KeyError(shop.pick("a"))

    with pytest.raises(KeyError), resumable.run("r"):
        ask()
    assert cli.json("verify")["damage"] == []


def test_a_run_that_grows_meanwhile_is_no_damage(cli, shop):
    large, stop = threading.Event(), threading.Event()

    def grow():
        with resumable.run("r"):
            for n in range(3000):
                shop.pick(n)
                if n == 600:
                    large.set()
                if stop.is_set():
                    break

    thread = threading.Thread(target=grow)
    thread.start()
    try:
        assert large.wait(60)
        cli("verify")
    finally:
        stop.set()
        thread.join()
