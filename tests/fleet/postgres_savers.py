"""Gives LangGraph's probes a PostgreSQL checkpointer and journal."""

import asyncio
import contextlib
import os
import secrets
import threading

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from servers import fresh, with_options


def new_schema(url):
    """A connection string for empty checkpoint tables."""
    schema = f"threads_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    url = with_options(url, options=f"-csearch_path={schema}")
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
    return url


@contextlib.contextmanager
def environment(folder):
    server = os.environ["PROBE_SERVER"]
    yield {
        "RESUMABLE_URL": fresh(server),
        "RESUMABLE_PROBE_CHECKPOINTER": f"{__name__}:{os.environ['PROBE_SAVER']}",
        "PROBE_THREADS": new_schema(server),
    }


def matching(asynchronous):
    saver = AsyncPostgresSaver if asynchronous else PostgresSaver
    return saver.from_conn_string(os.environ["PROBE_THREADS"])


def always_async(asynchronous):
    return matching(True) if asynchronous else _on_another_thread(matching(True))


@contextlib.contextmanager
def _on_another_thread(opening):
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield asyncio.run_coroutine_threadsafe(opening.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(opening.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
