"""The hook as a whole process, started as `install` registers it, until its event is on disk, and as a stream."""

import json
import os
import random
import socket
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import load
from bench.harness import BARE_PYTHON, HOOK, Command, Row, medians, process
from recorderd.install.hooks import hook_arguments
from recorderd.install.runtimes import RUNTIMES
from recorderd.install.runtimes.base import hook_command
from tests.support import PAYLOADS
from tests.support.daemon import Daemon
from tests.support.processes import Processes

KB, MB = 1000, 1000_000
_STREAMED = 2000
_HOSTS = "cd sub && curl -fsSL -H 'Accept: */*' https://pkg.example/a.tgz | ssh -J jump.example u@h.example tar xz"

# Each runtime's captured session, and the event in it that names a file.
_CAPTURED = {
    "claude-code": ("claude-code-full", "PreToolUse", "Write"),
    "codex": ("codex-session", "PreToolUse", "apply_patch"),
    "gemini": ("gemini-session", "BeforeTool", "write_file"),
}


def _text(size: int, words: str) -> str:
    pick, vocabulary = random.Random(size).choice, words.split()
    line = "".join(" ".join(pick(vocabulary) for _ in range(8)) + "\n" for _ in range(200))
    return (line * (size // len(line) + 1)).encode()[:size].decode(errors="ignore")


def _payload(runtime: str, cwd: Path, tool: str | None = None, **given: Any) -> bytes:
    name, event, captured_tool = _CAPTURED[runtime]
    lines = map(json.loads, (PAYLOADS / f"{name}.jsonl").read_bytes().split(b"\n"))
    fields = next(line for line in lines if (line["hook_event_name"], line.get("tool_name")) == (event, captured_tool))
    if runtime == "codex" and "content" in given:
        added = given["content"].replace("\n", "\n+")
        given = {"command": f"*** Begin Patch\n*** Add File: app.py\n+{added}\n*** End Patch\n"}
    given = given if tool else {**fields["tool_input"], **given}
    fields |= {"cwd": str(cwd), "tool_name": tool or captured_tool, "tool_input": given}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def _cases(cwd: Path) -> Iterator[tuple[str, str, bytes, float | None]]:
    code = 'def return "value" self.items for x in (1, 2): print(x) # a\\tb'
    for runtime in RUNTIMES:
        name, title = runtime.name, runtime.title
        shell = "run_shell_command" if name == "gemini" else "Bash"
        yield f"{title}: a file, 1 kB", name, _payload(name, cwd, content=_text(KB // 2, code)), 1.3
        yield f"{title}: a command", name, _payload(name, cwd, shell, command="git status && pytest -q | tail"), 1.3
        yield f"{title}: a command that names hosts", name, _payload(name, cwd, shell, command=_HOSTS), 1.5
        yield f"{title}: 1 MB", name, _payload(name, cwd, content=_text(MB, code)), 2.5
    name, numbers = "claude-code", random.Random(1)
    yield "1 MB, not ASCII", name, _payload(name, cwd, content=_text(MB, "héllo 世界 мир 🎉 world")), 2.5
    yield "1 MB here-document", name, _payload(name, cwd, "Bash", command=f"cat >a <<'E'\n{_text(MB, code)}\nE"), 2.5
    yield "1 MB of integers", name, _payload(name, cwd, rows=[numbers.randrange(10**6) for _ in range(145_000)]), 3
    yield "1 MB of fractions", name, _payload(name, cwd, rows=[numbers.random() for _ in range(52_000)]), 3
    yield (
        "10,000 levels of nesting, recorded as partial",
        name,
        _payload(name, cwd, a="?").replace(b'"?"', b"[" * 10**4 + b"]" * 10**4),
        None,
    )
    yield (
        "5,000 hosts",
        name,
        _payload(name, cwd, "Bash", command="curl" + "".join(f" h{n}.example" for n in range(5000))),
        None,
    )
    yield "10 MB", name, _payload(name, cwd, content=_text(10 * MB, code)), None
    yield "50 MB", name, _payload(name, cwd, content=_text(50 * MB, code)), None


def _one_at_a_time(command: Command, lines: list[bytes], env: dict[str, str]) -> None:
    """Each read of this socket gives one line, so the hook has each event on disk before it sees the next."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, subprocess.Popen(command, stdin=theirs.fileno(), env={**os.environ, **env}), ours:
        theirs.close()
        for line in lines:
            ours.send(line)


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        daemon = Daemon(processes, folder, policy=load.POLICY)
        given = {"--socket": daemon.socket, "--hook-dir": daemon.hook_dir, "--journal": None}
        installed = ["--via=user", *hook_arguments("user", given)]
        # Codex CLI alone sets no variable for the project. Bytecode must be kept, as it is after `pip install`.
        env = {"CLAUDE_PROJECT_DIR": str(folder)}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for work, runtime, payload, at_most in _cases(folder):
            registered = [*hook_command(), f"--runtime={runtime}", *installed]
            hook = process(registered, payload, {} if runtime == "codex" else env)
            figure, floor = medians(hook, process(BARE_PYTHON), times=3 if len(payload) > 5 * MB else 40)
            yield Row(work, 1000 * figure, "ms", "`python -c pass`", 1000 * floor, at_most=at_most)

        for runtime, (name, _, _) in _CAPTURED.items():
            session = (PAYLOADS / f"{name}.jsonl").read_bytes().split(b"\n")[:-1]
            usual = [line + b"\n" for line in session if len(line) < 2 * KB and b'"Session' not in line]
            command = [HOOK, f"--runtime={runtime}", "--stream", *installed]
            events = (usual * _STREAMED)[:_STREAMED]
            *totals, empty, floor = medians(
                process(command, b"".join(events), env),
                partial(_one_at_a_time, command, events, env),
                process(command, env=env),
                partial(load.signing_floor, folder, times=_STREAMED),
                times=3,
            )
            for how, total in zip(("of a burst", "at a time"), totals, strict=True):
                each, base = 1000 * (total - empty) / _STREAMED, 1000 * floor / _STREAMED
                yield Row(f"`--stream`, {runtime}, an event {how}", each, "ms", "sign + `fdatasync`", base, at_most=2.5)
        daemon.stop()
        if any(daemon.hook_dir.glob("*.jsonl")):
            raise RuntimeError("some events were spooled or lost, so their times are not those of recording")
