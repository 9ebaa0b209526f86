"""Eight workers take orders while they, their connections and the server are killed."""

import contextlib
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
import servers
from faults.harness import assert_sound
from fleet import chaos_workers
from fleet.chaos_workers import KINDS, Shop

import resumable

RUNS, SERVER_KILLS = (2000, 10) if servers.THOROUGH else (100, 2)
WORKERS = 8
BACKLOG = 24
LEASE = 2


class Fleet:
    """The workers, each behind its own proxy, and what is done to them."""

    def __init__(self, stack, server, url, folder):
        self.server, self.chance, self.counts = server, random.Random(0), Counter()
        self.proxies = [stack.enter_context(servers.Proxy(url)) for _ in range(WORKERS)]
        self.cut_off = None  # a worker's proxy, and until when
        command = [sys.executable, chaos_workers.__file__, folder, *(p.url for p in self.proxies)]
        pipe = subprocess.PIPE
        self.parent = stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        )

    def strike(self):
        time.sleep(self.chance.uniform(0, 0.12))
        number = self.chance.randrange(WORKERS)
        proxy = self.proxies[number]
        if self.chance.random() < 0.5:
            print(number, file=self.parent.stdin, flush=True)
            assert int(self.parent.stdout.readline()) == -signal.SIGKILL
            self.counts["worker kills"] += 1
        elif not self.cut_off:
            self.cut_off = proxy, time.monotonic() + LEASE * 1.5
            proxy.lose_reply(stay_down=True)
            self.counts["partitions"] += 1
        else:
            self.chance.choice([proxy.cut, proxy.lose_request, proxy.lose_reply])()
        self.heal()

    def heal(self):
        if self.cut_off and time.monotonic() > self.cut_off[1]:
            self.cut_off = None
        for proxy in self.proxies:
            if not self.cut_off or proxy is not self.cut_off[0]:
                proxy.down = False

    def kill_server(self):
        time.sleep(self.chance.uniform(0, 0.05))
        self.server.kill()
        self.counts["server kills"] += 1
        time.sleep(LEASE * 1.1 if self.counts["server kills"] % 2 == 0 else 0)
        self.server.start()


def take_orders(fleet, shop):
    """Orders arrive in step with the faults, so a fast machine sees no fewer of them."""
    outages = {RUNS * (n + 1) // (SERVER_KILLS + 1) for n in range(SERVER_KILLS)}

    def wait_for_backlog(size):
        deadline = time.monotonic() + 120
        while len(waiting := [file.name for file in shop.queue.iterdir()]) > size:
            assert not shop.errors.exists(), shop.errors.read_text()
            assert time.monotonic() < deadline, f"stuck: {waiting}"
            fleet.heal()
            time.sleep(0.02)

    for number in range(RUNS):
        wait_for_backlog(BACKLOG)
        (shop.ledgers / str(number)).touch()
        (shop.queue / str(number)).touch()
        if number in outages:
            fleet.kill_server()
        elif number % 4:
            fleet.strike()
    wait_for_backlog(0)


def check_ledger(shop, order, result):
    terms, *receipts = result
    for kind, receipt in zip(KINDS, receipts, strict=True):
        fired = shop.noted(order, kind)
        assert (list(set(fired)) if kind == "idempotent" else fired) == [receipt], (order, kind)
    assert set(shop.noted(order, "terms")) <= {terms}, order
    assert shop.noted(order, "answer") in ([], [terms.split("/")[1]]), order
    assert set(shop.noted(order, "result")) <= {",".join(result)}, order


@pytest.mark.timeout(3600 if servers.THOROUGH else 300)
@pytest.mark.parametrize("backend", [servers.Postgres, servers.Redis], ids=["postgresql", "redis"])
def test_nothing_fires_twice_and_no_run_or_answer_is_lost(backend, tmp_path, monkeypatch):
    shop, started = Shop(tmp_path), time.monotonic()
    shop.queue.mkdir()
    shop.ledgers.mkdir()
    with backend() as server:
        url = servers.fresh(server.url, lease=LEASE)
        with contextlib.ExitStack() as stack:
            fleet = Fleet(stack, server, url, tmp_path)
            take_orders(fleet, shop)
        assert not shop.errors.exists(), shop.errors.read_text()
        counts = fleet.counts
        counts["cut connections"] = sum(proxy.cuts for proxy in fleet.proxies)
        counts["seconds"] = round(time.monotonic() - started)
        print(f"{RUNS} runs: {dict(counts)}")

        monkeypatch.setenv("RESUMABLE_URL", url)
        time.sleep(LEASE)  # until the last workers are known to be dead
        assert_sound()
        doubts = {entry.id: entry for entry in resumable.pending()}
        for order in map(str, range(RUNS)):
            before = [shop.noted(order, kind) for kind in KINDS]
            try:
                result = shop.checkout(order)
            except resumable.InDoubt as doubt:
                entry = doubts.pop(doubt.id)
                assert entry.state == "in_doubt" and entry.name in ("plain", "unkeyed")
                found = shop.noted(order, entry.name)
                resumable.resolve(entry.id, found[0] if found else resumable.NOT_DONE)
                counts["listed doubts"] += 1
                result = shop.checkout(order)
            else:
                assert before == [shop.noted(order, kind) for kind in KINDS], f"{order} unfinished"
            check_ledger(shop, order, result)
            counts["acknowledged answers"] += len(shop.noted(order, "answer"))
            counts["reconciled doubts"] += bool(shop.noted(order, "lookup"))
            counts["repeats under one key"] += len(shop.noted(order, "idempotent")) - 1
            counts["recoveries"] += len(shop.noted(order, "recovered"))
        assert doubts == {} and resumable.pending() == []
        assert_sound()

    print(f"After checking: {dict(counts)}")
    assert counts["server kills"] == SERVER_KILLS and counts["cut connections"] > RUNS / 20
    assert counts["acknowledged answers"] > RUNS / 2 > counts["listed doubts"]
