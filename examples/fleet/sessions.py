"""Chat histories. The SQLite file stands for the database that your replicas share."""

import contextlib
import json
import os
import sqlite3


def _execute(sql: str, *values: str) -> list[tuple]:
    with contextlib.closing(sqlite3.connect(os.environ["SESSIONS_DB"], timeout=30)) as db, db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS turns (position INTEGER PRIMARY KEY,"
            " session TEXT, request TEXT, messages TEXT, UNIQUE (session, request))"
        )
        return db.execute(sql, values).fetchall()


def load(session: str) -> list[dict]:
    turns = _execute("SELECT messages FROM turns WHERE session = ? ORDER BY position", session)
    return [message for (messages,) in turns for message in json.loads(messages)]


def save(session: str, request_id: str, messages: list[dict]) -> None:
    sql = "INSERT INTO turns (session, request, messages) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    _execute(sql, session, request_id, json.dumps(messages))
