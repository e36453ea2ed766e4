"""An audit of a real observed run, with a real witness and authority."""

import json
import sys

from recorderd.demo import innocent
from tests.support import RECORDERD, recorderd, wait_for
from tests.support.processes import accepts, free_port


def test_a_real_run_holds_under_the_strict_check_until_its_boundary_record_is_cut_or_withheld(folder, processes):
    ports = {"witness": free_port(), "tsa": free_port()}
    for party, port in ports.items():
        processes.start(RECORDERD, party, "serve", "--listen", f"127.0.0.1:{port}", "--dir", folder / party)
    (folder / "policy.json").write_text(json.dumps(innocent.prepare(folder)))
    wait_for(lambda: all(map(accepts, ports.values())))
    witness, policy = f"http://127.0.0.1:{ports['witness']}/v1/witness", ("--admission", folder / "policy.json")
    parties = "--witness-url", witness, "--tsa-url", f"http://127.0.0.1:{ports['tsa']}"
    agent = sys.executable, "-m", innocent.__name__
    done = recorderd("run", "--dir", folder / "owner", *policy, *parties, "--", *agent, cwd=folder / "project")
    assert done.returncode == 0, done.stderr
    assert recorderd("export", "innocent", "--dir", folder / "owner", "-o", folder / "out").returncode == 0

    def audit():
        pins = "--key", folder / "owner/keys/key.json", "--witness-key", folder / "witness/witness.json"
        strict = "--strict", "--max-lag", "60", "--ca-file", folder / "tsa/root.pem", "--ask-witness", witness
        return recorderd("verify", folder / "out/innocent.jsonl", *pins, *strict, *policy)

    assert (done := audit()).returncode == 3, done.stdout
    assert f"read {folder}/{innocent.SECRET}" in done.stdout
    boundary, *companions = sorted((folder / "out").glob("boundary~*"))
    for file in companions:
        file.unlink()
    boundary.write_text(boundary.read_text().partition(innocent.SECRET)[0].rpartition("\n")[0] + "\n")
    assert (done := audit()).returncode == 1 and "it was cut short" in done.stdout
    boundary.unlink()
    assert (done := audit()).returncode == 1 and "is missing" in done.stdout
