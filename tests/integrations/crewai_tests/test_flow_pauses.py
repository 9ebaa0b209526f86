import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from integrations.crewai_tests.flow_apps import (  # noqa: F401
    Inbox,
    Shop,
    act,
    acts,
    die_once,
    fail_once,
    folder,
    killed,
)

# isort: split
from crewai import BaseLLM
from crewai.events import crewai_event_bus
from crewai.events.types import flow_events
from crewai.flow import Flow, and_, human_feedback, listen, or_, router, start
from crewai.flow.async_feedback import HumanFeedbackPending, PendingFeedbackContext
from crewai.flow.persistence import persist

import resumable
from resumable import AlreadyAnswered, effect, interrupt

pytestmark = pytest.mark.usefixtures("folder", "patched")
ID = {"id": "order-1"}


@interrupt(answer=str)
def approve(what):
    return f"Send {what}?"


def approval(kind, between=lambda: None):
    @persist()
    class Approval(Shop):
        @start()
        def draft(self):
            self.state.total += 1
            return act("draft")

        if kind == "feedback":

            @listen(draft)
            @human_feedback(message="Send draft?", provider=Inbox())
            def review(self, draft):
                self.state.total += 10
                return draft

        elif kind == "inside":

            @listen(draft)
            def review(self, draft):
                self.state.total += 10
                return approve(draft)

        else:

            @interrupt(answer=str)
            @listen(draft)
            def review(self, draft):
                return f"Send {draft}?"

        @listen(review)
        def send(self, review):
            between()
            return f"{act(getattr(review, 'feedback', review))} {self.state.total % 10}"

    return Approval


def sent():
    return acts().replace(" ask", "")


kinds = pytest.mark.parametrize("kind", ["feedback", "inside", "on"])


@kinds
def test_one_answer_and_a_fork_for_another(kind):
    flow = approval(kind)
    for _ in range(2):
        pause = flow().kickoff(ID)
        assert isinstance(pause, HumanFeedbackPending) and pause.context.message == "Send draft?"
    assert len(resumable.pending()) == 1 and acts().count("ask") == (kind == "feedback")

    loaded = [flow.from_pending("order-1") for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda one: one.resume("yes"), loaded)) == ["yes 1"] * 3
    assert [one.state.total for one in loaded] == [1 if kind == "on" else 11] * 3
    with pytest.raises(AlreadyAnswered):
        flow.from_pending("order-1").resume("no")
    assert sent() == "draft yes"

    for _ in range(2):
        with resumable.forking():
            assert asyncio.run(flow.from_pending("order-1").resume_async("no")) == "no 1"
    assert flow().kickoff(ID) == "yes 1"
    assert sent() == "draft yes no" and resumable.pending() == []


@kinds
def test_an_answer_from_the_journal(kind):
    flow = approval(kind)
    flow().kickoff(ID)
    resumable.answer(resumable.pending()[0].id, "yes")
    with pytest.raises(AlreadyAnswered):
        flow.from_pending("order-1").resume("no")
    assert (last := flow()).kickoff(ID) == "yes 1"
    assert last.persistence.load_pending_feedback("order-1") is None
    assert sent() == "draft yes"


@kinds
def test_killed_after_the_answer(kind):
    flow = approval(kind, die_once)
    flow().kickoff(ID)
    killed(lambda: flow.from_pending("order-1").resume("yes"))
    assert flow.from_pending("order-1").resume("yes") == "yes 1"
    assert sent() == "draft yes"


def test_a_random_id_pauses_and_is_found_again():
    flow = approval("feedback")
    with resumable.run("a"):
        first = flow().kickoff()
    with resumable.run("a"):
        again = flow().kickoff()
    assert (again.context.flow_id, again.callback_info) == (first.context.flow_id, {"ticket": 7})
    assert flow.from_pending(first.context.flow_id).resume("yes") == "yes 1"
    with resumable.run("a"):
        assert flow().kickoff() == "yes 1"
    assert acts() == "draft ask yes"


def test_a_new_turn_withdraws_the_old_question():
    flow = approval("inside")
    flow().kickoff(ID)
    (old,) = resumable.pending()
    flow().kickoff({**ID, "note": "changed"})
    (new,) = resumable.pending()
    assert new.id != old.id


