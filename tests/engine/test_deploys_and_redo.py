import contextlib
import contextvars

import pytest

import resumable
from resumable import Busy, Invalid, Mismatch, Paused, changed, history, pending, recover, redo
from resumable import _integration as kit


@resumable.interrupt(answer=bool)
def approve(what="it"):
    return f"Approve {what}?"


class TestChanged:
    @pytest.fixture
    def run(self, send):
        def run(id, version):
            with contextlib.suppress(Paused), resumable.run(id):
                send("draft")
                if version == "final" or (version == "guarded" and changed("fraud check")):
                    send("check")
                approve()
                if version != "old" and changed("survey"):
                    send("survey")

        return run

    def test_old_runs_skip_a_step_that_they_have_passed_and_get_one_still_to_come(self, run, fired):
        run("r", "old")
        with pytest.raises(Mismatch):
            run("r", "final")
        resumable.answer(pending()[0].id, True)
        run("r", "guarded"), run("r", "guarded")
        assert fired == ["draft", "survey"]

    def test_new_runs_take_it_and_the_guard_can_go(self, run, fired):
        run("r", "guarded"), run("r", "guarded"), run("r", "final")
        assert fired == ["draft", "check"]

    def test_a_finished_run_gains_nothing(self, run, fired):
        run("r", "old")
        resumable.answer(pending()[0].id, True)
        run("r", "old"), run("r", "guarded")
        assert fired == ["draft"]

    def test_a_branch_keeps_what_its_origin_saw(self, run, fired):
        run("r", "guarded")
        run(resumable.fork(pending()[0].id, True), "guarded")
        assert fired == ["draft", "check", "survey"]

    def test_keyed_calls_count_too(self):
        pay = resumable.effect(key="k")(lambda: None)
        with pytest.raises(ZeroDivisionError), resumable.run("r"):
            pay(), 1 / 0
        with resumable.run("r"):
            assert not changed("before")
            pay()
            assert changed("after")

    def test_a_name_keeps_its_value_once_replay_has_caught_up(self, send):
        with pytest.raises(ZeroDivisionError), resumable.run("r"):
            send("a"), 1 / 0
        with resumable.run("r"):
            assert not changed("step")
            send("a")
            assert (changed("step"), changed("other step")) == (False, True)
        with resumable.run("new"):
            assert changed("step")

    def test_it_needs_a_run(self):
        with pytest.raises(Invalid, match="outside any run"):
            changed("step")


