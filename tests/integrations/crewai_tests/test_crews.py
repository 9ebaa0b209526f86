"""Crews in one process. Kills and races between processes are in the probes."""

import asyncio
import contextlib
import json
import logging
import os
import threading
import time

import pytest
from integrations.crewai_tests.crew_apps import (  # noqa: F401
    DOWN,
    Model,
    approve,
    as_charge,
    charge,
    clerk,
    crew_of,
    fails,
    fired,
    fresh,
    gated,
    job,
    kickoff,
    pay,
    send,
)

# isort: split
from crewai import CheckpointConfig, Crew, Process
from crewai.agent.planning_config import PlanningConfig
from crewai.core.providers import human_input
from crewai.events import crewai_event_bus
from crewai.flow import Flow, start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.hooks import register_after_llm_call_hook, unregister_after_llm_call_hook
from crewai.hooks.dispatch import HookAborted
from crewai.lite_agent import LiteAgent
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolExecutionFailedError
from pydantic import BaseModel

import resumable
from resumable import InDoubt, Paused, _warnings, effect, fork_point

pytestmark = [
    pytest.mark.usefixtures("patched"),
    pytest.mark.filterwarnings(
        "ignore::DeprecationWarning", "ignore:A function callback", "ignore:LiteAgent"
    ),
]
both_modes = pytest.mark.parametrize("native", [False, True], ids=["text", "native"])


def streamed(agent):
    stream = crew_of(agent, crew={"stream": True}).kickoff()
    list(stream)
    return stream.result


async def astreamed(agent, method):
    stream = await getattr(crew_of(agent, crew={"stream": True}), method)()
    async for _ in stream:
        pass
    return stream.result


async def in_a_loop(agent):
    return await agent.kickoff("Bill")


def in_background(agent):
    return crew_of(agent, async_execution=True)


