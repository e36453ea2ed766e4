"""Fixtures of a user who installs the hooks: a new home folder, a daemon, and the command line."""

import pytest
from click.testing import CliRunner

from recorderd.cli.main import main
from tests.support.daemon import Daemon


@pytest.fixture
def home(folder, monkeypatch):
    """A new home folder, with the working folder a project in it."""
    (folder / "home/project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.chdir(folder / "home/project")
    for moved in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(moved, raising=False)
    return folder / "home"


@pytest.fixture
def daemon(processes, folder, monkeypatch):
    started = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"]})
    for name, value in started.hook_env.items():
        monkeypatch.setenv(name, value)
    return started


@pytest.fixture
def cli():
    """`recorderd`, in this process, which saves starting one."""

    def invoke(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke
