import time
from datetime import timedelta

import pytest
from fastapi import HTTPException

import resumable
from resumable import console
from resumable.console import _app
from resumable.testing import skip_time

YES = {"choice": "yes"}


@pytest.mark.parametrize(("method", "page"), [*_app._PAGES, ("GET", "x/y"), ("PUT", "link/x")])
def test_every_route_needs_a_login(ann, stranger, ask, method, page):
    asked = ask()
    fields = ann.form("", "answer")[1] | YES
    reply = stranger.request(method, f"{page}?id={asked.id}&part=prompt", data=fields)
    assert reply.status_code == 401 and "Pay 20?" not in reply.text
    assert asked.entry.state == "waiting"


async def by_header(request):
    return request.headers.get("x-user")


def to_login(request):
    raise HTTPException(303, headers={"Location": "/login"})


@pytest.mark.parametrize(
    ("authenticate", "status"),
    [
        (by_header, 200),
        (lambda request: by_header(request), 200),
        (lambda request: request.app.title, 200),
        (lambda request: "", 401),
        (lambda request: True, 500),
        (lambda request: False, 500),
        (lambda request: 1 / 0, 500),
        (to_login, 303),
    ],
)
def test_only_a_name_lets_someone_in(site, stranger, ask, authenticate, status):
    ask()
    page = stranger.get(site.mount(authenticate), headers={"x-user": "bo"}, follow_redirects=False)
    assert (page.status_code, "Pay 20?" in page.text) == (status, status == 200)
    assert page.headers.get("location") == ("/login" if status == 303 else None)


@pytest.mark.parametrize("secret", ["", "x" * 31, b"x" * 31, " " * 40, None])
def test_a_short_secret_is_refused(site, ask, secret):
    with pytest.raises(resumable.Invalid, match="32 random characters"):
        console.app(authenticate=by_header, secret=secret)
    with pytest.raises(resumable.Invalid, match="32 random characters"):
        site.link(ask().id, secret=secret)


def test_a_form_counts_only_from_its_own_person_and_site(person, ann, ask):
    asked = ask()
    url, fields = ann.form("", "answer")
    for token in ("", "é.é", person("bo").form("", "answer")[1]["csrf"]):
        assert ann.post(url, data=fields | YES | {"csrf": token}).status_code == 403
    for origin in ("cross-site", "same-site"):
        sent = ann.post(url, data=fields | YES, headers={"Sec-Fetch-Site": origin})
        assert sent.status_code == 403
    assert ann.get(url, params={"id": asked.id} | fields | YES).status_code == 404
    assert asked.entry.state == "waiting"
    ann.post(url, data=fields | YES, headers={"Sec-Fetch-Site": "same-origin"})
    assert asked.go_on() is True


def test_every_response_forbids_framing_caching_and_referrers(site, ann, stranger, ask):
    asked = ask()
    link = site.link(asked.id)
    replies = [ann.get(url) for url in ("", "nowhere", f"value?id={asked.id}&part=prompt")]
    replies += [stranger.get(url) for url in ("", link, "link/x")]
    replies += stranger.post(link, data=YES).history
    assert [one.status_code for one in replies] == [200, 404, 200, 401, 200, 404, 303]
    for headers in (one.headers for one in replies):
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")
        assert headers["x-content-type-options"] == "nosniff"


def test_a_body_that_is_too_large_or_unreadable_is_refused(site, stranger, ask):
    asked = ask(str)
    link, large = site.link(asked.id), b"value=" + b"x" * 2**20
    for body, status in (
        (large, 413),
        (iter([large]), 413),  # with no length given
        (b"value=%ff", 400),
        (b"value=a&value=b", 400),
        (b"a&" * 5000, 400),
    ):
        assert stranger.post(link, content=body).status_code == status
    stranger.post(link, data={"value": "x" * 1_000_000})
    assert len(asked.go_on()) == 1_000_000


