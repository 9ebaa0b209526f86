"""An owner that has been replaced starts nothing and erases nothing, and a verdict lasts."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import resumable
from resumable import NOT_DONE, Busy, InDoubt, pending, resolve
from resumable import _integration as kit
from resumable._format.rows import Durability
from resumable._runtime import journal as journals


@pytest.fixture
def elsewhere(monkeypatch):
    """Calls a function as another worker, to whom every owner looks dead."""

    def call(function):
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
            patch.setattr(journals.current(), "alive", lambda owner: False)
            return pool.submit(function).result()

    return call


@pytest.fixture
def cut_power(store, monkeypatch):
    """Moves to a journal that has only what was committed up to the last synced commit."""
    commit, synced, unsynced = store.commit, [], []

    def watched(writes, durability):
        if saved := commit(writes, durability):
            unsynced.append(writes)
            if durability is Durability.SYNCED:
                synced.extend(unsynced)
                unsynced.clear()
        return saved

    def cut():
        resumable.configure("memory://")
        for writes in synced:
            assert journals.current().store.commit(writes, Durability.SYNCED)

    monkeypatch.setattr(store, "commit", watched)
    return cut


def resolve_the_doubt(verdict):
    [doubt] = pending()
    resolve(doubt.id, verdict)


def test_a_late_result_leaves_a_newer_attempt_in_doubt(effect, elsewhere, fired):
    def try_again():
        resolve_the_doubt(NOT_DONE)
        with pytest.raises(TimeoutError):
            charge()

    @effect(key="k")
    def charge():
        fired.append("charge")
        if len(fired) > 1:
            raise TimeoutError
        elsewhere(try_again)
        return "late"

    with pytest.raises(InDoubt) as late:
        charge()
    assert late.value.result == "late"
    assert [(entry.id, entry.state) for entry in pending()] == [(late.value.id, "in_doubt")]
    with pytest.raises(InDoubt):
        charge()
    resolve_the_doubt("newer")
    assert (charge(), fired) == ("newer", ["charge", "charge"])


def test_a_late_result_settles_its_own_doubt(effect, elsewhere, fired):
    def try_again():
        with pytest.raises(InDoubt):
            charge()

    @effect(key="k")
    def charge():
        fired.append("charge")
        elsewhere(try_again)
        return "late"

    assert (charge(), charge(), pending(), fired) == ("late", "late", [], ["charge"])


@pytest.mark.parametrize("in_run", [False, True], ids=["alone", "in a run"])
@pytest.mark.parametrize("inner_key", [None, "k"], ids=["unkeyed", "keyed"])
@pytest.mark.parametrize("verdict", ["by hand", NOT_DONE], ids=["done", "not done"])
def test_no_effect_starts_inside_an_effect_that_was_resolved(
    effect, elsewhere, fired, verdict, inner_key, in_run
):
    verdicts = [verdict]

    @resumable.effect(key=inner_key)
    def post():
        fired.append("post")
        return "posted"

    @effect(key="k")
    def parcel():
        if verdicts:
            elsewhere(lambda: resolve_the_doubt(verdicts.pop()))
        return post()

    def work():
        with resumable.run("r") if in_run else contextlib.nullcontext():
            return parcel()

    with pytest.raises(Busy, match="post was not started"):
        work()
    assert fired == []
    assert (work(), fired) == (("posted", ["post"]) if verdict is NOT_DONE else ("by hand", []))


@pytest.mark.parametrize("how", ["step", "attempt", "record"])
@pytest.mark.parametrize("still_held", [True, False], ids=["held", "closed again"])
def test_no_step_starts_in_a_session_that_has_changed_hands(elsewhere, fired, how, still_held):
    def hold():
        return kit.blocking(kit.open_session("agent", "turn", run="thread"))

    def call_tool(session, who):
        async def tool():
            fired.append(who)
            return who

        arguments = (who, tool) if how == "record" else (tool,)
        return kit.blocking(getattr(session, how)("tool", "1", *arguments))

    old, new = hold(), elsewhere(hold)
    if not still_held:
        kit.blocking(new.close())
    with pytest.raises(Busy, match="tool was not started"):
        call_tool(old, "old")
    kit.blocking(old.close())

    new = new if still_held else hold()
    assert (call_tool(new, "new"), fired) == ("new", ["new"])
    kit.blocking(new.close())


def test_no_effect_starts_in_a_step_whose_session_has_changed_hands(elsewhere, send, fired):
    async def turn(meanwhile):
        async def tool():
            meanwhile()
            return send("mail")

        async with await kit.open_session("agent", "turn", run="thread") as session:
            return await session.step("tool", "1", tool)

    async def take_over():
        await (await kit.open_session("agent", "turn", run="thread")).close(paused=True)

    with pytest.raises(Busy, match="send was not started"):
        kit.blocking(turn(lambda: elsewhere(lambda: kit.blocking(take_over()))))
    assert fired == []
    assert (kit.blocking(turn(lambda: None)), fired) == ("mail#1", ["mail"])


@pytest.mark.parametrize(
    ("verdict", "result", "times"),
    [("by hand", "by hand", 1), (resumable.DONE, None, 1), (NOT_DONE, "charged", 2)],
    ids=["a result", "done", "not done"],
)
def test_a_resolution_survives_a_power_cut(cut_power, fired, verdict, result, times):
    @resumable.effect(key="k")
    def charge():
        fired.append("charge")
        if len(fired) == 1:
            raise TimeoutError
        return "charged"

    with pytest.raises(TimeoutError):
        charge()
    resolve_the_doubt(verdict)
    cut_power()
    assert pending() == []
    assert (charge(), len(fired)) == (result, times)


def test_a_redo_survives_a_power_cut(cut_power):
    replies = iter(["bad", "good"])
    reply = resumable.fork_point(name="reply")(lambda: next(replies))

    def program():
        with resumable.run("r"):
            return reply()

    assert program() == "bad"
    resumable.effect(key="any", name="other")(lambda: None)()  # its intent puts the reply on disk
    resumable.redo(resumable.history("r")[0].id)
    cut_power()
    assert program() == "good"
