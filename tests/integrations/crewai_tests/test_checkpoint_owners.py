"""A checkpoint restores the flow, crew or agent that wrote it."""

import asyncio
import contextlib
import json

import pytest
from integrations.crewai_tests.crew_apps import clerk, crew_of
from integrations.crewai_tests.flow_apps import Shop, act, acts, fail_once, folder  # noqa: F401

# isort: split
from crewai import Agent, CheckpointConfig, Crew
from crewai.events import crewai_event_bus
from crewai.flow import Flow, listen, start
from crewai.state import checkpoint_listener

import resumable

pytestmark = pytest.mark.usefixtures("folder", "patched")
USERS = ("ann", "bob")
BOTH = "charge-ann mail-ann charge-bob mail-bob"
either_writer = pytest.mark.parametrize("stock", [False, True], ids=["patched", "stock"])


class Pay(Shop):
    @start()
    def charge(self):
        act(f"charge-{self.state.note}")

    @listen(charge)
    def mail(self):
        return act(f"mail-{self.state.note}")


def saving(place, event="method_execution_finished"):
    return CheckpointConfig(location=place, on_events=[event])


def order(user):
    return {"id": user, "note": user}


def pay_all():
    for user in USERS:
        Pay(checkpoint=saving(user)).kickoff(order(user))


def around(work, **options):
    class Batch(Shop):
        @start()
        def each(self):
            work()

        @listen(each)
        def report(self):
            return act("report")

    return Batch(**options)


@contextlib.contextmanager
def written_by(stock):
    if stock:
        resumable.unpatch()
    yield
    resumable.patch("crewai")


@pytest.fixture
def saved(checkpoints):
    """Gives what restores a checkpoint in this place, by default its first."""

    def find(place, at=0):
        paths = [path for path in checkpoints() if path.parent.parent.name == place]
        return CheckpointConfig(restore_from=paths[at])

    return find


@pytest.mark.parametrize("event", ["method_execution_finished", "flow_started"])
def test_flows_that_were_made_together_fire_once_each(saved, event):
    flows = {user: Pay(checkpoint=saving(user, event)) for user in reversed(USERS)}
    for user in USERS:
        flows[user].kickoff(order(user))
    for user in USERS:
        assert Pay.from_checkpoint(saved(user)).kickoff() == f"mail-{user}"
    assert acts() == BOTH


def test_a_fork_fires_again_for_its_own_user(saved):
    Pay()
    pay_all()
    Pay.fork(saved("ann")).kickoff()
    assert acts() == f"{BOTH} mail-ann"


def pay_at_once():
    flows = {user: Pay(checkpoint=saving(user)) for user in USERS}

    async def main():
        await asyncio.gather(*(flow.kickoff_async(order(user)) for user, flow in flows.items()))

    asyncio.run(main())


def test_concurrent_flows_hold_nothing_of_each_other(saved):
    pay_at_once()
    for user, other in (USERS, reversed(USERS)):
        assert f'"{other}"' not in saved(user, -1).restore_from.read_text()
        assert Pay.from_checkpoint(saved(user)).kickoff() == f"mail-{user}"
    assert sorted(acts().split()) == sorted(BOTH.split())


def test_a_restored_flow_is_not_written_into_the_next(saved):
    Pay(checkpoint=saving("ann")).kickoff(order("ann"))
    Pay.fork(saved("ann"), "trial")
    Pay(checkpoint=saving("bob")).kickoff(order("bob"))
    assert saved("bob").restore_from.parent.name == "main"
    assert Pay.from_checkpoint(saved("bob")).kickoff() == "mail-bob"
    assert acts() == BOTH


def test_a_restored_flow_goes_on_with_its_branch_and_chain(saved):
    Pay()
    Pay(checkpoint=saving("ann")).kickoff(order("ann"))
    first, second = (saved("ann", at).restore_from for at in (0, 1))
    assert json.loads(second.read_text())["parent_id"] in first.name
    fork = Pay.fork(saved("ann"), "trial")
    fork.kickoff(from_checkpoint=saving("fork"))
    assert saved("fork").restore_from.parent.name == "trial"


def test_a_flow_with_a_name_of_its_own_fires_once(saved):
    Pay(name="Payment", checkpoint=saving("ann")).kickoff(order("ann"))
    assert Pay.from_checkpoint(saved("ann")).kickoff() == "mail-ann"
    assert acts() == "charge-ann mail-ann"


