import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED, need, users
from tests.support.browser import Browser
from tests.support.daemon import Daemon
from tests.support.processes import Processes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_configure(config):
    for name in [name for name in os.environ if name.startswith("HIVE_") or name == "CLAUDE_PROJECT_DIR"]:
        del os.environ[name]
    os.environ["HIVE_TSA_URL"] = "off"
    os.environ["XDG_CACHE_HOME"] = cache = tempfile.mkdtemp(prefix="rd-cache-")  # where `ls` keeps its index
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of thousands of processes compiles the source again
    for number in (signal.SIGINT, signal.SIGHUP):  # `&` and nohup ignore these, and each child would inherit that
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    """A test that needs a longer timeout starts first, or the other cores would wait for it at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("interop") and not SHARED.is_dir():
        pytest.skip("needs ../shared, with the files of other implementations")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"nothing may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def folder():
    """Like `tmp_path`, but short enough for a socket's name, and other users can pass through it."""
    path = Path(tempfile.mkdtemp(prefix="rd-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(autouse=True)
def own_state_folder(monkeypatch, folder):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))


@pytest.fixture
def processes(folder):
    with Processes() as started:
        yield started


public_bin = pytest.fixture(scope="session")(users.public_install)


@pytest.fixture
def daemon(processes, folder):
    """A daemon with no admission."""
    return Daemon(processes, folder)


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    started = Browser()
    yield started
    started.stop()
