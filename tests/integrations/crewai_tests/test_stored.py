"""A flow and a crew that release 0.1.0 left half done carry on, and nothing fires again."""

import pytest
from integrations.crewai_tests.flow_apps import Inbox, Shop, act, acts, folder  # noqa: F401

from integrations import stored

# isort: split
from crewai import Agent, BaseLLM, Crew, Task
from crewai.flow import human_feedback, listen, start
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.tools import tool

import resumable

pytestmark = [
    pytest.mark.usefixtures("folder", "patched"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


@resumable.effect
def send(what):
    return act(what)


@resumable.interrupt(answer=str)
def approve(amount):
    return f"Charge {amount}?"


def approval(store):
    @persist(store)
    class Approval(Shop):
        @start()
        def draft(self):
            self.state.total += 1
            return act("draft")

        @listen(draft)
        @human_feedback(message="Send draft?", provider=Inbox())
        def review(self, draft):
            return send("preview")

        @listen(review)
        def finish(self, review):
            return f"{act(review.feedback)} {self.state.total}"

    return Approval


class Model(BaseLLM):
    replies: list[str]

    def supports_function_calling(self):
        return False

    def call(self, *args, **kwargs):
        return self.replies.pop(0)


@tool
def charge(amount: int) -> str:
    """Charge the customer."""
    return act(f"charge-{amount}") if amount < 9 else send("hold") + send(approve(amount))


def bill(*replies):
    llm = Model(model="scripted", replies=replies)
    agent = Agent(role="clerk", goal="Work", backstory="None", llm=llm, tools=[charge])
    tasks = [Task(description=text, expected_output="Text", agent=agent) for text in ("A", "B")]
    with resumable.run("crew-1"):
        return Crew(agents=[agent], tasks=tasks).kickoff({"customer": "c-1"})


def write():
    approval(SQLiteFlowPersistence("flows.sqlite"))().kickoff({"id": "flow-1"})
    pay = 'Thought: next\nAction: charge\nAction Input: {"amount": %d}'
    with pytest.raises(resumable.Paused):
        bill(pay % 1, "Final Answer: first", pay % 2, pay % 9)


def test_a_stored_flow_and_a_stored_crew_carry_on():
    stored.restore("crewai")
    store = SQLiteFlowPersistence("flows.sqlite")
    assert approval(store).from_pending("flow-1", store).resume("yes") == "yes 1"
    assert approval(store)().kickoff({"id": "flow-1"}) == "yes 1"
    (question,) = resumable.pending()
    resumable.answer(question.id, "approved")
    assert [one.raw for one in bill("Final Answer: second").tasks_output] == ["first", "second"]
    assert (acts(), resumable.pending()) == ("yes approved", [])
