import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_a_stored_graph_and_agent_carry_on(tmp_path, monkeypatch):
    monkeypatch.setenv("RESUMABLE_URL", str(tmp_path / "stored.db"))
    for arguments in (
        ["-m", "resumable", "import", HERE / "format-1.jsonl"],
        [HERE / "stored_app.py", "carry-on"],
    ):
        ran = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
    assert "earlier" not in ran.stderr  # no warning of other deps or instructions
    assert ran.stdout.splitlines() == [
        "fired refund",
        "fired model 3",
        "refunded",
        "pending 0",
        "['look'] ['refund']",
        "fired ship",
        "['INK', 'PEN', 'ink', 'pen']",
    ]
