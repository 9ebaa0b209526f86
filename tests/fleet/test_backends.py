"""What a journal on a server adds to the store contract: lost requests, races and restarts."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import servers
from fleet.journals import admin, eventually, namespace
from fleet.journals import proxy as proxy
from fleet.journals import server as server
from fleet.journals import url as url
from stores.conftest import opened as opened
from stores.conftest import spawn as spawn
from stores.rows import SYNCED, ids, put, write

import resumable
from resumable import Corrupt, Unavailable
from resumable._engine.remote import commits, witnesses
from resumable._engine.remote.requests import Batch, Verdict
from resumable._format.rows import Write
from resumable._stores.location import open_store


def together(count, work):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: (barrier.wait(), work(n))[1], range(count)))


def test_many_workers_create_one_namespace_at_once(url, opened):
    assert together(8, lambda n: put(opened(url), f"row{n}")) == [True] * 8
    assert len(ids(opened(url, create=False))) == 8


def test_namespaces_are_apart(server, url, opened):
    one, other = opened(url), opened(servers.fresh(server.url))
    assert put(one, "a", flag="f") and ids(other) == ids(other, flag="f") == []
    assert not other.alive(one.process())


@pytest.mark.parametrize("padding", [0, 40], ids=["small", "large"])
def test_a_check_conflicts_with_a_write_even_if_the_row_is_absent(url, opened, padding):
    store = opened(url)
    for turn in range(25):

        def race(n, turn=turn):
            more = [write(f"{turn} pad {at}") for at in range(padding * n)]
            return store.commit([Write(f"{turn} {1 - n}", 0), write(f"{turn} {n}"), *more], SYNCED)

        assert sum(together(2, race)) == 1


@pytest.mark.parametrize("lose", ["lose_reply", "lose_request"])
def test_a_cut_commit_is_settled_and_applied_once(proxy, opened, lose):
    store = opened(proxy.url)
    put(store, "first")
    cut = getattr(proxy, lose)(b"marker")
    assert put(store, "a", data="marker")
    assert cut.wait(5) and store.read("a").version == 1
    cut = getattr(proxy, lose)(b"marker")
    assert not put(store, "a", data="marker")
    assert cut.wait(5)


@pytest.mark.parametrize(("lose", "won"), [("lose_reply", True), ("lose_request", False)])
def test_a_cut_commit_is_not_mistaken_for_a_rivals_identical_one(url, proxy, opened, lose, won):
    store, rival = opened(proxy.url), opened(url)
    put(store, "first")
    cut = getattr(proxy, lose)(b"marker", stay_down=True)
    with ThreadPoolExecutor(1) as pool:
        ours = pool.submit(put, store, "a", data="marker")
        assert cut.wait(5)
        assert put(rival, "a", data="marker") is not won
        assert put(rival, "a", 1, data="moved on")
        proxy.down = False
        assert ours.result() is won


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
@pytest.mark.parametrize("has_receipt", [False, True])
def test_a_commit_is_settled_while_its_first_try_is_still_on_the_server(
    server, url, proxy, opened, has_receipt
):
    store = opened(proxy.url)
    if has_receipt:
        put(store, "first")
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with admin(server) as db, ThreadPoolExecutor(1) as pool:
        with db.transaction():
            db.execute(f"LOCK {namespace(url)}.receipts")
            ours = pool.submit(put, store, "a")
            eventually(lambda: db.execute(waiting).fetchone() == (1,))
            proxy.cut()
            eventually(lambda: db.execute(waiting).fetchone() == (2,))
        assert ours.result() is True
    assert store.read("a").version == 1


def test_a_try_that_arrives_late_changes_nothing(url, opened):
    store = opened(url)

    def send(serial, change):
        batch = Batch("sender", serial, [change], None, True)
        return store._server.ask(lambda link: link.commit(batch))

    assert send(1, write("a", 1)) is Verdict.STALE
    put(store, "a")
    assert send(1, write("a", 1)) is Verdict.STALE
    assert send(3, write("b")) is Verdict.APPLIED
    assert send(2, write("c")) is Verdict.STALE
    assert [(row.id, row.version) for row in store.scan(limit=9)] == [("a", 1), ("b", 1)]


def test_a_result_outlasts_a_crash_of_the_server(server):
    fired = []

    @resumable.effect(key="k")
    def charge():
        fired.append(1)
        own.kill()
        restart.start()
        return "paid"

    with type(server)() as own:
        restart = threading.Timer(0.3, own.start)
        resumable.configure(own.url)
        assert charge() == "paid"
        restart.join()
        assert (charge(), fired, resumable.pending()) == ("paid", [1], [])


def test_a_result_that_cannot_be_recorded_is_handed_over(proxy, monkeypatch):
    monkeypatch.setattr(commits, "_RESEND_OUTCOME_FOR", 0)
    resumable.configure(servers.with_options(proxy.url, lease=1))

    @resumable.effect(key="k")
    def charge():
        proxy.down = True
        proxy.cut()
        return "paid"

    with pytest.raises(Unavailable) as caught:
        charge()
    assert caught.value.result == "paid"
    proxy.down = False
    with pytest.raises(resumable.InDoubt):
        charge()


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_only_an_effects_result_may_wait_for_the_next_sync(url, monkeypatch):
    from resumable._stores.postgres.link import PostgresLink

    synced, commit = [], PostgresLink.commit
    monkeypatch.setattr(
        PostgresLink, "commit", lambda link, batch: synced.append(batch.sync) or commit(link, batch)
    )
    resumable.configure(url)
    resumable.effect(key="k", name="charge")(lambda: 1)()
    assert synced == [True, False]
    resumable.fork_point(key="k", name="pick")(lambda: 1)()
    assert synced[2:] == [True, True]
    with resumable.run("r"):
        resumable.effect(key="in a run", name="charge")(lambda: 1)()
    assert synced[4:] == [True] * 4
    unkeyed = resumable.effect(name="mail")(lambda: 1)
    with resumable.run("unkeyed"):
        unkeyed(), unkeyed()
    assert synced[8:] == [True, True, False, True, False, True]
    resumable.effect(key="outer", name="outer")(lambda: unkeyed())()
    assert synced[14:] == [True, True, True, False]


@pytest.mark.parametrize("server", ["postgresql"], indirect=True)
def test_a_run_goes_on_after_its_receipts_have_expired(server, url, monkeypatch):
    monkeypatch.setattr(witnesses, "_TRUSTED_FOR", 0)  # as if the week had passed
    resumable.configure(url)
    act = resumable.effect(name="act")(lambda n: n)
    with admin(server) as db, resumable.run("r"):
        act(1)
        db.execute(f"DELETE FROM {namespace(url)}.receipts")
        act(2)
    assert [entry.result for entry in resumable.history("r")] == [1, 2]


@pytest.mark.parametrize("server", ["postgresql", "pgbouncer"], indirect=True)
def test_statements_are_prepared_only_in_a_session_of_our_own(server, url, opened):
    def prepared(link):
        link.read("a")
        return bool(link._query("SELECT FROM pg_prepared_statements"))

    def forget_then_read(link):
        if not forgotten:
            forgotten.append(link.read("a"))
            link._query("DEALLOCATE ALL")
        return link.read("a")

    store, forgotten = opened(url), []
    put(store, "a")
    assert store._server.ask(prepared) is isinstance(server, servers.Postgres)
    assert store._server.ask(forget_then_read).id == "a"


@pytest.mark.parametrize("server", ["postgresql", "pgbouncer"], indirect=True)
def test_plans_made_for_a_tiny_journal_fetch_only_the_rows_wanted(server, url, opened):
    ns = namespace(url)
    rows_read = f"""
        SELECT sum(pg_stat_get_xact_tuples_returned(oid))::text FROM pg_class
        WHERE relnamespace = '{ns}'::regnamespace AND relname ~ '^entries'
    """

    def indexed(id, version=0):
        return write(id, version, keys=(f"k{id}",))

    def cost(link):
        link._query("BEGIN")
        [(before,)] = link._query(rows_read)
        assert link.commit(Batch("sender", 1, [indexed("z", 1)], None, True)) is Verdict.APPLIED
        assert link.read("z").version == 2
        assert [row.id for row in link.range("k98", "l", 2)] == ["99", "z"]
        [(after,)] = link._query(rows_read)
        link._query("COMMIT")
        return int(after) - int(before)

    store = opened(url)
    assert store.commit([indexed("z")], SYNCED)
    with admin(server) as db:
        db.execute(f"ANALYZE {ns}.entries, {ns}.index_entries")
    assert store.commit([indexed("99")], SYNCED) and len(store.range("k", "l", 9)) == 2
    assert store.commit([indexed(str(n)) for n in range(99)], SYNCED)
    assert 0 < store._server.ask(cost) < 20


def test_no_setting_stays_in_a_session_that_a_pooler_gives_to_others(pgbouncer, opened):
    store = opened(servers.fresh(pgbouncer.url))
    assert put(store, "a") and store.read("a") and ids(store) == ["a"]
    changed = (
        "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'plan|scan|jit|lock'"
    )
    with admin(pgbouncer) as db:
        for _ in range(8):  # the pooler takes its sessions in turn
            assert db.execute(changed, prepare=False).fetchall() == []


def test_a_silent_server_is_not_awaited_for_ever(server, url, opened):
    store = opened(url)
    with admin(server) as client:

        def commit():
            batch = Batch("sender", 1, [write("a")], None, True)
            with pytest.raises(Unavailable, match="no answer"):
                store._server.ask(lambda link: link.commit(batch), resend_for=0, timeout=0.2)

        if isinstance(server, servers.Redis):
            client.client_pause(20_000, all=False)
            try:
                commit()
            finally:
                client.client_unpause()
        else:
            with client.transaction():
                client.execute(f"LOCK {namespace(url)}.receipts")
                commit()
    assert put(store, "b")


@pytest.mark.parametrize("server", ["redis"], indirect=True)
def test_a_deleted_key_is_not_an_absent_row(server, url, opened):
    store = opened(url)
    put(store, "a")
    with admin(server) as client:
        assert client.delete(f"{namespace(url)}:entry:a")
    for use in (lambda: store.read("a"), lambda: ids(store), lambda: put(store, "a")):
        with pytest.raises(Corrupt):
            use()


def test_a_forked_child_leaves_its_parents_connections_and_lease_alone(url, spawn, opened):
    code = """
        import gc
        from resumable._stores.remote import heartbeat
        heartbeat._LONGEST_PAUSE = 600  # keeps it off the link
        store = open_store(url + "&lease=3600")
        link, = store._server._idle
        if not os.fork():
            try:
                store.read("a")
            except errors.Unavailable:
                store.close()
                del store, link
                gc.collect()
                put(open_store(url), "child")
            sys.exit()
        os.wait()
        say(link.read("child").id, store.process())
        input()
    """
    parent = spawn(code, url)
    found, token = parent.hear().split()
    assert found == "child" and opened(url).alive(token)


def test_a_store_that_is_dropped_ends_its_heartbeat(url, opened):
    observer, store = opened(url), open_store(url)
    token = store.process()
    assert observer.alive(token)
    del store
    gc.collect()
    eventually(lambda: not observer.alive(token))


def test_the_clock_is_the_servers_and_needs_no_request(proxy, opened, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)
    store = opened(proxy.url)
    token = store.process()
    proxy.stop()
    assert store.now() == pytest.approx(real(), abs=2) and store.process() == token


def test_a_workflow_whose_arguments_no_longer_match_holds_up_no_other(url):
    class Money(int):
        pass

    resumable.configure(url)
    resumable.register(Money, encode=int, decode=Money)
    approve = resumable.interrupt(name="approve", answer=bool)(lambda: "?")
    flow = resumable.workflow(id="{order}", name="priced")(lambda order, price: approve())
    for order, price in [("a", Money(1)), ("b", 1)]:
        with pytest.raises(resumable.Paused) as paused:
            flow(order, price)
        resumable.answer(paused.value.questions[0].id, True)
    resumable.register(Money, encode=str, decode=Money)  # a later release
    with pytest.raises(resumable.Mismatch, match="price") as caught:
        resumable.recover()
    assert [(entry.run, entry.state) for entry in caught.value.result] == [("b", "done")]
