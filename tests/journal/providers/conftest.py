import pytest

from tests.support.model_apis import model_server


@pytest.fixture
def server():
    with model_server([[("add", {"a": 1.0})], "Zwei ✓"]) as server:
        yield server
