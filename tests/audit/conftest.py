import json

import pytest
from click.testing import CliRunner

from recorderd.cli.main import main
from recorderd_format import names
from recorderd_format.lines import parse_time
from recorderd_tsa.authority import Authority
from tests.support.forger import POLICY, RECORDER, WITNESS, Forger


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


@pytest.fixture
def records(folder):
    monday, tuesday = (parse_time(f"2027-01-0{day}T12:00:00Z") for day in (4, 5))
    labelled = {**POLICY, "labels": {"team": "billing", "tier": 2}}
    Forger("mon-1", at_ms=monday, policy=labelled).work().witnessed().save(folder / "records")
    fetching = Forger("tue-1", at_ms=tuesday, labels={names.SANDBOX: "box"}).call("Curl", hosts=["evil.test"])
    fetching.call("Edit", paths=["src/deep/b.py"]).save(folder / "records")
    Forger("tue-2", at_ms=tuesday + 1, policy=None).call().close().witnessed(counts=[1]).save(folder / "records")
    return folder / "records"
