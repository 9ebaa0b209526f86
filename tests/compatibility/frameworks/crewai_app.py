"""Flows with a long list in their state, which is stored as a chain of parts, and crews."""

from crewai import Agent, BaseLLM, Crew, Task
from crewai.flow import Flow, human_feedback, listen, start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.persistence import SQLiteFlowPersistence, persist
from crewai.tools import tool

import resumable

from .stored import crash, fire, long, prune


@resumable.effect
def send(what):
    return fire(what)


class Inbox:
    def request_feedback(self, context, flow):
        fire("ask")
        raise HumanFeedbackPending(context=context)


class Model(BaseLLM):
    """Calls the tool that the task names, and then repeats its result."""

    def supports_function_calling(self):
        return False

    def call(self, messages, *args, from_task, **kwargs):
        name = from_task.description
        if f"{name} done" in str(messages):
            return f"Final Answer: {fire(f'report {name}')}"
        return f"Thought: {fire(f'plan {name}')}\nAction: {name}\nAction Input: {{}}"


@tool
def pay() -> str:
    """Pay."""
    return f"{fire('pay')} done"


@tool
def mail() -> str:
    """Mail."""
    send("receipt")
    crash()
    fire("mailed")
    return "mail done"


def crew(*names):
    llm = Model(model="scripted")
    agent = Agent(role="clerk", goal="Work", backstory="None", llm=llm, tools=[pay, mail])
    tasks = [Task(description=name, expected_output="Text", agent=agent) for name in names]
    output = Crew(agents=[agent], tasks=tasks).kickoff({"customer": "c-1"})
    return [one.raw for one in output.tasks_output]


class Chat(Flow):
    _skip_auto_memory: bool = True

    def hear(self):
        messages = self.state.setdefault("messages", [])
        messages += [long(len(messages) + n) for n in range(4 if messages else 8)]
        fire(f"hear {len(messages)}")


def chat(id):
    @persist(SQLiteFlowPersistence("flows.sqlite"))
    class Replies(Chat):
        @start()
        def begin(self):
            self.hear()

        @listen(begin)
        def reply(self):
            return self.state["messages"]

    with resumable.run(id):
        turns = [list(Replies().kickoff({"id": id, "turn": turn})) for turn in range(2)]
        return turns, crew("pay")


def reviewed(store):
    @persist(store)
    class Reviewed(Chat):
        @start()
        def begin(self):
            self.hear()

        @listen(begin)
        def draft(self):
            return send(f"preview {self.state['turn']}")

        @listen(draft)
        @human_feedback(message="Send?", provider=Inbox())
        def review(self, preview):
            return preview

        @listen(review)
        def finish(self, review):
            return review.output, fire(review.feedback), self.state["messages"]

    return Reviewed


def ask(id):
    """The open turn builds on parts of a turn that has been pruned."""
    flow = reviewed(store := SQLiteFlowPersistence("flows.sqlite"))
    flow().kickoff({"id": id, "turn": 0})
    flow.from_pending(id, store).resume("fine")
    flow().kickoff({"id": id, "turn": 1})
    prune()


def answer(id):
    store = SQLiteFlowPersistence("flows.sqlite")
    return reviewed(store).from_pending(id, store).resume("yes")


class Order(Chat):
    @start()
    def begin(self):
        self.hear()

    @listen(begin)
    def more(self):
        self.hear()

    @listen(more)
    def bill(self):
        return crew("pay", "mail"), self.state["messages"]


def order(id):
    with resumable.run(id):
        return Order().kickoff({"id": id})


SCENARIOS = {"finished": (chat, chat), "paused": (ask, answer), "killed": (order, order)}