def test_a_nested_checkpoint_restores_the_class_that_is_asked_for(saved):
    batch = around(lambda: (pay_all(), fail_once()), checkpoint=saving("batch", "flow_failed"))
    with pytest.raises(ConnectionError):
        batch.kickoff({"id": "batch"})
    for user in USERS:
        assert Pay.from_checkpoint(saved(user)).kickoff() == f"mail-{user}"
    with pytest.raises(resumable.Invalid, match="no flow that ran as Pay"):
        Pay.from_checkpoint(saved("batch"))
    for place in ("bob", "batch"):
        assert type(batch).from_checkpoint(saved(place)).kickoff() == "report"
    assert acts() == f"{BOTH} report"


def test_an_unfinished_inner_flow_goes_on_alone_and_then_fires_no_more(saved):
    class Flaky(Shop):
        @start()
        def charge(self):
            act("charge")

        @listen(charge)
        def mail(self):
            fail_once()
            return act("mail")

    def work():
        Flaky(checkpoint=saving("bob", "flow_started")).kickoff(order("bob"))

    with pytest.raises(ConnectionError):
        around(work).kickoff({"id": "batch"})
    assert Flaky.from_checkpoint(saved("bob")).kickoff() == "mail"
    around(work).kickoff({"id": "batch"})
    assert acts() == "charge mail report"


@pytest.mark.parametrize(
    ("stock", "place", "owner"),
    [(False, "inner", "inner"), (False, "outer", "outer"), (True, "outer", "outer")],
)
def test_a_place_that_nested_flows_share_is_the_outer_ones(saved, stock, place, owner):
    class Tree(Shop):
        @start()
        def grow(self):
            if self.state.id == "outer":
                Tree(checkpoint=saving(place)).kickoff({"id": "inner"})

    with written_by(stock):
        Tree(checkpoint=saving("outer")).kickoff({"id": "outer"})
    assert Tree.from_checkpoint(saved(place)).state.id == owner


@pytest.mark.parametrize("event", ["method_execution_finished", "flow_started"])
def test_a_stock_checkpoint_with_idle_flows_restores_the_one_that_ran(saved, event):
    with written_by(stock=True):
        Pay(), around(pay_all)
        Pay(checkpoint=saving("bob", event)).kickoff(order("bob"))
    assert Pay.from_checkpoint(saved("bob")).state.id == "bob"


def test_a_stock_checkpoint_of_several_users_is_refused(saved):
    with written_by(stock=True):
        batch = around(pay_all)
        batch.kickoff({"id": "batch"})
    with pytest.raises(resumable.Invalid, match="holds 2 flows"):
        Pay.from_checkpoint(saved("bob"))
    assert Pay.from_checkpoint(saved("ann")).state.id == "ann"
    assert type(batch).from_checkpoint(saved("bob")).state.id == "batch"

    path = saved("bob").restore_from
    data = json.loads(path.read_text())
    path.write_text(json.dumps({**data, "entities": data["entities"][-1:]}))
    assert Pay.from_checkpoint(saved("bob")).kickoff() == "mail-bob"
    assert acts() == f"{BOTH} report mail-bob"


def test_a_stock_checkpoint_of_a_flow_that_has_only_begun_is_not_given_to_the_last(saved):
    def work():
        for user in USERS:
            Pay(checkpoint=saving(user, "flow_started")).kickoff(order(user))

    with written_by(stock=True):
        batch = around(work)
        batch.kickoff({"id": "batch"})
    with pytest.raises(resumable.Invalid, match="holds 2 flows"):
        Pay.from_checkpoint(saved("bob"))
    assert type(batch).from_checkpoint(saved("bob")).state.id == "batch"


@either_writer
def test_a_renamed_class_still_restores(saved, stock):
    class Renamed(Pay):
        charge, mail = vars(Pay)["charge"], vars(Pay)["mail"]

    with written_by(stock):
        Pay(checkpoint=saving("ann")).kickoff(order("ann"))
    assert Renamed.from_checkpoint(saved("ann")).kickoff() == "mail-ann"


@either_writer
def test_a_renamed_class_that_lost_a_method_still_restores(saved, stock):
    class Audited(Shop):
        charge = vars(Pay)["charge"]

        @listen(charge)
        def audit(self):
            pass

    with written_by(stock):
        Audited(checkpoint=saving("ann")).kickoff(order("ann"))
    assert Pay.from_checkpoint(saved("ann", -1)).kickoff() == "mail-ann"
    assert acts() == "charge-ann mail-ann"


def test_an_inner_flow_whose_class_changed_is_known_by_a_method_that_it_kept(saved):
    class Receipt(Shop):
        @start()
        def mail(self):
            pass

    around(pay_all).kickoff({"id": "batch"})
    assert Receipt.from_checkpoint(saved("bob", -1)).state.id == "bob"