def test_a_pause_stored_before_the_patch():
    flow = approval("feedback", fail_once)
    resumable.unpatch()
    flow().kickoff(ID)
    resumable.patch("crewai")
    with pytest.raises(ConnectionError):
        flow.from_pending("order-1").resume("yes")
    assert flow.from_pending("order-1").resume("yes") == "yes 1"
    assert acts() == "draft ask yes"
    with pytest.raises(ValueError, match="No pending feedback"):
        flow.from_pending("unknown")


def test_parallel_pauses_all_count():
    class Two(Shop):
        @start()
        @human_feedback(message="Legal?", provider=Inbox())
        def legal(self):
            return act("legal")

        @start()
        def money(self):
            return approve("money")

        @listen(and_(legal, money))
        def send(self):
            return act("send")

    first = Two().kickoff(ID)
    assert len(resumable.pending()) == 2
    second = Two.from_pending("order-1").resume("fine")
    assert {first.context.message, second.context.message} == {"Legal?", "Send money?"}
    assert Two.from_pending("order-1").resume("yes") == "send"
    assert acts() == "legal ask send"


def test_an_interrupt_in_a_conversation():
    @persist()
    class Chat(Flow):
        conversational = True
        _skip_auto_memory: bool = True

        def route_turn(self, context):
            return act("order")

        @listen("order")
        def take(self):
            return f"Noted: {approve('it')}"

    assert isinstance(Chat().handle_turn("hi", session_id="s"), HumanFeedbackPending)
    assert (flow := Chat.from_pending("s")).resume("yes") == "Noted: yes"
    assert [message.content for message in flow.state.messages] == ["hi", "Noted: yes"]
    assert isinstance(Chat().handle_turn("hi", session_id="s"), HumanFeedbackPending)
    assert acts() == "order order"


def test_feedback_that_names_no_outcome_can_be_given_again():
    class Picky(BaseLLM):
        def call(self, *args, **kwargs):
            return "accept"

    class Review(Shop):
        @start()
        @human_feedback(message="Good?", emit=["accept"], llm=Picky(model="m"), provider=Inbox())
        def write(self):
            return "text"

        @listen("accept")
        def publish(self, review):
            return act(review.feedback)

        async def _finalize_human_feedback(self, **options):
            return await super()._finalize_human_feedback(**options | {"llm": Picky(model="m")})

        def _collapse_to_outcome(self, feedback, outcomes, llm):
            return "accept" if feedback == "fine" else None

    Review().kickoff(ID)
    with pytest.raises(ValueError, match="Could not classify"):
        Review.from_pending("order-1").resume("hmm")
    assert Review.from_pending("order-1").resume("fine") == "fine"
    assert acts() == "ask fine"


class Reader(BaseLLM):
    def supports_function_calling(self):
        return False

    def call(self, *args, **kwargs):
        return "redo" if act("read") and "ask read redo" not in acts() else "accept"


class Desk:
    def request_feedback(self, context, flow):
        return act("ask")


def test_a_blocking_provider_and_the_outcome_are_asked_once_a_round():
    class Review(Shop):
        @start("rewrite")
        @human_feedback(
            message="Good?", emit=["redo", "accept"], llm=Reader(model="m"), provider=Desk()
        )
        def write(self):
            return "text"

        @router("redo")
        def again(self):
            fail_once()
            act("redo")
            return "rewrite"

        @listen("accept")
        def publish(self):
            return len(self.human_feedback_history)

    with pytest.raises(ConnectionError):
        Review().kickoff(ID)
    assert Review().kickoff(ID) == 2
    assert acts() == "ask read redo ask read"


def test_ask_is_answered_once_a_call_and_from_either_side():
    class Person:
        def request_input(self, message, flow, metadata=None):
            if message == "Colour?":
                die_once()
            return f"{act('ask')}{len(acts().split())}"

    @effect
    def order(*choices):
        return act("/".join(choices))

    class Form(Shop):
        @start()
        def fill(self):
            return order(self.ask("Size?"), self.ask("Size?"), self.ask("Colour?"))

    killed(lambda: Form(input_provider=Person()).kickoff(ID))
    (question,) = resumable.pending()
    resumable.answer(question.id, "red")
    assert Form(input_provider=Person()).kickoff(ID) == "ask1/ask2/red"
    assert acts() == "ask ask ask1/ask2/red"


