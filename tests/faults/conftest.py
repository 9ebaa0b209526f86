import os

import pytest
from faults.harness import Ledger


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    yield ledger
    os.close(ledger.fd)


@pytest.fixture(params=["sqlite", "diskcache"])
def place(request, monkeypatch):
    """Points RESUMABLE_URL at a journal in the given folder, and returns its database's path."""

    def use(folder):
        if request.param == "sqlite":
            monkeypatch.setenv("RESUMABLE_URL", f"sqlite:///{folder / 'journal.db'}")
            return folder / "journal.db"
        monkeypatch.setenv("RESUMABLE_URL", f"diskcache:///{folder}")
        return folder / "resumable" / "cache.db"

    return use
