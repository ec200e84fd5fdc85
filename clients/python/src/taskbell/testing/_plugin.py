"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from ._kit import Kit


@pytest.fixture
def taskbell_kit() -> Iterator[Kit]:
    """Records the tasks that the test schedules, and runs handlers with no server."""
    with Kit() as kit:
        yield kit
