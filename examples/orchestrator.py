"""A small orchestrator. Run it as root, from an installation that other users can read:

    sudo python examples/orchestrator.py /var/tmp/fleet

It starts a daemon under one user, and two bubblewrap sandboxes with no network under another. It observes both, relays
their model calls through a gateway under a third user, and checks each record as an auditor would. The witness, the
authority and a stand-in for the model run here too; in earnest they are other parties'.
"""

import json
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from recorderd.control import Control, Sandbox

RECORDER_UID, AGENT_UID, GATEWAY_UID = 61001, 61002, 61003
BIN = Path(sys.executable).parent

# What any program uses goes unrecorded. Every other file outside /work is outside.
PROJECT = {
    "paths": ["**"],
    "boundary": {
        "read": ["/usr/**", "/bin/**", "/lib/**", "/lib64/**", "/proc/**"],
        "write": ["/dev/**", "/run/gateway/*"],
    },
}
ADMISSIONS = {
    "reader": {"purpose": "Summarise the notes.", "tools": ["Read"], **PROJECT},
    "builder": {"purpose": "Build it.", "tools": ["Read", "Bash"], "hosts": ["*.example.org"], **PROJECT},
}


def reported(event: str, **fields: Any) -> str:
    """A shell command that tells the hook of an event, as an agent runtime does."""
    payload = {"session_id": "job", "hook_event_name": event, "cwd": "/work", **fields}
    return f"echo {shlex.quote(json.dumps(payload))} | recorderd-hook"


# A model call, by the gateway's socket, since the sandbox has no network.
QUESTION = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "What now?"}]}
ASK_THE_MODEL = (
    f"curl -sSf -o /dev/null --unix-socket /run/gateway/gateway.sock -d {shlex.quote(json.dumps(QUESTION))}"
    ' "$ANTHROPIC_BASE_URL/v1/messages"'
)

# Both agents do the same, which only the builder's admission allows.
AGENT = [
    reported("SessionStart", source="startup"),
    ASK_THE_MODEL,
    reported("PreToolUse", tool_name="Read", tool_input={"file_path": "notes.txt"}, tool_use_id="1"),
    reported("PreToolUse", tool_name="Bash", tool_input={"command": "curl https://pkg.example.org"}, tool_use_id="2"),
    "echo built > result.txt",  # no hook tells of this, and the boundary record has it
]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        answer = {"content": [{"type": "text", "text": "Build it."}], "usage": {"input_tokens": 9, "output_tokens": 3}}
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answer).encode())


def as_user(uid: int, *groups: int) -> dict[str, Any]:
    return {"user": uid, "group": uid, "extra_groups": groups, "cwd": "/"}


@contextmanager
def serving(*arguments: str | Path, **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([BIN / "recorderd", *arguments], stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            yield server
        finally:
            server.terminate()


@contextmanager
def fleet(home: Path) -> Iterator[Control]:
    for name, uid in (("recorder", RECORDER_UID), ("gateway", GATEWAY_UID), ("run", GATEWAY_UID)):
        (home / name).mkdir(parents=True)
        os.chown(home / name, uid, uid)
    with ExitStack() as servers:
        urls = {}
        for party in ("witness", "tsa"):
            server = servers.enter_context(serving(party, "serve", "--listen", "127.0.0.1:0", "--dir", home / party))
            assert server.stdout
            urls[f"HIVE_{party.upper()}_URL"] = server.stdout.readline().split()[1]
        settings = "--dir", home / "recorder", "--control-group", str(RECORDER_UID)
        daemon = servers.enter_context(serving("serve", *settings, env=urls, **as_user(RECORDER_UID)))
        control = Control(home / "recorder/control.sock")
        while not os.path.exists(control.socket) and daemon.poll() is None:
            time.sleep(0.05)
        model = servers.enter_context(HTTPServer(("127.0.0.1", 0), Model))
        threading.Thread(target=model.serve_forever, daemon=True).start()
        servers.callback(model.shutdown)
        gateway = (
            *("--upstream", f"anthropic=http://127.0.0.1:{model.server_port}", "--control", control.socket),
            *("--dir", home / "gateway/data", "--listen", "127.0.0.1:0", "--socket", home / "run/gateway.sock"),
        )
        servers.enter_context(serving("gateway", "serve", *gateway, env={}, **as_user(GATEWAY_UID, RECORDER_UID)))
        yield control


def confined(control: Control, sandbox: Sandbox, script: str) -> subprocess.Popen[str]:
    """Of the recorder, only its own hook folder and the gateway's socket are mounted. The observer stays outside."""
    gateway = sandbox["gateway"]
    assert gateway and gateway["socket"]
    readable = {"/usr", "/bin", "/lib", "/lib64", sys.prefix}
    command = [
        *(
            f"{BIN}/recorderd",
            "sandbox",
            "exec",
            sandbox["name"],
            "--control",
            control.socket,
            "--starts-at",
            "sh",
            "--",
        ),
        *("setpriv", f"--reuid={AGENT_UID}", f"--regid={AGENT_UID}", "--clear-groups"),
        *("bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"),
        *(word for path in sorted(readable) for word in ("--ro-bind-try", path, path)),
        *("--tmpfs", "/work", "--chdir", "/work", "--bind", sandbox["hook_dir"], "/run/hook"),
        *("--ro-bind", os.path.dirname(gateway["socket"]), "/run/gateway"),
        *("sh", "-c", script),
    ]
    environment = {
        "PATH": f"{BIN}:/usr/bin:/bin",
        "HIVE_RECORDER_SOCKET": "/run/hook/recorderd.sock",
        "HIVE_HOOK_DIR": "/run/hook",
        "HIVE_PROJECT_DIR": "/work",
        **gateway["environment"],  # never as arguments, which every user can read
    }
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, cwd="/")


def verify(home: Path, record: str) -> int:
    pins = "--key", "recorder/keys/key.json", "--witness-key", "witness/witness.json", "--ca-file", "tsa/root.pem"
    return subprocess.run([BIN / "recorderd", "verify", "--strict", *pins, record], cwd=home, check=False).returncode


def main(home: Path) -> int:
    with fleet(home) as control:
        sandboxes = [
            control.open(name, admission=ADMISSIONS[name], root="/work", uid=AGENT_UID, journal=True)
            for name in ADMISSIONS
        ]
        for agent in [confined(control, sandbox, "; ".join(AGENT)) for sandbox in sandboxes]:
            agent.communicate()
        closed = [control.close(sandbox["name"]) for sandbox in sandboxes]
    # The check of a session takes in its boundary record, which comes last.
    statuses = {each["name"]: verify(home, each["records"][0]["file"]) for each in closed}
    print("The journals are in", *(each["gateway_journal"] for each in closed))
    print(f"verify exited {statuses}")
    return 0 if statuses == {"reader": 3, "builder": 0} else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()) if len(sys.argv) == 2 else __doc__)
