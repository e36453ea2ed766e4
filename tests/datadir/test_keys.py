import json
import shutil
from pathlib import Path

import pytest

from tests.support import recorderd, run
from tests.support.daemon import Daemon, labels


def keys(daemon, *args):
    done = recorderd("keys", *args, "--dir", daemon.data, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_init_changes_nothing_the_second_time(folder):
    first = recorderd("keys", "init", "--pq")
    assert first.returncode == 0
    assert recorderd("keys", "init").stdout == recorderd("keys", "show").stdout == first.stdout


@pytest.mark.parametrize(
    "gone", [["recorder-ed25519.pem"], ["recorder-ed25519.pem", "key.json"], ["recorder-ml-dsa-65.seed"]]
)
def test_missing_keys_beside_records_are_an_error(processes, folder, gone):
    daemon = Daemon(processes, folder, env={"HIVE_PQ": "1"})
    daemon.send("Stop")
    daemon.stop()
    for name in gone:
        (daemon.data / "keys" / name).unlink()
    done = run(*daemon.command, env=daemon.env)
    assert done.returncode == 2
    assert f"{gone[0]} is missing" in done.stderr
    assert not (daemon.data / "keys" / gone[0]).exists()


def test_another_secret_than_key_json_names_is_an_error(daemon, folder):
    daemon.stop()
    recorderd("keys", "init", "--dir", folder / "other")
    shutil.copy(folder / "other/keys/recorder-ed25519.pem", daemon.data / "keys")
    assert "not the ones that key.json names" in run(*daemon.command, env=daemon.env).stderr


@pytest.mark.parametrize("pq", ["--pq", "--no-pq"])
def test_after_a_rotation_open_records_finish_under_their_key_and_new_ones_use_the_new(processes, folder, pq):
    daemon = Daemon(processes, folder, env={"HIVE_PQ": "1"})
    del daemon.env["HIVE_PQ"]
    pinned = shutil.copy(daemon.key_json, folder / "pinned.json")
    old = keys(daemon, "show")
    daemon.send("SessionStart", "open")
    daemon.send("SessionEnd", "ended")
    new = keys(daemon, "rotate", pq)
    daemon.send("SessionStart", "new")
    daemon.restart()
    daemon.send("SessionEnd", "open")
    daemon.send("SessionStart", "ended")

    assert {line["key"] for line in daemon.lines("open")} == {old["key_id"]}
    assert daemon.events("open")[-1] == "Seal"
    assert daemon.lines("new")[0]["public_key"] == daemon.lines("ended~2")[0]["public_key"] == new["public_key"]
    assert ("sig_pq" in daemon.lines("new")[0]) == (pq == "--pq")
    assert labels(daemon.lines("ended~2")[0])["successor"] == "keys"
    assert recorderd("verify", daemon.record("new"), "--key", pinned).returncode == 1
    followed = recorderd("verify", *daemon.all_records(), "--key", pinned, "--follow-successions", daemon.key_json)
    assert followed.returncode == 0, followed.stdout


@pytest.mark.parametrize("variable", ["HIVE_RECORDER_KEYS", "CREDENTIALS_DIRECTORY"])
def test_supplied_keys_are_used_and_not_copied(processes, folder, variable):
    made = json.loads(recorderd("keys", "init", "--dir", folder / "made", "--json").stdout)
    daemon = Daemon(processes, folder, env={variable: folder / "made/keys"})
    daemon.send("Stop")
    assert daemon.lines()[0]["public_key"] == keys(daemon, "show")["public_key"] == made["public_key"]
    assert not list(daemon.data.rglob("*.pem"))


@pytest.mark.parametrize("old_key", ["in the folder", "a credential", "the daemon's own"])
def test_an_open_record_finishes_under_its_key_when_another_is_supplied(processes, folder, old_key):
    def start():
        if old_key != "a credential":
            return Daemon(processes, folder, "--keys", made / "keys")
        for path in filter(Path.is_file, list(made.glob("keys/**/*"))):  # as systemd passes a folder
            shutil.copy(path, folder / "_".join(path.relative_to(made).parts))
        return Daemon(processes, folder, env={"CREDENTIALS_DIRECTORY": folder})

    recorderd("keys", "init", "--dir", made := folder / "made", "--pq", check=True)
    daemon = Daemon(processes, folder) if old_key == "the daemon's own" else start()
    daemon.send("SessionStart")
    daemon.stop()
    own = list(daemon.data.rglob("*.pem"))
    new = json.loads(recorderd("keys", "rotate", "--dir", made, "--json").stdout)
    daemon = start()
    daemon.send("SessionEnd")
    daemon.send("SessionEnd", "later")
    assert daemon.events() == ["RecorderKey", "SessionStart", "SessionEnd", "Seal"]
    assert daemon.lines("later")[0]["public_key"] == new["public_key"]
    assert recorderd("verify", daemon.data, "--require-end").returncode == 0
    assert list(daemon.data.rglob("*.pem")) == own
