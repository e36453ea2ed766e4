import os

import pytest

from recorderd_format.signing import SigningKey
from tests.support.postgres import Postgres
from tests.support.witness import Witness


@pytest.fixture(autouse=True)
def no_witness_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("WITNESS_") or name in ("DATABASE_URL", "PORT")]:
        monkeypatch.delenv(name)


@pytest.fixture
def key():
    return SigningKey(os.urandom(32))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The flags that choose each kind of memory."""
    return () if request.param == "sqlite" else ("--database", request.getfixturevalue("postgres").database())


@pytest.fixture
def witness(processes, folder):
    return Witness(processes, folder / "witness")