@either_writer
def test_a_subclass_with_other_methods_goes_on_from_the_state(saved, stock):
    class Thanks(Pay):
        @start()
        def thank(self):
            return act(f"thank-{self.state.note}")

    with written_by(stock):
        Pay(checkpoint=saving("ann")).kickoff(order("ann"))
    Thanks.from_checkpoint(saved("ann", -1)).kickoff()
    assert acts() == "charge-ann mail-ann thank-ann"


def test_flow_itself_restores_the_writer_of_a_nested_checkpoint(saved):
    around(pay_all).kickoff({"id": "batch"})
    assert Flow.from_checkpoint(saved("bob")).state["id"] == "bob"


def test_a_direct_call_of_the_writer_saves_the_state_that_it_is_given(saved):
    flow = Pay()
    checkpoint_listener._do_checkpoint(crewai_event_bus.runtime_state, saving("ann"))
    assert Pay.from_checkpoint(saved("ann")).state.id == flow.state.id


def run_crew(user, **options):
    agent = clerk("done", tools=(), role=user)
    config = saving(user, "task_completed")
    crew_of(agent, crew={"checkpoint": config}, **options).kickoff()


def run_agent(user):
    config = saving(user, "lite_agent_execution_started")
    clerk("done", tools=(), role=user, checkpoint=config).kickoff("Bill")


def role(restored):
    return (restored.agents[0] if isinstance(restored, Crew) else restored).role


crews_and_agents = pytest.mark.parametrize(("cls", "run"), [(Crew, run_crew), (Agent, run_agent)])


@crews_and_agents
def test_each_crew_or_agent_in_a_flow_is_restored_as_itself(saved, cls, run):
    batch = around(lambda: [run(user) for user in USERS])
    batch.kickoff({"id": "batch"})
    assert [role(cls.from_checkpoint(saved(user))) for user in USERS] == list(USERS)
    assert type(batch).from_checkpoint(saved("bob")).kickoff() == acts() == "report"


@crews_and_agents
def test_a_flows_checkpoint_holds_the_crew_or_agent_that_it_started(saved, cls, run):
    def work():
        for user in USERS:
            around(lambda user=user: run(user), checkpoint=saving(f"for-{user}")).kickoff(
                {"id": user}
            )

    around(work, checkpoint=saving("batch")).kickoff({"id": "batch"})
    assert [role(cls.from_checkpoint(saved(f"for-{user}"))) for user in USERS] == list(USERS)
    with pytest.raises(resumable.Invalid, match=f"holds 2 {cls.__name__.lower()}s"):
        cls.from_checkpoint(saved("batch"))


def test_a_crew_that_a_flow_has_saved_runs_again_with_other_inputs(saved):
    crew = crew_of(clerk("first", "second", tools=()))

    class Twice(Shop):
        @start()
        def one(self):
            crew.kickoff({"user": "ann"})

        @listen(one)
        def two(self):
            return crew.kickoff({"user": "bob"}).raw

    assert Twice(checkpoint=saving("both")).kickoff({"id": "both"}) == "second"
    assert Crew.from_checkpoint(saved("both")).tasks[0].output.raw == "first"


def test_an_agents_loop_in_a_stock_checkpoint_is_not_taken_for_a_flow(saved):
    with written_by(stock=True):
        around(lambda: run_crew("ann"), checkpoint=saving("batch")).kickoff({"id": "batch"})
    assert Flow.from_checkpoint(saved("batch")).state["id"] == "batch"


@crews_and_agents
def test_a_restored_crew_or_agent_is_not_written_into_the_next(saved, cls, run):
    for user in USERS:
        with resumable.run(user):
            run(user)
        assert role(cls.from_checkpoint(saved(user))) == user


@crews_and_agents
def test_a_stock_checkpoint_of_several_crews_or_agents_is_refused(saved, cls, run):
    with written_by(stock=True):
        batch = around(lambda: [run(user) for user in USERS])
        batch.kickoff({"id": "batch"})
    with pytest.raises(resumable.Invalid, match=f"holds 2 {cls.__name__.lower()}s"):
        cls.from_checkpoint(saved("bob"))
    assert role(cls.from_checkpoint(saved("ann"))) == "ann"
    assert type(batch).from_checkpoint(saved("bob")).state.id == "batch"


@either_writer
@pytest.mark.filterwarnings("ignore:.*cannot be serialized")
def test_a_crew_that_ran_another_is_restored(saved, stock):
    with written_by(stock), resumable.run("ann"):
        run_crew("ann", callback=lambda output: run_crew("bob"))
    assert role(Crew.from_checkpoint(saved("ann"))) == "ann"
