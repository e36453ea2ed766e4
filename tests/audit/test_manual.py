"""docs/auditor/README.md, as it is typed."""

import re
import shlex

from tests.support import HOOK, PAYLOADS, RECORDERD, ROOT, run, wait_for
from tests.support.processes import accepts, free_port


def test_the_commands_lead_from_a_witness_to_a_verdict(folder, processes):
    manual, ports = (ROOT / "docs/auditor/README.md").read_text(), (free_port(), free_port())
    manual = manual.replace(":8787", f":{ports[0]}").replace(":8788", f":{ports[1]}")
    servers, *steps = re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)
    for command in servers.splitlines():
        processes.start(RECORDERD, *shlex.split(command)[1:-1], cwd=folder)
    wait_for(lambda: all(map(accepts, ports)))
    (folder / "bin").mkdir()
    (folder / "bin/claude").write_text(f"#!/bin/sh\nexec {HOOK} --stream < {PAYLOADS / 'claude-code-full.jsonl'}\n")
    (folder / "bin/claude").chmod(0o755)

    script = "trap 'echo EXIT $? FROM $BASH_COMMAND' ERR\n" + "".join(steps)
    env = {"PATH": f"{folder / 'bin'}:{RECORDERD.parent}:/usr/bin:/bin", "HIVE_PROJECT_DIR": "/home/dev/project"}
    done = run("bash", "-c", script, cwd=folder, env=env)
    assert re.findall(r"EXIT (\d+) FROM recorderd (\w+)", done.stdout) == [("3", "verify")], done.stdout + done.stderr
    for said in ("INTACT: 2 records", "0 missing", "OUTSIDE: path /home/dev/outside.txt", "MATCH: this is the prompt"):
        assert said in done.stdout
    assert "prompt, proven" in (folder / "report.html").read_text()
    assert len((folder / "calls.csv").read_text().splitlines()) == 24
