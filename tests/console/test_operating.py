import contextlib
import html
import re
import subprocess
import sys
from datetime import datetime

import pytest
import servers
from proxy import Proxy

import resumable
from resumable._api import overview
from resumable.testing import skip_time


def listed(page):
    return re.findall(r'class="id" href="[^"]*">([^<]*)', page.text)


def following(client, page, words):
    found = re.search(rf'href="([^"]*)">{words}', page.text)
    return found and client.get(page.url.join(html.unescape(found[1])))


def test_empty_pages_say_what_to_do(ann):
    assert "it appears here" in ann.get("").text
    assert "Start a workflow" in ann.get("runs").text
    assert "No run matches" in ann.get("runs?q=x").text


def test_every_backend_serves_the_pages_and_takes_an_answer(journal, site, stranger, ann, ask):
    asked = ask(run="order-1")
    assert listed(ann.get("")) == listed(ann.get("runs?q=ord")) == ["order-1"]
    assert "Waiting for an answer" in ann.get("run?id=order-1").text
    stranger.post(site.link(asked.id), data={"choice": "yes"})
    assert asked.go_on() is True


@pytest.mark.parametrize(("typed", "result"), [("", None), ('{"id": 7}', {"id": 7})])
def test_what_happened_is_not_sent_again(ann, doubt, typed, result):
    payment = doubt()
    page = following(ann, ann.get(""), "Settle")
    assert all(text in page.text for text in (*payment.sent, "Oak &amp; Iron", "4380"))
    page = ann.submit(ann.form(page.url, "resolve"), {"verdict": "done", "result": typed})
    assert "Settled by ann" in page.text
    assert (payment.go_on(), payment.sent.total()) == (result, 1)


def test_what_did_not_happen_is_sent_again_once_that_is_confirmed(ann, doubt):
    payment = doubt()
    form = ann.form(f"entry?id={payment.id}", "resolve")
    assert "Are you sure" in ann.submit(form, {"verdict": "not_done"}).text
    assert ann.submit(form, {"verdict": "done", "result": "{oops"}).status_code == 422
    assert ann.submit(form).status_code == 400
    with pytest.raises(resumable.InDoubt):
        payment.go_on()
    assert "Settled by ann" in ann.submit(form, {"verdict": "not_done", "confirmed": "yes"}).text
    assert (payment.go_on(), payment.sent.total()) == ("paid", 2)


def test_a_verdict_on_one_attempt_does_not_settle_the_next(ann, doubt):
    payment = doubt()
    form = ann.form(f"entry?id={payment.id}", "resolve")
    resumable.resolve(payment.id, resumable.NOT_DONE, by="bo")
    late = ann.submit(form, {"verdict": "done"})
    assert late.status_code == 409 and "Settled by bo" in late.text
    payment.fail()
    assert ann.submit(form, {"verdict": "not_done", "confirmed": "yes"}).status_code == 409
    with pytest.raises(resumable.InDoubt):
        payment.go_on()
    assert payment.sent.total() == 2


@pytest.mark.parametrize(("verdict", "state"), [("done", "done"), ("not_done", "undone")])
def test_what_could_not_be_undone_is_kept_or_undone_by_hand(ann, verdict, state):
    with resumable.run("trip"):
        resumable.effect(name="send_ticket")(lambda: "sent")()
    with contextlib.suppress(resumable.ResumableError):
        resumable.rollback("trip")
    page = following(ann, ann.get(""), "Settle")
    assert "could not be undone" in page.text
    page = ann.submit(ann.form(page.url, "resolve"), {"verdict": verdict, "confirmed": "yes"})
    assert "by ann" in page.text
    assert (resumable.history("trip")[0].state, resumable.pending()) == (state, [])


def test_runs_are_searched_filtered_and_paged(ann, ask):
    @resumable.workflow(id="bill-{n}", name="console.bill")
    def bill(n):
        return n

    for n in range(60):
        bill(n)
        skip_time(1)
    ask(run="a b/c?&#")
    first = ann.get("runs?name=console.bill&state=done")
    second = following(ann, first, "Next page")
    assert listed(first) + listed(second) == [f"bill-{n}" for n in reversed(range(60))]
    assert not following(ann, second, "Next page")
    assert len(listed(ann.get("runs", params={"q": " bill-5 "}))) == 11
    assert "Pay 20?" in following(ann, ann.get("runs?state=waiting"), "a b/c").text


def test_the_inbox_is_paged(ann, ask):
    runs = [ask().run for _ in range(22)]
    first = ann.get("")
    assert listed(first) + listed(following(ann, first, "Show more")) == runs


