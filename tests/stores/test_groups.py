"""Commits that share a transaction and an fsync each keep their own outcome."""

import asyncio
import gc
import random
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from stores.rows import ORDERED, SYNCED, posix

import resumable
from resumable import Invalid, Unavailable
from resumable._format import keyring
from resumable._format.rows import Row, Write
from resumable._runtime import journal as journals
from resumable._stores import group_commit
from resumable._stores.group_commit import GroupCommitter, Job
from resumable._stores.memory import MemoryStore
from resumable._stores.sqlite.connection import Connection


def write(id, expected=0, data=""):
    return Write(id, expected, Row(id, expected + 1, "", "", data))


def test_a_group_ends_as_its_batches_would_one_by_one(disk, opened):
    store, model, rng = opened(disk[0]), MemoryStore(), random.Random(7)

    def some_write():
        id = rng.choice("abcdef")
        row = model.read(id)
        expected = (row.version if row else 0) + rng.choice([0, 0, 0, 1])
        return write(id, expected, str(rng.random())) if rng.random() < 0.7 else Write(id, expected)

    seen = set()
    for _ in range(150):
        batches = [[some_write() for _ in range(rng.randint(1, 3))] for _ in range(4)]
        verdicts = store.commit_each(batches, [ORDERED] * 4)
        assert verdicts == [model.commit(writes, ORDERED) for writes in batches]
        assert store.scan(limit=9) == model.scan(limit=9)
        seen.update(verdicts)
    assert seen == {True, False}


def test_one_bad_batch_fails_alone(disk, opened):
    store = opened(disk[0])
    batches = [[write("a")], [write("b"), write("c", data="\udc80")], [write("d")]]
    first, second, third = store.commit_each(batches, [SYNCED] * 3)
    assert (first, type(second), third) == (True, Invalid, True)
    assert [row.id for row in store.scan(limit=9)] == ["a", "d"]


def test_a_refused_batch_is_not_counted_as_lost_rows(disk, opened):
    store = opened(disk[0])
    batches = [[write("a")], [write("b"), write("a")]]
    assert store.commit_each(batches, [SYNCED] * 2) == [True, False]
    assert not store.commit([write("c"), write("a")], SYNCED)
    assert store.commit([write("a", 1)], SYNCED)
    assert opened(disk[0]).read("a").version == 2


@pytest.fixture
def syncs(tmp_path, monkeypatch):
    """The ids that were on disk after each fsync. The first waits for others to queue."""
    resumable.configure(tmp_path / "journal.db")
    journal, done, sync_log = journals.current(), [], Connection.sync_log
    store = journal.store

    arrived, submit = [], GroupCommitter.submit

    def counted(committer, job):
        submit(committer, job)
        arrived.append(job)

    def slow(connection):
        deadline = time.monotonic() + 1
        while not done and len(arrived) < 15 and time.monotonic() < deadline:
            time.sleep(0.001)
        sync_log(connection)
        done.append({row.id for row in store.scan(limit=99)})

    monkeypatch.setattr(GroupCommitter, "submit", counted)
    monkeypatch.setattr(Connection, "sync_log", slow)
    return done


@pytest.mark.parametrize("callers", ["threads", "tasks"])
def test_callers_share_an_fsync_and_none_starts_before_it(syncs, callers):
    def body(order):
        return resumable.idempotency_key().partition("-")[0] in syncs[-1]

    async def body_async(order):
        return body(order)

    async def together():
        charge = resumable.effect(key="{order}", name="charge")(body_async)
        return await asyncio.gather(*map(charge, range(16)))

    if callers == "tasks":
        synced_first = asyncio.run(together())
    else:
        with ThreadPoolExecutor(16) as pool:
            charge = resumable.effect(key="{order}", name="charge")(body)
            synced_first = list(pool.map(charge, range(16)))
    assert synced_first == [True] * 16
    assert len(syncs) < 16


def test_a_failed_fsync_starts_no_effect_of_its_group(tmp_path, monkeypatch):
    resumable.configure(tmp_path / "journal.db")
    fired = []

    @resumable.effect(key="{order}")
    async def charge(order):
        fired.append(order)

    async def together():
        return await asyncio.gather(*map(charge, range(8)), return_exceptions=True)

    def fail(connection):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "sync_log", fail)
        errors = asyncio.run(together())
    assert {type(error) for error in errors} == {Unavailable} and not fired
    assert len(set(map(id, errors))) == 8
    asyncio.run(charge(8))
    assert fired == [8]


def test_nothing_relies_on_a_log_whose_fsync_failed(tmp_path, opened, monkeypatch):
    def fail(connection):
        raise OSError(5, "Input/output error")

    path = tmp_path / "journal.db"
    store = opened(str(path))
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Connection, "sync_log", fail)
        store.commit([write("a")], SYNCED)
    assert store.commit([write("b")], SYNCED)
    assert path.with_name("journal.db-wal").stat().st_size == 0
    assert store.commit([write("c")], SYNCED)
    assert path.with_name("journal.db-wal").stat().st_size > 0
    assert [row.id for row in store.scan(limit=9)] == ["a", "b", "c"]


