from contextlib import ExitStack

import pytest

from tests.support.authority import AuthorityServer
from tests.support.relay import Relay
from tests.support.witness import Witness


@pytest.fixture
def witness(processes, folder):
    return Witness(processes, folder / "witness")


@pytest.fixture
def authority(processes, folder):
    return AuthorityServer(processes, folder / "authority")


@pytest.fixture
def relay():
    with ExitStack() as relays:
        yield lambda party, **options: relays.enter_context(Relay(party.url, **options))