@pytest.mark.parametrize(
    "url",
    [
        *("runs?state=odd", "runs?after=%00", "runs?q=%00", "?questions=%ff", "?stuck=x"),
        *("run", "run?id=%00", "run?id=x", "entry?id=", "entry?id=%E2%82%AC", "value?id=x", "a/b"),
    ],
)
def test_a_mistyped_address_gets_a_page_and_no_crash(ann, url):
    page = ann.get(url)
    assert page.status_code in (200, 400, 404) and "<h1>" in page.text


def test_a_timeline_shows_nested_calls_attempts_and_branches(ann):
    tries = []

    @resumable.fork_point(name="pick_tone")
    def tone():
        return "warm"

    @resumable.fork_point(name="draft")
    def draft(to):
        tries.append(to)
        if len(tries) == 1:
            raise ValueError("the model is busy")
        return f"a {tone()} letter"

    with pytest.raises(ValueError), resumable.run("mail"):
        draft("lee")
    assert re.search("is stuck.*the model is busy.*What to do", ann.get("run?id=mail").text, re.S)
    assert listed(ann.get("")) == ["mail"]
    with resumable.run("mail"):
        draft("lee")
    branch = resumable.fork(resumable.history("mail")[0].id, "a short note")
    page = ann.get("run?id=mail")
    order = r'"depth-0.*Draft.*Took.*2 attempts.*>lee<.*a warm letter.*"depth-1.*Pick tone'
    assert re.search(order, page.text, re.S)
    assert "A branch of" in following(ann, page, branch).text


def test_cancel_records_who_and_why(person, ann, ask):
    asked, bo = ask(), person("bo")
    late = bo.form(f"run?id={asked.run}", "cancel")
    page = ann.submit(ann.form(f"run?id={asked.run}", "cancel"), {"reason": "a duplicate"})
    assert "Cancelled by ann" in page.text and "a duplicate" in page.text
    assert bo.submit(late).status_code == 409
    with pytest.raises(resumable.Cancelled):
        asked.go_on()


@pytest.mark.parametrize("regardless", [False, True])
def test_a_run_that_went_on_is_shown_again_before_it_is_cancelled(ann, regardless):
    approve = resumable.interrupt(answer=bool, name="approve")(lambda step: f"Do step {step}?")

    def go_on():
        with pytest.raises(resumable.Paused) as paused, resumable.run("order"):
            for step in range(3):
                approve(step)
        return paused.value.questions[0].id

    first = go_on()
    stale = ann.form("run?id=order", "cancel")
    assert "regardless" not in ann.get("run?id=order").text
    resumable.answer(first, True)
    second = go_on()
    page = ann.submit(stale, {"reason": '"late"'})
    assert page.status_code == 409 and "has changed since" in page.text
    assert "Do step 1?" in page.text and 'value="&#34;late&#34;"' in page.text
    assert [one.id for one in resumable.pending()] == [second]

    fields = {"seen": re.findall(r'name="seen" value="([^"]*)"', page.text)[-1]}
    if regardless:
        assert 'type="checkbox" name="regardless"' in page.text
        resumable.answer(second, True)
        go_on()
        fields["regardless"] = "on"
    for _ in range(2):  # a double click
        assert "Cancelled by ann" in ann.submit(stale, fields).text
    assert resumable.pending() == []


def test_a_stale_page_does_not_cancel_a_threads_next_turn(ann, request):
    pytest.importorskip("langgraph")
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.types import Command, interrupt

    resumable.patch("langgraph")
    request.addfinalizer(resumable.unpatch)
    builder = StateGraph(dict).add_node("ask", lambda state: {"said": interrupt("Go?")})
    graph = builder.set_entry_point("ask").compile(InMemorySaver())
    thread = {"configurable": {"thread_id": "chat"}}
    graph.invoke({"turn": 1}, thread)
    (run,) = resumable.runs()
    stale = ann.form(f"run?id={run.run}", "cancel")
    graph.invoke(Command(resume="one"), thread)
    graph.invoke({"turn": 2}, thread)
    assert ann.submit(stale).status_code == 409
    assert graph.invoke(Command(resume="two"), thread) == {"said": "two"}


def test_an_awaited_event_is_sent_from_the_run(ann):
    def wait():
        with resumable.run("parcel"):
            return resumable.receive("delivered")

    with pytest.raises(resumable.Paused):
        wait()
    form = ann.form("run?id=parcel", "emit")
    wrong = ann.submit(form, {"value": "{oops"})
    assert wrong.status_code == 422 and "{oops</textarea>" in wrong.text
    ann.submit(form, {"value": "at the door"})
    assert wait() == "at the door"
    assert "By ann" in ann.get("run?id=parcel").text
    assert ann.submit(form, {"value": "lost"}).status_code == 409


