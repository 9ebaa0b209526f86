"""What the forms do. Each makes one call to the library, in the visitor's name."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from .._api import operating, overview, waiting
from .._api.question import answer as record_answer
from .._engine.declared import Verdict
from .._errors import AlreadyAnswered, Busy, Cancelled, Expired, Invalid
from .._format.values import parse_typed
from ._forms import form_for
from ._pages import entry_page, named_entry, version_of
from ._pages import run as run_page
from ._rendering import render
from ._visit import Refusal, Visit

_CHANGED = (
    "Nothing was done, because this has changed since you opened it. Here it is as it is now."
)


def answer(visit: Visit) -> Response:
    item = named_entry(visit)
    if item.kind != "question" or not _was_seen(visit, item):
        return _changed(visit, item)
    return answer_question(visit, item)


def answer_question(visit: Visit, item: overview.Item) -> Response:
    form, is_recorded, is_repeat = form_for(item), False, False
    try:
        value = form.read(visit.form)
        if not form.has_errors:
            is_recorded = record_answer(item.id, value, by=visit.person)
            is_repeat = not is_recorded
    except Invalid as error:
        form.refuse(error)
    except (AlreadyAnswered, Expired):
        pass  # the page below tells what became of the question
    if is_recorded:
        return _see(visit.entry_url(item.id))
    item = _reread(item)
    if is_repeat and item.by == visit.person:  # a double click
        return _see(visit.entry_url(item.id))
    if form.has_errors and "answer" in item.actions:
        return entry_page(visit, item, 422, form=form)
    return entry_page(visit, item, 409, problem="Your answer was not recorded.")


def resolve(visit: Visit) -> Response:
    item, verdict = named_entry(visit), visit.form.get("verdict")
    if not (item.actions & {"resolve", "keep"} and _was_seen(visit, item)):
        return _changed(visit, item)
    if verdict not in ("done", "not_done"):
        raise Invalid("Say whether it happened.")
    if verdict == "not_done" and visit.form.get("confirmed") != "yes":
        return render("confirm", visit, item=item, version_of=version_of)
    try:
        result = _typed(visit, "result") if verdict == "done" else Verdict.NOT_DONE
    except Invalid as error:
        return entry_page(visit, item, 422, error=str(error))
    try:
        overview.resolve(item, Verdict.DONE if result is None else result, visit.person)
    except (Invalid, Busy) as error:
        return entry_page(visit, _reread(item), 409, problem=str(error))
    return _see(visit.entry_url(item.id))


def emit(visit: Visit) -> Response:
    item = named_entry(visit)
    if "emit" not in item.actions or item.key is None:
        return _changed(visit, item)
    try:
        waiting.emit(item.key, _typed(visit, "value"), by=visit.person)
    except Invalid as error:
        return entry_page(visit, item, 422, error=str(error))
    except AlreadyAnswered as error:
        return entry_page(visit, _reread(item), 409, problem=str(error))
    return _see(visit.url("run", id=item.run))


def redo(visit: Visit) -> Response:
    item = named_entry(visit)
    if not _was_seen(visit, item):
        return _changed(visit, item)
    try:
        overview.redo(item, visit.person)
    except (Invalid, Busy, Cancelled) as error:
        return entry_page(visit, _reread(item), 409, problem=str(error))
    return _see(visit.url("run", id=item.run))


def cancel(visit: Visit) -> Response:
    id, reason = visit.query.get("id", ""), visit.form.get("reason", "").strip() or None
    view = overview.run(id)
    if view is None or "cancel" not in view.item.actions:
        is_cancelled = False
    elif visit.form.get("regardless"):  # a run that wakes every second is never as it was shown
        is_cancelled = operating.cancel(id, by=visit.person, reason=reason)
    elif not _was_seen(visit, view.item):
        return run_page(visit, 409, _CHANGED)
    else:
        try:
            is_cancelled = overview.cancel(view.item, visit.person, reason)
        except Invalid as error:
            return run_page(visit, 409, str(error))
    if not is_cancelled:
        view = overview.run(id)
        if view is None or (view.item.state, view.item.by) != ("cancelled", visit.person):
            raise Refusal(409, "Nothing was cancelled", "The run has already ended. See its page.")
    return _see(visit.url("run", id=id))


def _typed(visit: Visit, name: str) -> Any:
    text = visit.form.get(name, "").strip()
    return parse_typed(text, None) if text else None


def _was_seen(visit: Visit, item: overview.Item) -> bool:
    return visit.form.get("seen") == version_of(item)


def _reread(item: overview.Item) -> overview.Item:
    return overview.entry(item.id) or item


def _changed(visit: Visit, item: overview.Item) -> Response:
    return entry_page(visit, item, 409, problem=_CHANGED)


def _see(url: str) -> Response:
    return RedirectResponse(url, 303)