WAYS = {
    "kickoff": lambda agent: crew_of(agent).kickoff(),
    "kickoff_async": lambda agent: asyncio.run(crew_of(agent).kickoff_async()),
    "akickoff": lambda agent: asyncio.run(crew_of(agent).akickoff()),
    "async_execution": lambda agent: in_background(agent).kickoff(),
    "async_execution, akickoff": lambda agent: asyncio.run(in_background(agent).akickoff()),
    "stream": streamed,
    "stream, kickoff_async": lambda agent: asyncio.run(astreamed(agent, "kickoff_async")),
    "stream, akickoff": lambda agent: asyncio.run(astreamed(agent, "akickoff")),
    "Task.execute_sync": lambda agent: job(agent).execute_sync(),
    "Task.execute_async": lambda agent: job(agent).execute_async().result(10),
    "Agent.execute_task": lambda agent: agent.execute_task(job(agent)),
    "LiteAgent": lambda agent: LiteAgent(
        role="clerk", goal="Work", backstory="None", llm=agent.llm, tools=agent.tools
    ).kickoff("Bill"),
    "Agent.kickoff": lambda agent: agent.kickoff("Bill"),
    "Agent.kickoff in a loop": lambda agent: asyncio.run(in_a_loop(agent)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_resumes_pauses_and_replays(way, capsys):
    def play(*replies):
        with resumable.run("order-1"):
            return str(WAYS[way](clerk(*replies, tools=[gated], native=len(way) % 2 == 0)))

    with pytest.raises(Paused) as paused:
        play(pay(5))
    [question] = resumable.pending()
    assert [one.id for one in paused.value.questions] == [question.id]
    assert (question.prompt, fired) == ("Charge 5?", [])
    assert resumable.answer(question.id, True) and not resumable.answer(question.id, True)
    with pytest.raises(resumable.AlreadyAnswered):
        resumable.answer(question.id, False)
    with pytest.raises(ConnectionError):
        play(DOWN)
    assert play("billed") == play() == "billed"
    assert "pairing mismatch" not in capsys.readouterr().out
    assert fired == [5]


@both_modes
def test_results_and_events_are_those_of_stock(native):
    def play():
        events = []
        emit = crewai_event_bus.emit

        def spy(source, event):
            events.append(event.type)
            return emit(source, event)

        fired.clear()
        agent = clerk(pay(1), ("charge", {"amount": "x"}), "a", pay(1), "b", native=native)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(crewai_event_bus, "emit", spy)
            output = kickoff(crew_of(agent, "Bill", "Again"))
        tasks = [(one.raw, one.messages) for one in output.tasks_output]
        return tasks, [one for one in events if not one.endswith("_env")], list(fired)

    patched = play()
    resumable.unpatch()
    assert play() == patched
    assert patched[2] == [1, 1]


def test_without_an_identity_it_is_stock_with_one_warning(caplog, monkeypatch):
    monkeypatch.setattr(_warnings, "_given", set())
    with caplog.at_level(logging.WARNING, "resumable"):
        for _ in range(2):
            crew_of(clerk(pay(1), "done")).kickoff()
    assert fired == [1, 1]
    assert caplog.text.count("unprotected") == 1


def test_new_runs_inputs_and_repeats_fire_again():
    for run, order in [("a", 1), ("a", 1), ("a", 2), ("b", 1)]:
        kickoff(crew_of(clerk(pay(order), "done"), "Bill {order}"), run, inputs={"order": order})
    assert fired == [1, 2, 1]
    for _ in range(2):
        with resumable.run("c"):
            crew = crew_of(clerk(pay(3), "done", pay(3), "done"))
            crew.kickoff()
            crew.kickoff()
    assert fired == [1, 2, 1, 3, 3]


class Invoice(BaseModel):
    total: int


def test_finished_tasks_keep_their_typed_output_and_skip_their_callbacks():
    def build(*replies):
        agent = clerk(*replies)
        bill = job(agent, output_pydantic=Invoice, callback=lambda _: fired.append("callback"))
        after = [lambda output: fired.append("after") or output]
        tasks = [bill, job(agent, "Thank", context=[bill])]
        return Crew(agents=[agent], tasks=tasks, after_kickoff_callbacks=after)

    fails(build(pay(5), '{"total": 57}', DOWN))
    first = kickoff(resumed := build("thanks"))
    assert "57" in resumed.agents[0].llm.heard
    assert kickoff(again := build()) == first
    assert again.tasks[0].output.pydantic == first.tasks_output[0].pydantic == Invoice(total=57)
    assert fired == [5, "callback", "after"]


def test_a_model_class_made_in_a_function_replays():
    def build(*replies):
        class Local(BaseModel):
            total: int

        return crew_of(clerk(*replies), output_pydantic=Local)

    assert kickoff(build('{"total": 5}')).pydantic.total == kickoff(build()).pydantic.total == 5


@pytest.mark.parametrize("how", ["kickoff_for_each", "kickoff_for_each_async", "akickoff_for_each"])
def test_for_each_carries_on_in_the_same_process(how, monkeypatch):
    class ByOrder(Model):
        def call(self, messages, *args, **kwargs):
            text = json.dumps(messages)
            if "Bill 2" in text and outages:
                time.sleep(0.3)
                raise outages.pop()
            action = f'Action: charge\nAction Input: {{"amount": {1 + ("Bill 2" in text)}}}'
            return "Final Answer: done" if "receipt-" in text else f"Thought: next\n{action}"

    def play():
        agent = clerk()
        agent.llm = ByOrder(model="scripted", replies=[])
        outputs = getattr(crew_of(agent, "Bill {n}"), how)([{"n": 1}, {"n": 1}, {"n": 2}])
        return asyncio.run(outputs) if asyncio.iscoroutine(outputs) else outputs

    outages = [DOWN]
    monkeypatch.setenv("RESUMABLE_RUN_ID", "batch")
    with pytest.raises(ConnectionError):
        play()
    assert [one.raw for one in play()] == ["done"] * 3
    assert fired == [1, 1, 2]


def test_a_pause_waits_for_the_tasks_beside_it():
    @as_charge
    def slow(amount: int) -> str:
        time.sleep(0.3)
        return charge.func(amount)

    def build(*scripts):
        agents = [clerk(*s, tools=[t]) for s, t in zip(scripts, [gated, gated, slow], strict=True)]
        tasks = [job(agent, async_execution=True) for agent in agents]
        return Crew(agents=agents, tasks=[*tasks, job(clerk("all done"), "Report")])

    paused = fails(build([pay(1)], [pay(2)], [pay(3), "c"]), Paused)
    assert fired == [3] and len(paused.questions) == 2
    for question in paused.questions:
        resumable.answer(question.id, True)
    assert kickoff(build(["a"], ["b"], [])).raw == "all done"
    assert sorted(fired) == [1, 2, 3]


def test_parallel_calls_keep_their_own_results():
    together = threading.Barrier(3, timeout=10)

    @as_charge
    def parallel(amount: int) -> str:
        together.wait()
        fired.append(amount)
        return f"paid-{amount}"

    fails(crew_of(clerk((*pay(1), *pay(2), *pay(1)), DOWN, native=True, tools=[parallel])))
    messages = kickoff(crew_of(clerk("ok", native=True, tools=[parallel]))).tasks_output[0].messages
    results = [one["content"][:6] for one in messages if one["role"] == "tool"]
    assert results == ["paid-1", "paid-2", "paid-1"]
    assert sorted(fired) == [1, 1, 2]


@both_modes
@pytest.mark.parametrize("amount", [5, 13])
def test_a_coworkers_pause_or_doubt_stops_the_manager(native, amount):
    def build(manager, worker):
        boss = clerk(*manager, role="boss", tools=[], native=native, max_retry_limit=2)
        agent = clerk(*worker, tools=[gated], native=native, max_retry_limit=2)
        tasks = [job(None)]
        return Crew(agents=[agent], tasks=tasks, process=Process.hierarchical, manager_agent=boss)

    delegate = "delegate_work_to_coworker", {"task": "Bill", "context": "", "coworker": "clerk"}
    [question] = fails(build([delegate], [pay(amount)]), Paused).questions
    resumable.answer(question.id, True)
    if amount == 13:
        resumable.resolve(fails(build([], []), InDoubt).id, "sent")
    assert kickoff(build(["managed"], ["billed"])).raw == "managed"
    assert fired == [amount]


@both_modes
@pytest.mark.parametrize("swallows", [False, True])
def test_doubt_never_reaches_the_model(native, swallows):
    @as_charge
    def risky(amount: int) -> str:
        with contextlib.suppress(Exception if swallows else ()):
            return send(amount)
        return fork_point(name="excuse")(lambda: "Something went wrong. Try again.")()

    def build(*replies):
        options = {"max_retry_limit": 2, "max_execution_time": 30}
        return crew_of(clerk(*replies, native=native, tools=[risky], **options))

    crew = build(pay(13), pay(13))
    doubt = fails(crew, InDoubt)
    assert crew.agents[0].llm.replies == [pay(13)]
    assert fails(build(), InDoubt).id == doubt.id
    resumable.resolve(doubt.id, "sent by hand")
    crew = build("done")
    assert kickoff(crew).raw == "done"
    assert "sent by hand" in crew.agents[0].llm.heard and fired == [13]


@both_modes
def test_any_error_of_ours_stops_the_crew(native):
    @as_charge
    def broken(amount: int) -> str:
        return send(object())

    fails(crew_of(clerk(pay(1), "done", native=native, tools=[broken])), resumable.Invalid)


@as_charge
def flaky(amount: int) -> str:
    fired.append(amount)
    if len(fired) == 1:
        raise TimeoutError("No reply from the bank.")
    return "paid"


@both_modes
def test_a_tool_that_raises_runs_once_until_the_model_asks_again(native):
    fails(crew_of(clerk(pay(1), DOWN, native=native, tools=[flaky])))
    assert fired == [1]
    kickoff(crew := crew_of(clerk(pay(1), "done", native=native, tools=[flaky])))
    assert "No reply from the bank" in crew.agents[0].llm.heard and fired == [1, 1]


def test_a_tool_error_that_ended_the_crew_is_tried_again():
    strict = {"tools": [flaky], "tool_failure_policy": "raise"}
    fails(crew_of(clerk(pay(1), **strict)), ToolExecutionFailedError)
    assert kickoff(crew_of(clerk("done", **strict))).raw == "done"
    assert fired == [1, 1]


@both_modes
def test_the_agents_retry_repeats_no_tool_or_effect(native):
    notify = effect(name="notify")(lambda: fired.append("notified"))
    options = {"max_retry_limit": 2, "step_callback": lambda _: notify()}
    kickoff(crew_of(clerk(pay(1), pay(2), "done", native=native, **options)), "smooth")
    smooth, fired[:] = list(fired), []
    kickoff(crew_of(clerk(pay(1), DOWN, pay(2), DOWN, "done", native=native, **options)))
    assert fired == smooth


def test_a_reply_that_broke_the_agent_is_asked_for_again():
    assert kickoff(crew_of(clerk(pay(1), 42, "done", max_retry_limit=1))).raw == "done"
    assert fired == [1]


def test_a_reply_that_was_acted_on_is_never_dropped():
    def broken_once(context):
        unregister_after_llm_call_hook(broken_once)
        raise HookAborted("The audit log is down.")

    fails(crew_of(clerk(pay(1), DOWN)))
    register_after_llm_call_hook(broken_once)
    fails(crew_of(clerk()), HookAborted)
    messages = kickoff(crew_of(clerk("done"))).tasks_output[0].messages
    assert "receipt-1" in str(messages) and fired == [1]


def test_a_fall_back_to_text_mode_is_replayed():
    refusal = ValueError("This model does not support tools")
    fails(crew_of(clerk(refusal, pay(1), DOWN, native=True)))
    assert kickoff(crew_of(clerk("done", native=True))).raw == "done"
    assert fired == [1]


@both_modes
def test_usage_limits_count_replayed_calls(native):
    def build(*replies):
        once = tool("charge", max_usage_count=1)(charge.func)
        return crew_of(clerk(*replies, native=native, tools=[once]))

    fails(build(pay(1), DOWN))
    kickoff(build(pay(2), "done"))
    assert fired == [1]


def test_the_tool_cache_survives():
    fails(crew_of(clerk(pay(1), "a", pay(1), DOWN), "A", "B", crew={"cache": True}))
    kickoff(crew_of(clerk("b"), "A", "B", crew={"cache": True}))
    assert fired == [1]


@both_modes
def test_a_result_that_cannot_be_stored_replays_as_its_text(native):
    class Receipt:
        def __str__(self):
            return "odd receipt"

    class Overriding(BaseTool):
        name: str = "charge"
        description: str = "Charge the customer."

        def _run(self, amount: int):
            fired.append(amount)
            return Receipt()

        def run(self, **arguments):
            return self._run(**arguments)

    fails(crew_of(clerk(pay(1), DOWN, native=native, tools=[Overriding()])))
    kickoff(crew := crew_of(clerk("done", native=native, tools=[Overriding()])))
    assert "odd receipt" in crew.agents[0].llm.heard and fired == [1]


def test_a_guardrails_verdict_stands_and_its_retry_is_new_work():
    def strict(output):
        return False, "Wrong amount."

    def lenient(output):
        return True, output.raw.upper()

    fails(crew_of(clerk(pay(1), "first", pay(2), DOWN), guardrail=strict))
    assert kickoff(crew_of(clerk("second"), guardrail=lenient)).raw == "SECOND"
    assert fired == [1, 2]


def test_output_that_a_guardrail_refuses_leaves_the_run_resumable():
    def build(passes, *replies):
        def check(output):
            return passes, output.raw

        return crew_of(clerk(*replies), guardrail=check, guardrail_max_retries=0)

    assert "failed guardrail" in str(fails(build(False, pay(1), "billed"), Exception))
    assert kickoff(build(True)).raw == "billed" and fired == [1]


def test_a_model_guardrail_and_a_pause_in_a_callback():
    def build(*replies):
        return crew_of(clerk(*replies), guardrail="Be polite.", callback=lambda _: approve(0))

    verdict = '{"valid": true, "feedback": null}'
    [question] = fails(build(pay(1), "please", verdict), Paused).questions
    resumable.answer(question.id, True)
    assert kickoff(build()).raw == "please" and fired == [1]


def test_a_plan_is_resumed_where_it_stopped():
    steps = [
        {"step_number": n, "description": "Bill", "tool_to_use": None, "depends_on": after}
        for n, after in [(1, []), (2, [1])]
    ]
    plan = json.dumps({"plan": "Bill twice.", "steps": steps, "ready": True})

    def build(*replies):
        config = PlanningConfig(reasoning_effort="low")
        return crew_of(clerk(*replies, native=True, tools=[gated], planning_config=config))

    for replies in ([plan, pay(1)], ["one", pay(2)]):
        [question] = fails(build(*replies), Paused).questions
        resumable.answer(question.id, True)
    assert "both" in kickoff(build("two", "both")).raw
    assert fired == [1, 2]


def test_human_input_is_a_question_that_either_side_answers(monkeypatch):
    def console():
        if not typed:
            raise EOFError
        return typed.pop()

    typed = ["Charge more."]
    monkeypatch.setattr("builtins.input", console)
    crew = crew_of(clerk(pay(1), "draft", pay(2), "final"), human_input=True)
    [question] = fails(crew, Paused).questions
    assert question.prompt == "final"
    resumable.answer(question.id, "")
    assert kickoff(crew_of(clerk(), human_input=True)).raw == "final"
    assert fired == [1, 2]


def test_other_feedback_from_a_provider_gets_other_replies():
    class Provider(human_input.SyncHumanInputProvider):
        def _prompt_input(self, crew):
            return typed.pop(0)

    token = human_input.set_provider(Provider())
    try:
        typed = ["Charge 2."]
        fails(crew_of(clerk("draft", pay(2), DOWN), human_input=True))
        typed = ["Charge 3.", ""]
        assert kickoff(crew_of(clerk(pay(3), "three"), human_input=True)).raw == "three"
    finally:
        human_input.reset_provider(token)
    assert fired == [2, 3]


def test_a_crew_cannot_be_forked_and_says_so():
    def build(*replies):
        return crew_of(clerk(*replies, tools=[gated]), "Bill", "Again")

    [question] = fails(build("nothing due", pay(5)), Paused).questions
    resumable.answer(question.id, False)
    assert kickoff(build("refused")).raw == "refused"
    with pytest.raises(resumable.Invalid, match="inside another call"):
        resumable.fork(question.id, True)
    with resumable.forking(), pytest.raises(resumable.AlreadyAnswered):
        resumable.answer(question.id, True)
    assert kickoff(build()).raw == "refused" and fired == []


class ChargeTool(BaseTool):
    """A checkpoint cannot hold a function tool."""

    name: str = "charge"
    description: str = "Charge the customer."

    def _run(self, amount: int) -> str:
        return charge.func(amount)


@pytest.mark.parametrize("on_events", [["*"], ["task_completed"]])
def test_a_crew_restored_from_a_checkpoint_repeats_nothing(tmp_path, checkpoints, on_events):
    config = CheckpointConfig(location=str(tmp_path / "saved"), on_events=on_events)
    agent = clerk(pay(1), "a", pay(2), DOWN, tools=[ChargeTool()])
    crew = crew_of(agent, "A {n}", "B {n}", crew={"checkpoint": config})
    with pytest.raises(ConnectionError):
        kickoff(crew, inputs={"n": 1})
    restored = Crew.from_checkpoint(CheckpointConfig(restore_from=checkpoints()[-1]))
    for agent in [*restored.agents, *(task.agent for task in restored.tasks)]:
        agent.llm = Model(model="scripted", replies=["b"])
        if agent.agent_executor:
            agent.agent_executor.llm = agent.llm
    assert kickoff(restored).raw == "b"
    assert fired == [1, 2]


def test_a_crew_in_a_flow_method_pauses_the_flow():
    class Billing(Flow):
        _skip_auto_memory: bool = True

        @start()
        def bill(self):
            return crew_of(clerk(*replies, tools=[gated])).kickoff().raw

    replies = [pay(5)]
    assert isinstance(Billing().kickoff({"id": "order-1"}), HumanFeedbackPending)
    [question] = resumable.pending()
    resumable.answer(question.id, True)
    replies = ["billed"]
    assert Billing().kickoff({"id": "order-1"}) == "billed"
    assert fired == [5]


def test_a_planning_crew_is_the_same_crew_after_a_pause():
    step = {"task_number": 1, "task": "Bill", "plan": "Charge twice."}
    planner = Model(model="scripted", replies=[json.dumps({"list_of_plans_per_task": [step]})] * 2)
    agent = clerk(("note", {"amount": 1}), pay(2), "done", tools=[tool("note")(charge.func), gated])
    crew = crew_of(agent, crew={"planning": True, "planning_llm": planner})
    resumable.answer(fails(crew, Paused).questions[0].id, True)
    assert kickoff(crew).raw == "done" and fired == [1, 2]


def test_a_stream_gives_the_chunks_of_new_replies():
    def chunks(*replies):
        with resumable.run("order-1"):
            crew = crew_of(clerk(*replies), "A", "B", crew={"stream": True})
            return [chunk.content for chunk in crew.kickoff()]

    with pytest.raises(ConnectionError):
        chunks("a", DOWN)
    assert chunks("b") == ["b"]


def _decorated(decorator, where):
    def body(amount: int, note: str = "") -> str:
        """Charge the customer."""
        return charge.func(amount)

    async def later(amount: int, note: str = "") -> str:
        """Charge the customer."""
        return charge.func(amount)

    class Charge(BaseTool):
        name: str = "charge"
        description: str = "Charge the customer."

        @decorator
        def _run(self, amount: int, note: str = "") -> str:
            return charge.func(amount)

    if where == "above":
        return decorator(tool("charge")(body))
    return Charge() if where == "_run" else tool("charge")(decorator(locals()[where]))


@both_modes
@pytest.mark.parametrize("where", ["above", "body", "later", "_run"])
def test_decorators_on_tools(where, native):
    plain = _decorated(lambda function: function, where)
    marked = _decorated(effect(key="{amount}"), where)
    pinned = _decorated(fork_point, where)
    for one in (marked, pinned):
        assert one.args_schema.model_json_schema() == plain.args_schema.model_json_schema()
        assert (one.name, one.description) == (plain.name, plain.description)
    for run, one in [("a", marked), ("b", marked), ("c", pinned)]:
        kickoff(crew_of(clerk(pay(1), "done", native=native, tools=[one])), run)
    assert fired == [1, 1]


@pytest.mark.parametrize("way", ["kickoff", "akickoff"])
@pytest.mark.parametrize("stdin", ["ended", "closed", "missing", "enter"])
def test_only_a_typed_line_answers_human_input(way, stdin, monkeypatch):
    def play(*replies):
        with resumable.run("order-1"):
            output = getattr(crew_of(clerk(*replies), human_input=True), way)()
            return (asyncio.run(output) if way == "akickoff" else output).raw

    reading, writing = os.pipe()
    os.write(writing, b"Shorter.\n\n" if stdin == "enter" else b"")
    os.close(writing)
    with open(reading) as console:
        monkeypatch.setattr("sys.stdin", None if stdin == "missing" else console)
        if stdin == "closed":
            console.close()
        if stdin == "enter":
            assert play("draft", "final") == "final"
            return
        with pytest.raises(Paused) as paused:
            play("draft")
        resumable.answer(paused.value.questions[0].id, "")
        assert play() == "draft"


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_an_async_crew_reads_a_terminal_and_pauses_at_its_end(monkeypatch):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as console:
        monkeypatch.setattr("sys.stdin", console)
        keys.write(b"Shorter.\n\x04")
        with pytest.raises(Paused) as paused, resumable.run("order-1"):
            asyncio.run(crew_of(clerk("draft", "final"), human_input=True).akickoff())
    assert paused.value.questions[0].prompt == "final"


@pytest.mark.parametrize("asks_itself", [False, True])
def test_a_fork_that_would_repeat_a_crews_tools_is_refused(asks_itself):
    class Billing(Flow):
        _skip_auto_memory: bool = True

        @start()
        def bill(self):
            agent = clerk(*replies, tools=[tool("note")(charge.func), gated])
            crew_of(agent).kickoff()
            return approve(5) if asks_itself else None

    replies = script = [("note", {"amount": 1}), "noted" if asks_itself else pay(5)]
    Billing().kickoff({"id": "order-1"})
    replies = ["refused"]
    Billing.from_pending("order-1").resume(False)
    replies = script
    with resumable.forking(), pytest.raises(resumable.Invalid, match="method of its own"):
        Billing.from_pending("order-1").resume(True)
    assert fired == [1]
