import pytest
from integrations.test_examples import EXAMPLES, run

pytest.importorskip("crewai")


def test_the_offer_is_mailed_once(tmp_path):
    ran = run((EXAMPLES / "crewai_approval.py").read_text("utf-8"), tmp_path / "example")
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.endswith("retry: The ticket is closed.\nThe server counts 1 mail.\n")
