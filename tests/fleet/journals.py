"""Fixtures for the tests of server backends, leases and refusals."""

import contextlib
import time
from urllib.parse import parse_qs

import pytest
import servers


@pytest.fixture(params=["postgresql", "redis"])
def server(request):
    return request.getfixturevalue(servers.FIXTURES[request.param])


@pytest.fixture
def url(server):
    return servers.fresh(server.url)


@pytest.fixture
def proxy(url):
    with servers.Proxy(url) as started:
        yield started


def namespace(url):
    return parse_qs(url.partition("?")[2])["namespace"][0]


@contextlib.contextmanager
def admin(server):
    """The driver's own client."""
    if isinstance(server, servers.Redis):
        import redis

        client = redis.Redis.from_url(server.url)
    else:
        import psycopg

        client = psycopg.connect(server.url, autocommit=True)
    with client:
        yield client


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