@pytest.mark.parametrize("then", ["nothing", "effect", "answer", "cancel"])
def test_redo_is_offered_only_where_the_library_allows_it(ann, then):
    accounts = iter(["wrong", "right"])
    choose = resumable.fork_point(name="choose")(lambda: next(accounts))
    book = resumable.effect(name="book")(lambda: None)
    approve = resumable.interrupt(name="approve")(lambda: "Book it?")

    def go_on(*, books=False):
        with contextlib.suppress(resumable.Paused), resumable.run("expense"):
            choose()
            if books:
                book()
            elif then != "effect":
                approve()

    go_on()
    url = following(ann, ann.get("run?id=expense"), "Redo").url
    form = ann.form(url, "redo")
    {
        "nothing": lambda: None,
        "effect": lambda: go_on(books=True),
        "answer": lambda: resumable.answer(resumable.pending()[0].id, True),
        "cancel": lambda: resumable.cancel("expense"),
    }[then]()
    is_allowed = then == "nothing"
    assert [">Redo<" in ann.get(one).text for one in (url, "run?id=expense")] == [is_allowed] * 2
    assert ann.submit(form).status_code == (200 if is_allowed else 409)
    if is_allowed:
        assert "redone by ann" in ann.get("run?id=expense").text
        go_on()
    assert list(accounts) == ([] if is_allowed else ["right"])


@pytest.mark.parametrize("calls", [1, 2])
def test_after_a_verdict_it_says_whether_a_worker_will_go_on(ann, calls):
    sent = []

    @resumable.effect(name="pay")
    def pay():
        sent.append(1)
        if len(sent) == 1:
            raise TimeoutError("no reply")

    payout = resumable.workflow(id="payout", name="console.payout")(lambda: pay())
    for error in (TimeoutError, resumable.InDoubt)[:calls]:
        with pytest.raises(error):
            payout()
    form = ann.form(following(ann, ann.get("run?id=payout"), "Settle").url, "resolve")
    said = "worker will take it" if calls == 2 else "will not go on by itself"
    assert said in ann.submit(form, {"verdict": "not_done", "confirmed": "yes"}).text
    assert said in ann.get("run?id=payout").text
    resumable.recover()
    assert (len(sent), listed(ann.get(""))) == ((2, []) if calls == 2 else (1, ["payout"]))
    payout()
    assert len(sent) == 2


def test_an_answered_run_that_no_worker_can_take_says_so(ann, ask):
    asked = ask()
    assert "will not go on by itself" in ann.answer(asked.id, {"choice": "yes"}).text
    asked.go_on()
    assert "will not go on" not in ann.get(f"entry?id={asked.id}").text


def test_a_doubt_over_a_later_attempt_gives_the_whole_period_to_search(ann, doubt):
    payment = doubt()
    assert "sent at about" in ann.get(f"entry?id={payment.id}").text
    resumable.resolve(payment.id, resumable.NOT_DONE)
    skip_time(3 * 86_400)
    payment.fail()
    period = re.search("tried 2 times between(.*)", ann.get(f"entry?id={payment.id}").text)[1]
    first, last = map(datetime.fromisoformat, re.findall('datetime="(.*?)"', period))
    assert (last - first).days == 3


def test_a_question_in_a_branch_warns_that_both_may_be_carried_out(site, ann, stranger):
    amount = resumable.fork_point(name="amount")(lambda: 20)
    approve = resumable.interrupt(answer=bool, name="approve")(lambda amount: amount)
    refund = resumable.workflow(id="re~fund", name="console.twice")(lambda: approve(amount()))
    with pytest.raises(resumable.Paused):
        refund()
    assert "both may be" not in ann.get("").text
    with pytest.raises(resumable.Paused) as paused:
        resumable.resume(resumable.fork(resumable.history("re~fund")[0].id, 10))
    assert ann.get("").text.count("both may be") == 1
    linked = stranger.get(site.link(paused.value.questions[0].id)).text
    assert "both may be" in linked and "re~fund" not in linked


def test_in_a_long_run_a_choice_is_redone_from_its_own_page(ann, monkeypatch):
    monkeypatch.setattr("resumable._engine.redo.MOST_TRIED", 2)
    with resumable.run("long"):
        list(map(resumable.fork_point(name="pick")(lambda n: n), range(3)))
    page = ann.get("run?id=long")
    assert ">Redo<" not in page.text
    assert "redone by ann" in ann.submit(ann.form(following(ann, page, "Pick").url, "redo")).text


