"""If this fails, users' runs fire again after an upgrade. Never remake the stored files."""

import pytest
from compatibility.frameworks import stored
from privacy.encrypting import cli

import resumable
from resumable._integration.patching import integrations

# What each stored run has yet to do.
LEFT = {
    "anthropic/finished": [],
    "anthropic/killed": ["send streamed", "whole", "streamed"],
    "autogen/finished": [],
    "autogen/killed": ["mailed", "report"],
    "autogen/paused": ["plan refund", "refund", "report"],
    "crewai/finished": [],
    "crewai/killed": ["mailed", "report mail"],
    "crewai/paused": ["yes"],
    "langgraph/finished": [],
    "langgraph/killed": ["mailed"],
    "langgraph/paused": ["yes"],
    "llamaindex/finished": [],
    "llamaindex/killed": ["mailed", "report"],
    "llamaindex/paused": ["yes"],
    "openai/finished": [],
    "openai/killed": ["send streamed", *["whole", "streamed"] * 2],
    "pydantic/finished": [],
    "pydantic/killed": ["mailed", "report"],
    "pydantic/paused": ["refund", "report"],
}


@pytest.fixture
def scenario(case, tmp_path, monkeypatch):
    name, scenario = case.split("/")
    if not integrations()[name].installed():
        pytest.skip(f"{name} is not installed")
    for variable, value in {**stored.ENVIRONMENT, "CREWAI_STORAGE_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.delenv("RESUMABLE_RUN_ID", raising=False)
    monkeypatch.chdir(tmp_path)
    cli("import", str(stored.HERE / case / "journal.jsonl"))
    stored.restore_files(stored.HERE / case)
    yield stored.load(name)[scenario]
    resumable.unpatch()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("case", LEFT)
def test_a_stored_run_carries_on(case, scenario, warnings):
    begin, carry_on = scenario
    earlier = stored.take_fired()
    assert "no damage" in cli("verify")
    assert len(resumable.pending()) == case.endswith("paused")

    result = stored.play(carry_on, "stored")
    assert (stored.take_fired(), resumable.pending()) == (LEFT[case], [])
    assert (stored.play(carry_on, "stored"), stored.take_fired()) == (result, [])

    # Under another id it all fires, and gives the same result.
    stored.play(begin, "new")
    assert stored.play(carry_on, "new") == result
    assert stored.take_fired() == earlier + LEFT[case]
    assert "no damage" in cli("verify") and warnings() == []


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        ("anthropic/finished", "abridged"),
        ("crewai/killed", "__resumable_parts__"),
        ("crewai/paused", "use of a part"),
        ("langgraph/finished", "langgraph.use of a part"),
        ("langgraph/killed", "langgraph.part"),
        ("llamaindex/finished", "earlier messages"),
        ("llamaindex/killed", "repeats.list"),
        ("llamaindex/paused", "repeats.text"),
        ("openai/finished", "abridged"),
    ],
)
def test_they_hold_the_shapes_that_format_2_added(case, shape):
    assert shape in (stored.HERE / case / "journal.jsonl").read_text()


def test_every_stored_run_is_tested():
    folders = [path.parent for path in stored.HERE.glob("*/*/journal.jsonl")]
    assert {folder.relative_to(stored.HERE).as_posix() for folder in folders} == set(LEFT)
