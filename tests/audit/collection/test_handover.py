"""What `export` gives an auditor."""

import json
import os
import shlex
import sys

from tests.support import need, run
from tests.support.daemon import Daemon
from tests.support.forger import RECORDER, WITNESS, Forger


def test_an_export_passes_the_check_that_its_note_gives(folder, cli, authority, strict, monkeypatch):
    record = Forger(pq="pq").work().witnessed().stamped(authority).save(folder / "records")
    assert cli("export", record, "-o", folder / "out").exit_code == 0
    monkeypatch.chdir(folder / "out")
    [command] = [line for line in (folder / "out/README.txt").read_text().splitlines() if "recorderd verify" in line]
    assert cli(*shlex.split(command)[1:], "--strict", *strict[-2:]).exit_code == 0
    assert json.loads((folder / "out/witness-1.json").read_text()) == {"witness_key": WITNESS.public_key}
    assert json.loads((folder / "out/key.json").read_text())["public_key"] == RECORDER.public_key
    assert cli("export", record, "-o", folder / "out").exit_code == 2


def test_no_secret_is_exported_even_through_a_link(folder, processes, cli):
    daemon = Daemon(processes, folder, env={"HIVE_PQ": "1"})
    daemon.send("SessionEnd")
    daemon.stop()
    assert cli("export", daemon.data, "-o", folder / "out").exit_code == 0
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["README.txt", "key.json", "s.jsonl"]
    for name in ("s.witness.jsonl", "t.jsonl"):
        (daemon.records / name).symlink_to(daemon.data / "keys/recorder-ed25519.pem")
        assert cli("export", daemon.data, "-o", folder / "again").exit_code == 2
        assert not (folder / "again").exists() and not list(folder.glob(".draft*"))
        cli("report", daemon.data, "-o", folder / "page.html")
        assert "PRIVATE" not in (folder / "page.html").read_text()
        (daemon.records / name).unlink()


def test_a_user_who_reads_only_records_and_key_json_can_export(folder):
    need(root=True)
    data = folder / "data"
    Forger().work().witnessed().save(data / "records")
    (data / "keys").mkdir(0o711)
    (data / "keys/key.json").write_text(json.dumps({"public_key": RECORDER.public_key}))
    (data / "keys/fingerprint.key").touch(0o600)
    data.chmod(0o711)
    (folder / "home").mkdir()
    os.chown(folder / "home", 65534, 65534)
    # The interpreter may lie where that user cannot read, so it imports by a first export, and then gives up root.
    script = (
        "import os, sys; from recorderd.cli.main import main\n"
        "try: main([*sys.argv[1:], '-o', 'first'])\n"
        "finally: os.setgid(65534); os.setuid(65534); main([*sys.argv[1:], '-o', 'out'])"
    )
    done = run(sys.executable, "-c", script, "export", data, cwd=folder / "home")
    assert done.returncode == 0, done.stderr
    assert (folder / "home/out/s1.witness.jsonl").stat().st_uid == 65534


def test_an_output_never_replaces_a_record(records, cli):
    before = (record := records / "mon-1.jsonl").read_bytes()
    assert cli("report", record, "-o", record).exit_code == 2
    assert record.read_bytes() == before
