import time

import pytest
from click.testing import CliRunner

from recorderd.cli.main import main
from tests.support import recorderd


@pytest.fixture
def cli():
    """In this process, but for `events`, which writes to the descriptor."""

    def invoke(*args):
        if args[0] != "events":
            return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
        done = recorderd(*args)
        done.output = done.stdout + done.stderr
        return done

    return invoke


@pytest.fixture
def zone():
    """Sets this process's time zone."""
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()