def test_a_link_shows_one_question_and_takes_one_answer(site, stranger, ann, ask):
    asked, other = ask(), ask(prompt="Another secret")
    link = site.link(asked.id)
    for method in ("GET", "HEAD"):
        assert stranger.request(method, link, params=YES).status_code == 200
    page = ann.get(link, params={"id": other.id}).text
    assert "Pay 20?" in page and "Another" not in page and asked.run not in page
    assert asked.entry.state == "waiting"
    assert "Answered by lee" in ann.post(link, params={"id": other.id}, data=YES).text
    assert "no further answer" in stranger.get(link).text
    assert stranger.post(link, data={"choice": "no"}).status_code == 409
    assert (asked.go_on(), asked.entry.by, other.entry.state) == (True, "lee", "waiting")


def test_a_link_shows_no_arguments(site, stranger):
    approve = resumable.interrupt(answer=bool, name="approve")(lambda margin: "Pay?")
    with pytest.raises(resumable.Paused) as paused, resumable.run("r"):
        approve("private margin")
    link = site.link(paused.value.questions[0].id)
    for query in ("", "?part=arguments"):
        assert "private margin" not in stranger.get(link + query).text


def test_an_altered_link_is_not_valid(site, ann, stranger, ask):
    asked = ask()
    link = site.link(asked.id)
    for wrong in (
        link[:-3],
        f"{site.link(asked.id, by='boss').rpartition('.')[0]}.{link.rpartition('.')[2]}",
        site.link(asked.id, secret="y" * 32),
        f"link/{ann.form('', 'answer')[1]['csrf']}",
        "link/é",
        "link/",
    ):
        page = stranger.post(wrong, data=YES)
        assert page.status_code == 404 and "not valid" in page.text
    assert asked.entry.state == "waiting"


@pytest.mark.parametrize("has_links", [False, True])
def test_a_link_is_not_valid_for_the_same_question_in_another_journal(
    site, stranger, ask, has_links
):
    first = ask(run="order-1")
    link = site.link(first.id)
    resumable.configure("memory://")
    second = ask(run="order-1")
    if has_links:
        assert stranger.get(site.link(second.id)).status_code == 200
    assert first.id == second.id
    assert stranger.post(link, data=YES).status_code == 404
    assert second.entry.state == "waiting"


@pytest.mark.parametrize(
    ("end", "words"),
    [
        (lambda asked: resumable.cancel(asked.run), "was withdrawn"),
        (lambda asked: (setattr(asked, "prompt", "Pay 2000?"), asked.pause()), "was withdrawn"),
        (lambda asked: skip_time(61), "question has expired"),
    ],
    ids=["cancelled", "changed", "overdue"],
)
def test_a_link_to_a_closed_question_says_why(site, stranger, ask, end, words):
    asked = ask(timeout=60)
    link = site.link(asked.id)
    end(asked)
    for page in (stranger.get(link), stranger.post(link, data=YES)):
        assert page.is_client_error and words in page.text
        assert "<form" not in page.text and "2000?" not in page.text
    assert "done" not in [one.state for one in resumable.history(asked.run)]


@pytest.mark.parametrize("hour", [timedelta(hours=1), 3600, 3600.5])
def test_an_expired_link_shows_nothing_and_a_new_one_works(site, stranger, ask, monkeypatch, hour):
    asked, now = ask(), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 7200)
        old, good = (site.link(asked.id, expires=n * hour) for n in (1, 3))
    for page in (stranger.get(old), stranger.post(old, data={"choice": "no"})):
        assert page.status_code == 410 and "link has expired" in page.text
        assert "Pay 20?" not in page.text
    stranger.post(good, data=YES)
    assert asked.go_on() is True


@pytest.mark.parametrize(
    "options",
    [
        *({"base_url": url} for url in ("example.com", "http://a/?b", "http://a\n", None)),
        *({"expires": span} for span in (timedelta(0), 0, -1, None, True, "7")),
        *({"expires": span} for span in (float("nan"), float("inf"), 1_800_000_000)),
        *({"by": name} for name in ("", None)),
    ],
)
def test_a_link_that_could_not_work_is_not_made(site, ask, options):
    with pytest.raises(resumable.Invalid, match=next(iter(options))):
        site.link(ask().id, **options)


def test_only_a_question_has_a_link(site, doubt):
    for id in (doubt().id, "unknown"):
        with pytest.raises(resumable.Invalid, match="no question"):
            site.link(id)
