"""One token for many heads, when the authority cannot keep up."""

import base64
import grp
import os
import shutil
import time
from itertools import pairwise

import pytest

from recorderd.control import Control
from recorderd_format import merkle
from tests.support import recorderd, run, wait_for
from tests.support.daemon import Daemon, Wire, lines_of, message


def whole_sessions(daemon, count):
    with daemon.connect() as wire:
        for number in range(count):
            wire.send(message("SessionEnd", f"s{number}"))
        assert all(wire.answer()["ok"] for _ in range(count))
    wait_for(lambda: not any((daemon.data / "unvouched").iterdir()))


def stored(daemon, suffix):
    return [line for path in daemon.records.glob(f"*{suffix}") for line in lines_of(path)]


def stamped_in_time(daemon, authority):
    checked = recorderd(
        "verify", daemon.records, "--require-timestamp", "--max-lag", 10, "--ca-file", authority.root_pem
    )
    assert checked.returncode == 0, checked.stdout[-2000:]


@pytest.mark.parametrize("party", [{"delay": 0.4}, {"rate": 2}], ids=["slow", "limited"])
def test_many_sessions_share_few_tokens_and_the_formats_own_file_holds_plain_ones_alone(
    processes, folder, authority, relay, party
):
    relayed, group = relay(authority, **party), grp.getgrgid(os.getegid())
    daemon = Daemon(processes, folder, "--readers", group.gr_name, env={"HIVE_TSA_URL": relayed.url})
    whole_sessions(daemon, 150)
    stamped_in_time(daemon, authority)
    seconds = relayed.asked[-1] - relayed.asked[0]  # the pace allows one more in each, and a busy machine takes more
    assert len({line["token"] for line in stored(daemon, ".proofs.ndjson")}) < 15 + seconds
    assert len(relayed.asked) < 45 + seconds
    assert {(path.stat().st_mode & 0o777, path.stat().st_gid) for path in daemon.records.iterdir()} == {
        (0o640, group.gr_gid)
    }

    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    plain, proof = stored(daemon, ".timestamps.jsonl"), stored(daemon, ".proofs.ndjson")[0]
    imprint = merkle.batch_imprint(merkle.proven_root(bytes.fromhex(proof["head"]), proof))
    for digest, line in [*((line["head"], line) for line in plain), (imprint.hex(), proof)]:
        (folder / "token").write_bytes(base64.b64decode(line["token"]))
        verified = run(
            "openssl", "ts", "-verify", "-digest", digest, "-in", folder / "token", "-CAfile", authority.root_pem
        )
        assert verified.returncode == 0, verified.stderr


def test_a_quiet_host_gets_plain_tokens_alone(processes, folder, authority):
    daemon = Daemon(processes, folder, env={"HIVE_TSA_URL": authority.url})
    whole_sessions(daemon, 4)
    assert (len(stored(daemon, ".timestamps.jsonl")), stored(daemon, ".proofs.ndjson")) == (4, [])


def test_a_busy_host_asks_about_once_a_second_however_quick_the_authority(processes, folder, authority, relay):
    relayed = relay(authority)
    daemon = Daemon(processes, folder, env={"HIVE_TSA_URL": relayed.url})
    for number in range(100):
        daemon.send("SessionEnd", f"s{number}")
        time.sleep(0.02)
    daemon.stop()
    stamped_in_time(daemon, authority)
    assert len(relayed.asked) <= 22 + relayed.asked[-1] - relayed.asked[0]


@pytest.mark.parametrize(
    "setting", [{"env": {"HIVE_TSA_INTERVAL": "2"}}, {"flags": ("--tsa-interval", 2)}], ids=["variable", "flag"]
)
def test_the_interval_paces_the_requests(processes, folder, authority, relay, setting):
    relayed = relay(authority)
    daemon = Daemon(
        processes, folder, *setting.get("flags", ()), env={"HIVE_TSA_URL": relayed.url, **setting.get("env", {})}
    )
    whole_sessions(daemon, 5)
    stamped_in_time(daemon, authority)
    assert len(relayed.asked) > 1 and all(later - at > 1.5 for at, later in pairwise(relayed.asked))


@pytest.mark.parametrize("value", ["nan", "-1", "soon"])
def test_a_bad_interval_is_refused(value):
    done = recorderd("serve", "--tsa-interval", value)
    assert done.returncode == 2 and "from 0 to 3600" in done.stderr


def test_proofs_count_against_a_sandbox_and_a_restart_knows_what_they_cover(processes, folder, authority, relay):
    relayed = relay(authority)
    daemon = Daemon(processes, folder, "--tsa-interval", 1, env={"HIVE_TSA_URL": relayed.url})
    with Wire(Control(daemon.control).open("box")["socket"]) as wire:
        assert all(wire.ask(message("SessionEnd", f"s{number}"))["ok"] for number in range(5))
    wait_for(lambda: not any((daemon.data / "unvouched").iterdir()))
    [before], asked = Control(daemon.control).sandboxes(), len(relayed.asked)
    daemon.stop()
    for record in daemon.all_records():
        (daemon.data / "unvouched" / record.name).touch()
    daemon.start()
    wait_for(lambda: not any((daemon.data / "unvouched").iterdir()))
    assert stored(daemon, ".proofs.ndjson") and len(relayed.asked) == asked
    [after] = Control(daemon.control).sandboxes()
    assert after["used_bytes"] == before["used_bytes"]
