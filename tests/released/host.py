"""The machine on which the released data was written, made again: the same paths, ports and user.

Stored paths are signed or hashed in places, so they cannot be rewritten. The data is unpacked unchanged into private
mount, network and pid namespaces instead, with the installation under test at /opt/recorderd.
"""

import base64
import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import ROOT, need, wait_for

ARCHIVES = ROOT / "tests/data/released-0.1.0"
HOME = "/home/dev"
PROJECT = f"{HOME}/project"
DATA = f"{HOME}/.local/state/recorderd"
JOURNALS = f"{DATA}/journal"
JOURNALED = {"HIVE_JOURNAL": JOURNALS}
SOCKET = "/run/recorderd.sock"
POLICY = f"{HOME}/policy.json"
DATABASE = "postgresql://witness@127.0.0.1/postgres"
AUTHORITY = "http://127.0.0.1:8788/"
WITNESSES = {"sqlite": "http://127.0.0.1:8787/v1/witness", "postgres": "http://127.0.0.1:8789/v1/witness"}
FIRST_KEY = f"{HOME}/first-key.json"
PINS = (
    *("--key", FIRST_KEY, "--follow-successions", f"{DATA}/keys/key.json"),
    *("--witness-key", f"{HOME}/witness-sqlite/witness.json", "--witness-key", f"{HOME}/witness-postgres/witness.json"),
    *("--ca-file", f"{HOME}/authority/root.pem"),
)

