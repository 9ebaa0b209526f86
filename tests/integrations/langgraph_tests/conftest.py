import os

import pytest

import resumable

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", DO_NOT_TRACK="1")


@pytest.fixture
def patched():
    resumable.patch("langgraph")
    yield
    resumable.unpatch()
