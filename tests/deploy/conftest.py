import ctypes
import os

import pytest

from tests.support import need, run
from tests.support.users import public_install

CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="session")
def programs():
    need("bwrap", "setpriv")
    yield from public_install()


@pytest.fixture
def own_network():
    """This test and its children get a network that is loopback alone, where fixed ports are free."""
    need("ip", root=True)
    libc, host = ctypes.CDLL(None), os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    if libc.unshare(CLONE_NEWNET):
        pytest.skip("needs network namespaces")
    try:
        run("ip", "link", "set", "lo", "up", check=True)
        yield
    finally:
        assert libc.setns(host, CLONE_NEWNET) == 0
        os.close(host)
