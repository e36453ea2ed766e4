import hashlib

import pytest

from recorderd_tsa.authority import Authority
from recorderd_tsa.roots import Roots


@pytest.fixture
def digest():
    return hashlib.sha256(b"a head").digest()


@pytest.fixture
def authority(folder):
    return Authority(folder / "tsa")


@pytest.fixture
def roots(authority):
    return Roots(authority.root_pem)
