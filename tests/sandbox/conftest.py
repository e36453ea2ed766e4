import pytest

from tests.sandbox.support import Host


@pytest.fixture
def host(processes, folder, public_bin):
    return Host(processes, folder, public_bin)
