import pytest

from tests.journal.runs import make_harness


@pytest.fixture
def harness(folder, monkeypatch):
    """A harness folder, which is also the current one."""
    monkeypatch.chdir(make_harness(folder / "books"))
    return folder / "books"