def test_a_long_run_lists_its_calls_on_request(ann, monkeypatch):
    monkeypatch.setattr("resumable._engine.overview.runs.MANY_CALLS", 2)
    pick = resumable.fork_point(name="pick")(lambda n: f"value {n}")
    for calls in (2, 3):
        with resumable.run(f"of-{calls}"):
            list(map(pick, range(calls)))
    assert "value 1" in ann.get("run?id=of-2").text
    page = ann.get("run?id=of-3")
    assert "value 1" not in page.text and "value 2" in following(ann, page, "Show its calls").text


def test_it_says_when_no_worker_takes_answered_work(ann):
    approve = resumable.interrupt(answer=bool, name="approve")(lambda: "Pay?")
    refund = resumable.workflow(id="refund", name="console.refund")(lambda: approve())
    with pytest.raises(resumable.Paused) as paused:
        refund()
    skip_time(30)
    assert "no worker" not in ann.get("").text
    ann.answer(paused.value.questions[0].id, {"choice": "yes"})
    skip_time(30)
    assert "no worker" in ann.get("").text
    resumable.recover()
    assert "no worker" not in ann.get("").text


def test_a_journal_that_is_down_gets_a_page_until_it_is_back(
    site, ann, stranger, ask, redis_server, _closing_stores
):
    with Proxy(servers.fresh(redis_server.url)) as proxy:
        resumable.configure(proxy.url)
        link = site.link(ask().id)
        proxy.down = True
        resumable.configure(proxy.url)  # one that is open would first try again for 5 seconds
        for page in (ann.get(""), stranger.get(link)):
            assert page.status_code == 503 and "journal cannot be reached" in page.text
            assert redis_server.password not in page.text
        assert str(proxy.port) not in page.text
        proxy.down = False
        assert "Pay 20?" in ann.get("").text


@pytest.fixture
def meanwhile(monkeypatch):
    """Gives a way to make something happen just after the console has next read an entry."""

    def after_reading(happen):
        read = overview.entry

        def entry(id):
            monkeypatch.setattr(overview, "entry", read)
            item = read(id)
            happen()
            return item

        monkeypatch.setattr(overview, "entry", entry)

    return after_reading


@pytest.mark.parametrize("verdict", ["done", "not_done"])
def test_a_verdict_in_flight_does_not_settle_the_next_attempt(ann, doubt, meanwhile, verdict):
    payment = doubt()
    form = ann.form(f"entry?id={payment.id}", "resolve")
    meanwhile(lambda: (resumable.resolve(payment.id, resumable.NOT_DONE), payment.fail()))
    page = ann.submit(form, {"verdict": verdict, "confirmed": "yes"})
    assert page.status_code == 409 and "has changed" in page.text
    with pytest.raises(resumable.InDoubt):
        payment.go_on()
    assert payment.sent.total() == 2


def test_a_redo_in_flight_does_not_drop_the_next_value(ann, meanwhile):
    accounts = iter(["wrong", "right"])
    choose = resumable.fork_point(name="choose")(lambda: next(accounts))

    def go_on():
        with resumable.run("expense"):
            return choose()

    go_on()
    id = resumable.history("expense")[0].id
    form = ann.form(f"entry?id={id}", "redo")
    meanwhile(lambda: (resumable.redo(id), go_on()))
    assert (ann.submit(form).status_code, go_on()) == (409, "right")


def test_an_answer_in_flight_does_not_cover_the_next_prompt(ann, ask, meanwhile):
    asked = ask()
    form = ann.form(f"entry?id={asked.id}", "answer")
    asked.prompt = "Pay 2,000?"
    meanwhile(asked.pause)
    assert ann.submit(form, {"choice": "yes"}).status_code == 409
    assert asked.pause() != asked.id


def test_the_payment_of_a_killed_process_is_settled(ann):
    code = (
        "import os, resumable\n"
        "with resumable.run('payout'):\n"
        "    resumable.effect(name='pay')(lambda: os.kill(os.getpid(), 9))()"
    )
    subprocess.run([sys.executable, "-c", code], check=False, timeout=60)
    form = ann.form(following(ann, ann.get(""), "Settle").url, "resolve")
    assert "Settled by ann" in ann.submit(form, {"verdict": "done"}).text


def test_a_run_that_goes_on_during_the_request_is_not_cancelled(ann, ask, monkeypatch):
    asked, read = ask(), overview.run
    form = ann.form(f"run?id={resumable.runs()[0].run}", "cancel")

    def run(id):
        monkeypatch.setattr(overview, "run", read)
        view = read(id)
        with pytest.raises(resumable.Paused):
            asked.go_on()
        return view

    monkeypatch.setattr(overview, "run", run)
    page = ann.submit(form)
    assert page.status_code == 409 and "has changed since" in page.text
    assert [one.state for one in resumable.runs()] == ["waiting"]
