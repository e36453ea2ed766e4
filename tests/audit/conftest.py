import json

import pytest
from click.testing import CliRunner

from recorderd.cli.main import main
from recorderd_tsa.authority import Authority
from tests.support.forger import RECORDER, WITNESS


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def strict(authority):
    return (
        "--strict",
        "--key",
        RECORDER.public_key,
        "--witness-key",
        WITNESS.public_key,
        "--ca-file",
        authority.root_pem,
    )


@pytest.fixture
def cli():
    """Runs a command in this process, which spares each test the start-up. A traceback fails the test."""

    def run(*args):
        return CliRunner().invoke(main, [str(word) for word in args], catch_exceptions=False)

    return run


@pytest.fixture
def verify(cli):
    def run(record, *flags):
        done = cli("verify", record, "--json", *flags)
        assert done.exit_code != 2, done.output
        verdict = json.loads(done.stdout)
        assert verdict["exit_code"] == done.exit_code
        failure = verdict["first_failure"]
        return {**verdict, "fails": failure and (failure["gate"], failure["kind"], failure["line"])}

    return run
