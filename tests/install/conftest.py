import pytest

from tests.support.home import cli, daemon, home  # noqa: F401
from tests.support.machine import Machine


@pytest.fixture
def machine(folder):
    with Machine(folder) as started:
        yield started
