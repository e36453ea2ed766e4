import pytest

from tests.released.host import Host


@pytest.fixture
def empty_host():
    with Host() as host:
        yield host


@pytest.fixture
def host(empty_host):
    """With all that recorderd 0.1.0 left but the spool and the runtimes' settings. Nothing runs yet."""
    empty_host.unpack("recorder", "witnesses", "project")
    return empty_host
