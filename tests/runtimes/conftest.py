import pytest

from tests.runtimes.machine import Machine


@pytest.fixture
def machine(folder):
    with Machine(folder) as started:
        yield started
