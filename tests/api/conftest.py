import pytest

from tests.support.daemon import Daemon


@pytest.fixture
def daemon(processes, folder, monkeypatch):
    """A daemon that sessions find through the environment, as they would in a sandbox."""
    daemon = Daemon(processes, folder, policy={"paths": ["src/**"]})
    (folder / "project").mkdir()
    monkeypatch.chdir(folder / "project")
    for name, value in daemon.hook_env.items():
        monkeypatch.setenv(name, value)
    return daemon
