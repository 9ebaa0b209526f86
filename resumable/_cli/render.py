"""A record as JSON data, and that data as lines for people."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from .._entries import DONE, FAILED, Effect, EventWait, Failure, Question, Record, Run, Timer, Wait
from .._format.values import plain
from .output import say, when

_BRIEF = 200
_DETAILS = ("by", "origin", "deadline", "expects", "replaced_by", "failed_call", "idempotency_key")


def summary(record: Record) -> dict[str, Any]:
    """The keys are the same for every record, except that absent values have none."""
    data = {
        **{name: getattr(record, name) for name in ("id", "run", "kind", "name", "state", "key")},
        **{name: getattr(record, name) for name in ("attempts", "created", "updated", "pruned")},
        **dict.fromkeys(_DETAILS),
        "omitted": [],
        "withdrawn": isinstance(record, Wait) and record.is_withdrawn,
        **record.details(),
        "events": [{"time": time, "text": text} for time, text in record.events if text],
    }
    # A failure's result is the exception in its stored form. Its event says the same, readably.
    result = None if isinstance(record, Failure) else record.result
    values = {"args": record.args, "prompt": record.prompt, "result": result}
    return data | {name: plain(text) for name, text in values.items() if text is not None}


def say_entry(
    data: dict[str, Any], depth: int = 0, *, brief: bool, run: bool = False, forgotten: bool = False
) -> None:
    indent = "    " * depth
    state = data["state"].replace("_", " ")
    if data["kind"] == Failure.kind:
        state = "handled" if data["state"] == DONE else "no longer replayed"
    elif data["withdrawn"]:
        state = "withdrawn"
    if data["kind"] == Run.kind:
        title = f"run {data['run']}" + (f" ({data['name']})" if data["name"] else "")
    else:
        title = f"{data['kind']} {data['name']}".rstrip()
    say(f"{indent}{when(data['created'])}  {title}  [{state}]  {data['id']}")
    for label, text in _details(data, brief, run, forgotten):
        say(f"{indent}  {label + ':':<17}{text}")


def _details(
    data: dict[str, Any], brief: bool, run: bool, forgotten: bool
) -> Iterator[tuple[str, str]]:
    def shown(value: Any, brief: bool = brief) -> str:
        text = json.dumps(value, ensure_ascii=False)
        return (
            f"{text[:_BRIEF]}... ({len(text):,} in all)" if brief and len(text) > _BRIEF else text
        )

    kind = data["kind"]
    if run and kind != Run.kind and data["run"] is not None:
        yield "run", data["run"]
    for label, name in (("forked from", "origin"), ("key", "key"), ("call", "failed_call")):
        if data[name] is not None:
            yield label, data[name]
    if data.get("args") and kind != EventWait.kind:  # whose argument is its key
        yield "arguments", ", ".join(f"{n}={shown(value)}" for n, value in data["args"].items())
    if data["omitted"]:
        yield "not stored", ", ".join(data["omitted"])
    if "prompt" in data:  # in full, since an answer approves all of it
        yield "prompt", shown(data["prompt"], False)
    if data["expects"]:
        yield "answer type", data["expects"]
    if data["deadline"] is not None and not data["withdrawn"]:
        expired = data["state"] == FAILED and not data["replaced_by"]
        label = "due" if kind in (Run.kind, Timer.kind) else "expired" if expired else "deadline"
        yield label, when(data["deadline"])
    if "result" in data:
        by = f" by {data['by']}" if data["by"] else ""
        yield "answer" if kind == Question.kind else "result", shown(data["result"]) + by
    if data["replaced_by"]:
        yield "asked again as", data["replaced_by"]
    if data["idempotency_key"]:
        yield "idempotency key", data["idempotency_key"]
    if data["attempts"] > 1 or kind == Effect.kind:
        yield "attempts", str(data["attempts"])
    for event in data["events"]:
        yield "event", f"{when(event['time'])} {event['text']}"
    if forgotten:
        yield "forgotten", "its values were erased"
    elif data["pruned"]:
        yield "pruned", "its values were dropped"
    for awaited in data.get("waits_for", ()):
        yield "waits for", describe_wait(awaited)
    if data.get("error"):
        yield "stuck", data["error"]
    if data.get("advice"):
        yield "to go on", data["advice"]


def describe_wait(data: dict[str, Any]) -> str:
    """What a run waits for, and the command that gives it."""
    until = "" if data["deadline"] is None else f" until {when(data['deadline'])}"
    if data["kind"] == Timer.kind:
        return f"a timer{until}"
    if data["kind"] == EventWait.kind:
        return f"the event {data['key']!r}{until}: resumable emit {shlex.quote(data['key'])} VALUE"
    if data["kind"] == Question.kind:
        return f"an answer to {data['name']}{until}: resumable answer {data['id']} VALUE"
    return f"a verdict on {data['name']}: resumable resolve {data['id']} --done | --not-done"
