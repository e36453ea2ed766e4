"""A real daemon, and the ways to talk to it."""

import json
import signal
import socket
from pathlib import Path

from recorderd_boundary import procfs
from tests.support import HOOK, RECORDERD, run, wait_for
from tests.support.processes import accepts


class Daemon:
    """`recorderd serve` on a data folder and sockets of its own under `folder`. It is listening once this returns."""

    def __init__(self, processes, folder, *args, env=None, policy=None, name="daemon", data=None, start=True):
        self.data = Path(data or folder / f"{name}-data")
        self.records = self.data / "records"
        self.key_json = self.data / "keys/key.json"
        self.socket = folder / f"{name}.sock"
        self.control = self.data / "control.sock"
        self.hook_dir = folder / f"{name}-hook"
        self.log = folder / f"{name}.log"
        self.policy = folder / f"{name}-policy.json"
        self.hook_env = {"HIVE_RECORDER_SOCKET": str(self.socket), "HIVE_HOOK_DIR": str(self.hook_dir)}
        self.command = [RECORDERD, "serve", *args]
        self.env = {"HIVE_RECORDER_DIR": self.data, "HIVE_RECORDER_SOCKET": self.socket, **(env or {})}
        if policy is not None:
            self.admit(policy)
        self._processes = processes
        if start:
            self.start()

    def admit(self, policy):
        """Takes effect at the next start."""
        self.policy.write_text(json.dumps(policy))
        self.env["HIVE_ADMISSION"] = self.policy

    def spawn(self, *prefix, **options):
        with self.log.open("ab") as log:
            self.process = self._processes.start(*prefix, *self.command, env=self.env, stderr=log, **options)

    def start(self, *prefix, **options):
        self.spawn(*prefix, **options)
        wait_for(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, self.log.read_text()

    def _answers(self):
        try:
            return accepts(self.socket) and self.ask({"ping": True})["ok"]
        except (OSError, ValueError):
            return False

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def pause(self):
        """Once it is idle. Within a message it would charge the pause to that client, and rest it as long again."""
        wait_for(lambda: procfs.stat(self.process.pid)[0] == b"S")
        self.process.send_signal(signal.SIGSTOP)

    def restart(self):
        self.stop()
        self.start()

    def connect(self):
        return Wire(self.socket)

    def ask(self, message):
        with self.connect() as wire:
            return wire.ask(message)

    def send(self, event, session="s", **more):
        answer = self.ask(message(event, session, **more))
        assert answer["ok"], answer
        return answer["seq"]

    def hook(self, payload, *args, env=None, **options):
        """The real hook, given a payload as a dict or as bytes."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        done = run(HOOK, *args, input=data, text=False, env={**self.hook_env, **(env or {})}, **options)
        assert (done.returncode, done.stdout) == (0, b"")
        return done

    def record(self, session="s"):
        return self.records / f"{session}.jsonl"

    def lines(self, session="s"):
        return lines_of(self.record(session))

    def events(self, session="s"):
        return [line["event"] for line in self.lines(session)]

    def all_records(self):
        return sorted(
            p for p in self.records.glob("*.jsonl") if not p.name.endswith((".witness.jsonl", ".timestamps.jsonl"))
        )


class Wire:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.socket.settimeout(60)
        self._reader = self.socket.makefile("rb")

    def send(self, message):
        self.socket.sendall((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")

    def answer(self):
        return json.loads(self._reader.readline())

    def ask(self, message):
        self.send(message)
        return self.answer()

    def close(self):
        self._reader.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def message(event, session="s", *, paths=(), hosts=(), tool="Read", desc=None, **more):
    """A socket message."""
    described = {"event": event, **({"tool": {"name": tool}} if "Tool" in event else {}), **(desc or {})}
    touched = {"paths": list(paths), "hosts": list(hosts)} if event == "PreToolUse" else None
    return {"session_id": session, "desc": described, "touched": touched, **more}


def lines_of(path):
    """The whole lines of a record or of one of its companions."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1] if line.strip()] if path.exists() else []


def verdict(record):
    """Of a record that must pass the checker."""
    from recorderd.audit import check_record

    checked = check_record(record, parallel=False)
    assert checked.ok, checked.first_failure
    return checked


def labels(line):
    """The daemon's own, without their prefix."""
    return {name.removeprefix("recorderd."): value for name, value in line.get("labels", {}).items()}
