"""Signed links, each good for one question, one prompt, one person and one journal."""

import hashlib
import math
import time
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

from itsdangerous import BadData

from .._api import overview
from .._api.declare import seconds
from .._errors import Invalid
from .._format.values import check_id
from ._signing import check_secret, signer
from ._visit import Refusal

_LIKE_A_TIMESTAMP = 1e9  # seconds: 31 years, which every time.time() since 2001 exceeds


class Grant(NamedTuple):
    """What a link's token holds. Whoever has the link can read it."""

    question: str
    prompt: str
    person: str
    journal: str
    expires: int


def link(
    question_id: str,
    *,
    base_url: str,
    secret: str | bytes,
    by: str,
    expires: float | timedelta = timedelta(days=7),
) -> str:
    """Return an address that shows one question and takes its answer, with no login.

    Opening it changes nothing. It stops working if the question's prompt changes.

    Args:
        question_id: The `id` of a question in this process's journal.
        base_url: Where people reach the console, such as "https://example.com/console".
        secret: The one that `app` was given.
        by: The person to whom it is sent. Their name is recorded with the answer.
        expires: How long it works, in seconds or as a timedelta.
    """
    key, person = check_secret(secret), check_id(by, "by")
    _check_base_url(base_url)
    lifetime = _lifetime(expires)
    item = overview.entry(check_id(question_id, "question id"))
    if item is None or item.kind != "question":
        raise Invalid(
            f"This journal has no question {question_id!r:.80}. `resumable pending` lists them."
        )
    journal = _short(overview.journal_id(create=True) or "")
    until = math.ceil(time.time() + lifetime)
    token = signer(key, "link").dumps(Grant(item.id, prompt_mark(item), person, journal, until))
    return f"{base_url.rstrip('/')}/link/{token}"


def _lifetime(expires: float | timedelta) -> float:
    lifetime = seconds(expires, "expires")
    if not lifetime:
        raise Invalid("expires must be more than zero, or the link would never work.")
    if lifetime >= _LIKE_A_TIMESTAMP and not isinstance(expires, timedelta):
        raise Invalid(
            f"expires is how long the link works, and {expires!r:.80} looks like a point in time. "
            "Give the seconds from now, or a timedelta."
        )
    return lifetime


def _check_base_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname)
    except (ValueError, AttributeError, TypeError):
        is_usable = False
    if not is_usable or any(c in "?#" or c.isspace() for c in url):
        raise Invalid(
            f"base_url must be the console's address, such as https://example.com/console, with "
            f"no query or spaces. It is {url!r:.80}."
        )


def prompt_mark(item: overview.Item) -> str:
    return _short(item.prompt.digest if item.prompt else "")


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def read_grant(secret: bytes, token: str) -> Grant:
    """Check all that can be checked without the journal."""
    try:
        grant = Grant(*signer(secret, "link").loads(token))
    except BadData:
        raise _not_valid() from None
    if time.time() >= grant.expires:
        raise Refusal(410, "This link has expired", "Ask whoever sent it for a new one.")
    return grant


def granted_question(grant: Grant) -> overview.Item:
    journal = overview.journal_id()
    if journal is None or _short(journal) != grant.journal:
        raise _not_valid()
    item = overview.entry(grant.question)
    if item is None or item.pruned:
        raise Refusal(410, "This question is closed", "It is over, and its record was cleared.")
    if prompt_mark(item) != grant.prompt:
        raise Refusal(
            410,
            "This question was withdrawn",
            "Its details have changed since this link was made. Ask for a new link.",
        )
    return item


def _not_valid() -> Refusal:
    return Refusal(
        404,
        "This link is not valid",
        "Check that you opened the whole address, or ask whoever sent it for a new one.",
    )
