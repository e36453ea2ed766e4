import pytest

from tests.support.observed import Watcher


@pytest.fixture
def watcher(folder):
    return Watcher(folder)


@pytest.fixture
def unprivileged(folder, public_bin):
    return Watcher(folder, public_bin)
