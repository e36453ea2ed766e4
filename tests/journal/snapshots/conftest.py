import pytest

from recorderd_format import limits
from tests.journal.snapshots.support import Project
from tests.support import need
from tests.support.daemon import Daemon
from tests.support.processes import Processes


@pytest.fixture(scope="package")
def recorder(tmp_path_factory):
    need("git")
    with Processes() as processes:
        yield Daemon(processes, tmp_path_factory.mktemp("s"))


@pytest.fixture
def project(recorder, folder, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_WAIT_SECONDS", 60)  # a loaded machine must make no gap
    return Project(recorder, folder)