# What was in /home and /opt is mounted back, since Python or the checkout may be there.
_SET_UP = """
set -e
ip link set lo up
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/installation /run/upper /run/work
mount --bind "$1" /run/installation
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
rm -rf /etc/claude-code /etc/codex /etc/gemini-cli
for top in home opt; do
    mkdir /run/$top
    mount --rbind /$top /run/$top
    mount -t tmpfs -o mode=755 tmpfs /$top
    for kept in /run/$top/*/; do
        case $kept in */home/dev/ | */opt/recorderd/ | *'*'/) continue ;; esac
        mkdir "${kept#/run}"
        mount --rbind "$kept" "${kept#/run}"
    done
done
mkdir -p /home/dev/project /opt/recorderd
mount --bind /run/installation /opt/recorderd
echo ready
read -r _
"""
_ENVIRONMENT = {
    "PATH": "/opt/recorderd/bin:/usr/bin:/bin:/usr/sbin:/sbin",
    "HOME": HOME,
    "LANG": "C.UTF-8",
    "HIVE_TSA_URL": "off",
}
_POST = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1])
connection.request("POST", "/v1/witness", sys.stdin.read(), {"Content-Type": "application/json"})
reply = connection.getresponse()
print(reply.status, reply.read().decode())
"""


class Host:
    """A context manager. Nothing that it starts outlives it."""

    def __init__(self, installation=sys.prefix):
        need("unshare", "nsenter", "ip", "tar", root=True)
        self._stack = ExitStack()
        namespaces = "unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"
        self._first = self._spawn(*namespaces, "sh", "-c", _SET_UP, "sh", installation, stdin=subprocess.PIPE)
        assert self._first.stdout.readline() == "ready\n"
        pid = self._first.pid
        self._enter = "nsenter", f"--target={pid}", "--mount", "--net", f"--pid=/proc/{pid}/ns/pid_for_children"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._first.stdin.close()  # the first process of the namespace leaves, and takes the others with it
        self._stack.close()

    def _spawn(self, *argv, **options):
        return self._stack.enter_context(
            subprocess.Popen(argv, env=_ENVIRONMENT, stdout=subprocess.PIPE, text=True, **options)
        )

    def path(self, inside):
        return Path(f"/proc/{self._first.pid}/root{inside}")

    def unpack(self, *names):
        for name in names:
            subprocess.run(["tar", "-xpf", ARCHIVES / f"{name}.tar.gz", "-C", self.path("/")], check=True)

    def run(self, *argv, input="", env=None, cwd=PROJECT, status=0):
        """Returns the output. A `status` of None takes any."""
        done = subprocess.run(
            [*self._enter, "env", "-C", cwd, *map(str, argv)],
            input=input,
            env={**_ENVIRONMENT, **(env or {})},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert status in (None, done.returncode), f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.run("recorderd", *arguments, "--json", **options))

    def start(self, *argv, until):
        """Starts a server, and returns a function that sends it a signal and waits for its end."""
        process = self._spawn(*self._enter, "sh", "-c", 'cd /; echo $$; exec "$@"', "sh", *argv)
        pid = process.stdout.readline().strip()
        wait_for(lambda: process.poll() is not None or until(process), 60)
        assert process.poll() is None, f"{argv} did not start"

        def stop(signal="TERM"):
            self.run("sh", "-c", f"kill -{signal} {pid}")
            process.wait(60)

        return stop

    def daemon(self, *witnesses):
        """With witnesses, it also asks the authority."""
        urls = ",".join(WITNESSES[name] for name in witnesses)
        flags = ("--witness-url", urls, "--tsa-url", AUTHORITY) if witnesses else ()
        command = "recorderd", "serve", "--socket", SOCKET, "--admission", POLICY, *flags
        return self.start(*command, until=lambda _: self._succeeds("recorderd", "health"))

    def witness(self, name):
        database = ("--database", DATABASE) if name == "postgres" else ()
        flags = "--listen", WITNESSES[name].split("/")[2], "--dir", f"{HOME}/witness-{name}", *database
        return self.start("recorderd", "witness", "serve", *flags, until=lambda process: process.stdout.readline())

    def authority(self):
        flags = "--listen", AUTHORITY.split("/")[2], "--dir", f"{HOME}/authority"
        return self.start("recorderd", "tsa", "serve", *flags, until=lambda process: process.stdout.readline())

    def postgres(self):
        """Starts an empty DATABASE, and returns the folder of PostgreSQL's programs."""
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or pytest.skip("needs PostgreSQL")
        as_nobody = "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"  # it refuses to run as root
        self.run("install", "-d", "-o", "nobody", "/run/postgres")
        options = "--no-sync", "--auth=trust", "--username=witness", "--no-locale", "--encoding=UTF8"
        self.run(*as_nobody, programs / "initdb", *options, "/run/postgres", cwd="/")
        server = programs / "postgres", "-D", "/run/postgres", "-h", "127.0.0.1", "-p", "5432", "-k", ""
        self.start(*as_nobody, *server, until=lambda _: self._succeeds(programs / "pg_isready", "-d", DATABASE))
        return programs

    def _succeeds(self, *argv):
        return self.run("sh", "-c", '"$@" >/dev/null && echo yes', "sh", *argv, status=None)

    def report(self, session, *events, env=None):
        """Gives each event, a name or a payload, to the hook. One that a busy machine delays is spooled."""
        for event in events:
            fields = {"hook_event_name": event} if isinstance(event, str) else event
            payload = json.dumps({"session_id": session, "cwd": PROJECT, **fields})
            self.run("recorderd-hook", input=payload, env={"HIVE_RECORDER_SOCKET": SOCKET, **(env or {})})

    def flush(self, env=None):
        self.run("recorderd-hook", "--flush", env={"HIVE_RECORDER_SOCKET": SOCKET, **(env or {})})

    def record(self, session, *events, env=None):
        self.report(session, *events, env=env)
        self.flush(env)

    def lines(self, name):
        """The whole lines of `records/NAME.jsonl`."""
        path = self.path(f"{DATA}/records/{name}.jsonl")
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def events(self, name):
        return [line["event"] for line in self.lines(name)]

    def verify(self, name, *flags, status=0):
        """The verdict on `records/NAME.jsonl`, under PINS."""
        return self.json("verify", f"{DATA}/records/{name}.jsonl", *PINS, *flags, status=status)

    def ask_witness(self, name, key, session_fp, count, head):
        """The status and the reply, for a head that the Ed25519 `key` signs."""
        public = _base64(key.public_key().public_bytes_raw())
        fields = {"count": count, "head": head, "recorder_key": public, "session_fp": session_fp}
        signature = _base64(key.sign(json.dumps(fields, separators=(",", ":")).encode()))
        body = json.dumps({**fields, "req_sig": signature})
        status, reply = self.run("python", "-c", _POST, WITNESSES[name].split("/")[2], input=body).split(" ", 1)
        return int(status), json.loads(reply)


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def prompt(text):
    return {"hook_event_name": "UserPromptSubmit", "prompt": text}


def read(path, use_id):
    """A call of the tool Read, and its outcome."""
    call = {"tool_name": "Read", "tool_input": {"file_path": path}, "tool_use_id": use_id}
    return {"hook_event_name": "PreToolUse", **call}, {"hook_event_name": "PostToolUse", **call, "tool_response": "hi"}


def in_sandbox(sandbox):
    return {"HIVE_RECORDER_SOCKET": sandbox["socket"], "HIVE_HOOK_DIR": sandbox["hook_dir"]}


def settings_file(runtime, scope):
    own, managed = {
        "claude-code": (".claude/settings.json", "/etc/claude-code/managed-settings.json"),
        "codex": (".codex/hooks.json", "/etc/codex/requirements.toml"),
        "gemini": (".gemini/settings.json", "/etc/gemini-cli/settings.json"),
    }[runtime]
    return {"user": f"{HOME}/{own}", "project": f"{PROJECT}/{own}", "managed": managed}[scope]


INSTALLS = {
    f"{runtime}-{scope}{'-journal' * journal}": (runtime, scope, journal)
    for runtime in ("claude-code", "codex", "gemini")
    for scope in ("user", "project", "managed")
    for journal in (False, True)
}