def test_an_ask_that_got_no_reply_is_asked_again():
    class Person:
        def request_input(self, message, flow, metadata=None):
            fail_once()
            return "large"

    class Form(Shop):
        @start()
        async def fill(self):
            return self.ask("Size?").upper()

    with pytest.raises(AttributeError):
        Form(input_provider=Person()).kickoff(ID)
    assert resumable.pending() == []
    assert Form(input_provider=Person()).kickoff(ID) == "LARGE"


def test_results_and_events_are_as_on_stock():
    @persist()
    class Whole(Shop):
        @start("again")
        def count(self):
            self.state.total += 1
            return self.state.total

        @router(count)
        async def check(self, total):
            return "again" if total < 2 else "enough"

        @listen(or_("enough", "never"))
        @human_feedback(message="First?", provider=Inbox())
        def first(self):
            return {"total": self.state.total}

        @listen(first)
        @human_feedback(message="Second?", provider=Inbox())
        def second(self, review):
            return [review.feedback, review.output]

        @listen(second)
        def end(self, review):
            return review.feedback, review.output, self.state.note

    def play(id):
        seen = []
        with crewai_event_bus.scoped_handlers():
            for kind in vars(flow_events).values():
                if isinstance(kind, type) and issubclass(kind, flow_events.FlowEvent):
                    crewai_event_bus.on(kind)(lambda _, event: seen.append(event))
            results = [Whole().kickoff({"id": id}).context.method_output]
            (flow := Whole.from_pending(id)).state.note = "edited"
            results += [flow.resume("one").context.message, flow.resume("two")]
            crewai_event_bus.flush()
        seen.sort(key=lambda event: event.timestamp)
        return results, [(event.type, getattr(event, "method_name", "")) for event in seen]

    patched = play("patched")
    resumable.unpatch()
    assert patched == play("stock")
    assert patched[0][-1] == ("two", ["one", {"total": 2}], "edited") and len(patched[1]) > 20


def test_a_branch_keeps_what_its_method_did_before_the_question():
    mail = effect(name="mail")(act)

    class Twice(Shop):
        @start()
        def review(self):
            mail("notify")
            first = mail(approve("draft"))
            return first, mail(approve("final"))

    first = Twice().kickoff(ID)
    Twice.from_pending("order-1").resume("a")
    assert Twice.from_pending("order-1").resume("b") == ("a", "b")
    with resumable.forking():
        for _ in range(2):
            assert Twice.from_pending("order-1").resume("c") == ("a", "c")
        (early := Twice())._pending_feedback_context = first.context
        assert early.resume("d").context.message == "Send final?"
        assert Twice.from_pending("order-1").resume("e") == ("d", "e")
        assert Twice.from_pending("order-1").resume("f") == ("d", "f")
    assert acts() == "notify a b c d e f"


def test_a_branch_keeps_a_method_that_finished_beside_the_question():
    class Beside(Shop):
        @start()
        def review(self):
            time.sleep(0.05)
            return approve("draft")

        @start()
        def reserve(self):
            time.sleep(0.3)
            act("reserve")

        @listen(and_(review, reserve))
        def close(self):
            act("close")

    Beside().kickoff(ID)
    Beside.from_pending("order-1").resume("yes")
    with resumable.forking():
        Beside.from_pending("order-1").resume("no")
    assert acts() == "reserve close close"


def test_a_method_may_pause_by_hand_through_an_effect():
    @effect(asks_first=True)
    def gate(flow_id):
        raise HumanFeedbackPending(PendingFeedbackContext(flow_id, "Hand", "review", "x", "Send?"))

    class Hand(Shop):
        @start()
        def review(self):
            gate(self.flow_id)

    assert Hand().kickoff(ID).context.message == "Send?"
    assert [one.state for one in resumable.pending()] == ["waiting"]
