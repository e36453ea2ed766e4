"""Stands where the runtime would: starts the real hook once for each payload of the captured session."""

import subprocess
import sys
from pathlib import Path

PROJECT = "/home/dev/project"  # where the captured session worked
_HOOK = sys.executable, "-c", "from recorderd_hook.main import main; main()"

if __name__ == "__main__":
    for payload in Path(__file__).with_name("claude-code-session.jsonl").read_bytes().split(b"\n")[:-1]:
        subprocess.run(_HOOK, input=payload, check=True)
