"""The pages. Nothing here writes to the journal."""

from typing import Any

from starlette.responses import PlainTextResponse, Response

from .._api import overview
from ._forms import form_for
from ._links import prompt_mark
from ._rendering import render
from ._values import as_text
from ._visit import Refusal, Visit

_INBOX_PAGE = 20


def version_of(item: overview.Item) -> str:
    """What a form sends back, so that a decision covers only what its page showed."""
    return prompt_mark(item) if item.kind == "question" else f"{item.attempts}-{item.updated!r}"


def inbox(visit: Visit) -> Response:
    readers = {"questions": overview.questions, "doubts": overview.doubts, "stuck": overview.stuck}
    pages = {
        name: read(after=visit.query.get(name) or None, limit=_INBOX_PAGE)
        for name, read in readers.items()
    }
    return render(
        "inbox",
        visit,
        **pages,
        is_first_page=not any(visit.query.get(name) for name in readers),
        backlog=overview.backlog(),
        form_for=form_for,
        version_of=version_of,
    )


def runs(visit: Visit) -> Response:
    filters = {name: visit.query.get(name, "").strip() for name in ("q", "state", "name")}
    page = overview.runs(
        search=filters["q"],
        state=filters["state"] or None,
        name=filters["name"] or None,
        after=visit.query.get("after") or None,
    )
    return render("runs", visit, page=page, filters=filters, states=overview.STATES)


def run(visit: Visit, status: int = 200, problem: str = "") -> Response:
    id = visit.query.get("id", "")
    view = overview.run(id) if id.strip() else None
    if view is None:
        raise Refusal(404, "There is no such run", "It may have been pruned. Search under Runs.")
    after = visit.query.get("after") or None
    is_wanted = not view.is_long or after or visit.query.get("calls")
    timeline = overview.timeline(id, after=after) if is_wanted else None
    return render(
        "run", visit, status, view=view, timeline=timeline, version_of=version_of, problem=problem
    )


def entry(visit: Visit) -> Response:
    return entry_page(visit, named_entry(visit))


def value(visit: Visit) -> Response:
    return _whole_value(named_entry(visit), visit, ("prompt", "arguments", "result"))


def linked_question(visit: Visit, item: overview.Item) -> Response:
    if "part" in visit.query:
        return _whole_value(item, visit, ("prompt", "result"))
    return entry_page(visit, item, 410 if item.outcome else 200)


def named_entry(visit: Visit) -> overview.Item:
    id = visit.query.get("id", "")
    item = overview.entry(id) if id.strip() else None
    if item is None:
        raise Refusal(404, "There is no such entry", "It may have been pruned. See the inbox.")
    return item


def entry_page(visit: Visit, item: overview.Item, status: int = 200, **given: Any) -> Response:
    """`given` is what a refused action adds: its `problem`, and its `form` or field's `error`."""
    context = {"item": item, "version_of": version_of, "problem": "", "error": ""}
    if item.kind != "question":
        if item.actions & {"resolve", "keep"}:
            return render("doubt", visit, status, **context | given)
        return render("entry", visit, status, view=_run_after(item), **context | given)
    backlog = overview.backlog() if item.state == "done" and visit.is_signed_in else None
    form = form_for(item) if "answer" in item.actions else None
    view = _run_after(item) if visit.is_signed_in else None
    context |= {"form": form, "backlog": backlog, "view": view}
    return render("question", visit, status, **context | given)


def _run_after(item: overview.Item) -> overview.RunView | None:
    """Its run, if a person has decided it, since they need to know whether that was enough."""
    return overview.run(item.run) if item.by and item.run else None


def _whole_value(item: overview.Item, visit: Visit, parts: tuple[str, ...]) -> Response:
    part = visit.query.get("part", "")
    if part not in parts or (stored := getattr(item, part)) is None:
        raise Refusal(404, "There is no such value", "It may have been pruned.")
    return PlainTextResponse(as_text(stored.data).encode(errors="backslashreplace"))