class TestRedo:
    @pytest.fixture
    def reply(self):
        replies = iter(["bad", "worse", "good", "better"])
        return resumable.fork_point(name="reply")(lambda to: next(replies))

    def test_it_asks_again_for_that_and_for_what_followed(self, name, reply, send, fired):
        @resumable.workflow(id="w", name=name)
        def flow():
            send("before")
            second = reply(reply("start"))
            return send(second) if approve(second) else None

        with pytest.raises(Paused):
            flow()
        redo(history("w")[1].id, by="ann")
        assert pending() == []
        assert [run.state for run in recover()] == ["waiting"]
        [question] = pending()
        assert question.prompt == "Approve better?"
        resumable.answer(question.id, True)
        assert flow() == "better#2"
        kept = [(one.state, one.result) for one in history("w") if one.kind == "choice"]
        assert sorted(kept) == [
            ("done", "better"),
            ("done", "good"),
            ("undone", "bad"),
            ("undone", "worse"),
        ]

    def test_a_choice_that_holds_the_reply_is_made_again_too(self, reply):
        plan = resumable.fork_point(name="plan")(lambda: reply("a") + reply("b"))
        with resumable.run("r"):
            assert plan() == "badworse"
        redo(history("r")[2].id)
        with resumable.run("r"):
            assert plan() == "badgood"

    def test_an_effect_that_refused_the_reply_does_not_stand_in_the_way(self, reply, fired):
        @resumable.effect(fail_on=ValueError)
        def post(text):
            if text == "bad":
                raise ValueError
            fired.append(text)

        def program():
            with resumable.run("r"):
                post(reply("a"))

        with pytest.raises(ValueError):
            program()
        redo(history("r")[0].id)
        program()
        assert fired == ["worse"]

    def test_a_models_reply_in_a_session(self, fired):
        async def agent():
            async with await kit.open_invocation("agent", "") as session:
                ask = lambda: kit.call(lambda: fired.append(1) or len(fired))  # noqa: E731
                return await session.step("model", "", ask, passive=True)

        for expected in (1, 2):
            with resumable.run("r"):
                assert kit.blocking(agent()) == expected
            redo(next(one.id for one in history("r") if one.state == "done"))

    @pytest.mark.parametrize(
        "after", ["effect", "inner effect", "step", "child", "answer", "write"]
    )
    def test_it_is_refused_once_something_was_built_on_it(self, after, reply, send, store):
        follow = {
            "effect": lambda: send("a"),
            "inner effect": resumable.fork_point(name="outer")(lambda: send("a")),
            "step": resumable.workflow(name="step")(lambda: None),
            "child": resumable.workflow(id="child", name="child")(lambda: None),
            "answer": approve,
            "write": lambda: resumable.Shared("cells").update(a=1),
        }[after]
        with contextlib.suppress(Paused), resumable.run("r"):
            reply("a"), follow()
        for question in pending():
            resumable.answer(question.id, True)
        before = store.scan(limit=99)
        with pytest.raises(Invalid, match="came in or after it"):
            redo(history("r")[0].id)
        assert store.scan(limit=99) == before

    def test_so_is_a_models_reply_that_a_tool_call_followed(self, fired):
        async def agent():
            async with await kit.open_invocation("agent", "") as session:
                await session.step("model", "", lambda: kit.call(lambda: "pay"), passive=True)
                await session.step("tool", "", lambda: kit.call(lambda: fired.append("paid")))

        with resumable.run("r"):
            kit.blocking(agent())
        with pytest.raises(Invalid, match="came in or after it"):
            redo(next(one.id for one in history("r") if one.name == "model"))

    def test_so_is_anything_but_an_unkeyed_choice(self, send):
        with resumable.run("r"):
            send("a"), resumable.fork_point(key="k")(lambda: 1)()
        for entry in history("r"):
            with pytest.raises(Invalid, match="cannot be redone"):
                redo(entry.id)

    def test_it_waits_for_no_run(self, reply):
        with resumable.run("r"):
            reply("a")
            with pytest.raises(Busy):
                contextvars.Context().run(redo, history("r")[0].id)

    def test_a_branch_is_not_given_another_past(self, reply):
        def program(id):
            with resumable.run(id):
                return reply("a"), reply("b")

        program("r")
        branch = resumable.fork(history("r")[1].id, "other")
        redo(history("r")[0].id)
        assert program("r") == ("good", "better")
        with pytest.raises(Invalid, match="redone"):
            program(branch)

    def test_the_parent_of_a_redone_workflow_goes_on(self, name, reply):
        child = resumable.workflow(id="child", name=f"{name} child")(lambda: approve(reply("a")))
        with pytest.raises(Paused):
            resumable.workflow(id="parent", name=name)(lambda: child())()
        redo(history("child")[0].id), recover()
        resumable.answer(pending()[0].id, True), recover()
        assert [run.state for run in resumable.runs()] == ["done", "done"]

    def test_a_timer_after_it_gets_a_new_deadline(self, name, advance_clock):
        delays = iter([10**8, 3600])
        delay = resumable.fork_point(name="delay")(lambda: next(delays))
        with pytest.raises(Paused):
            resumable.workflow(id="w", name=name)(lambda: resumable.sleep(delay()))()
        redo(history("w")[0].id), recover(), advance_clock(3601)
        assert [run.state for run in recover()] == ["done"]