@posix
def test_an_interrupted_caller_takes_its_waiting_commit_back(request):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)  # SIGINT may be ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, previous))
    inside, leave = threading.Semaphore(0), threading.Event()

    class Slow(MemoryStore):
        def commit(self, writes, durability):
            inside.release()
            leave.wait(30)
            return super().commit(writes, durability)

    def interrupt():
        while committer._jobs.empty():
            leave.wait(0.001)
        leave.wait(0.05)  # until the caller is waiting, and sure to be woken
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    store = Slow()
    committer = GroupCommitter(store)
    with ThreadPoolExecutor(3) as pool:
        for id in "ab":  # one commits by itself, and the other keeps the committer busy
            pool.submit(committer.commit, [write(id)], SYNCED)
            inside.acquire()
        with pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            committer.commit([write("withdrawn")], SYNCED)
        leave.set()
    assert committer.commit([write("c")], SYNCED)
    assert [row.id for row in store.scan(limit=9)] == ["a", "b", "c"]


def test_an_async_replay_that_follows_new_keys_tries_no_commit(tmp_path, monkeypatch):
    resumable.configure(tmp_path / "journal.db")
    store, fired, commits = journals.current().store, [], []
    commit = store.commit
    monkeypatch.setattr(store, "commit", lambda *args: commits.append(args) or commit(*args))

    @resumable.effect(key="{order}")
    async def charge(order):
        fired.append(order)
        return len(fired)

    async def one_by_one():
        return [await charge(order) for order in "abacbbd"]

    assert asyncio.run(one_by_one()) == [1, 2, 1, 3, 2, 2, 4]
    assert (fired, len(commits)) == (list("abcd"), 8)


def test_a_new_async_key_is_looked_up_on_the_way_to_its_commit(tmp_path, monkeypatch):
    resumable.configure(tmp_path / "journal.db")
    trips, submit = [], GroupCommitter.submit

    @resumable.effect(key="{order}")
    async def charge(order):
        return order

    asyncio.run(charge("first"))
    monkeypatch.setattr(GroupCommitter, "submit", lambda *args: trips.append(1) or submit(*args))
    assert asyncio.run(charge("second")) == "second"
    assert len(trips) == 2


def test_threads_that_mix_new_keys_and_replays_fire_each_key_once(tmp_path):
    resumable.configure(tmp_path / "journal.db")
    fired, orders = [], random.Random(3).choices(range(150), k=400)

    @resumable.effect(key="{order}")
    def charge(order):
        fired.append(order)
        return order

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(charge, orders)) == orders
    assert sorted(fired) == sorted(set(orders))


@pytest.mark.parametrize("caller", ["thread", "task"])
def test_a_replay_does_not_wait_for_a_commit_that_is_held_up(caller, tmp_path, monkeypatch):
    resumable.configure(tmp_path / "journal.db")
    inside, leave, fired = threading.Event(), threading.Event(), []

    def body(order):
        fired.append(order)
        return len(fired)

    async def body_async(order):
        return body(order)

    def stuck(connection):
        inside.set()
        assert leave.wait(30)

    declare = resumable.effect(key="{order}", name="charge")
    charge, charge_async = declare(body), declare(body_async)
    charge("old")
    monkeypatch.setattr(Connection, "sync_log", stuck)
    with ThreadPoolExecutor(1) as pool:
        new = pool.submit(charge, "new")
        inside.wait(30)
        assert (charge("old") if caller == "thread" else asyncio.run(charge_async("old"))) == 1
        assert not new.done()
        leave.set()
    assert (new.result(), fired) == (2, ["old", "new"])


def test_a_thread_that_has_left_its_group_keeps_no_other_asleep():
    woken = []
    jobs = [Job(lambda: None, partial(woken.append, name)) for name in "abc"]
    group_commit._deliver(jobs)  # nobody is there to wake the next
    assert set(woken) == set("abc")


@pytest.mark.parametrize("caller", ["thread", "task"])
def test_a_plain_record_replays_without_keys_after_a_refused_call(caller, tmp_path, monkeypatch):
    path, fired = tmp_path / "journal.db", []

    def body(order):
        fired.append(order)
        return order

    async def body_async(order):
        return body(order)

    def charge(order):
        if caller == "thread":
            return resumable.effect(key="{order}", name="charge")(body)(order)
        return asyncio.run(resumable.effect(key="{order}", name="charge")(body_async)(order))

    resumable.configure(path)
    charge("plain")
    with monkeypatch.context() as patch:
        patch.setenv(keyring.VARIABLE, keyring.generate())
        charge("encrypted")
    resumable.configure(path)
    with pytest.raises(Unavailable, match="is encrypted"):
        charge("new")
    assert charge("plain") == "plain"
    assert fired == ["plain", "encrypted"]


def test_a_committer_keeps_no_store_alive_and_leaves_no_dead_proxy():
    store = MemoryStore()
    committer, reference = GroupCommitter(store), weakref.ref(store)
    assert committer.commit([write("a")], SYNCED)
    del store
    gc.collect()
    assert reference() is None
    assert not [part for part in vars(committer).values() if isinstance(part, MemoryStore)]
