"""If this fails, users' stopped runs fire again after an upgrade. Never remake the stored files."""

import asyncio
import subprocess
import sys
from pathlib import Path

from .apps import restart
from .stored import program


def test_a_stored_run_carries_on(monkeypatch, capsys, caplog):
    export = Path(program.__file__).with_name("journal.jsonl")
    subprocess.run([sys.executable, "-m", "resumable", "import", export], check=True)
    monkeypatch.setattr(sys, "argv", ["program.py", "carry-on"])
    for printed in ("refunded\nresult refunded\n", "result refunded\n"):
        restart()
        asyncio.run(program.main())
        assert capsys.readouterr().out == printed
    assert not [one for one in caplog.records if one.levelname == "WARNING"]
