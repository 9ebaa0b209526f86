import pytest

import resumable


@pytest.fixture
def patched():
    resumable.patch("crewai")
    yield
    resumable.unpatch()
