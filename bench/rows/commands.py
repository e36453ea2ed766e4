"""The commands that no other benchmark times, each as a whole process."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import load
from bench.harness import BARE_PYTHON, RECORDERD, Row, medians, process
from recorderd_format.canonical import canonical
from recorderd_tsa.authority import Authority
from tests.support.daemon import Daemon
from tests.support.processes import Processes
from tests.support.witness import Witness


def rows(folder: Path) -> Iterator[Row]:
    digest, authority = os.urandom(32), Authority(folder / "authority")
    (folder / "token").write_bytes(authority.issue(digest))
    (folder / "policy.json").write_bytes(canonical(load.POLICY))
    with Processes() as processes:
        daemon, witness = Daemon(processes, folder), Witness(processes, folder / "witness")
        load.drive([daemon.socket], 50, lambda *_: "s")
        env = {**daemon.hook_env, "HOME": str(folder), "HIVE_RECORDER_DIR": str(daemon.data)}
        for elsewhere in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
            env[elsewhere] = str(folder / elsewhere)

        def command(*words: str | Path) -> Callable[[], None]:
            return process([RECORDERD, *words], env=env)

        opened, closed = itertools.count(), itertools.count()
        works = {
            "`--help`": command("--help"),
            "`--version`": command("--version"),
            "`run -- true`": command("run", "--", "true"),
            "`install claude-code`": command("install", "claude-code"),
            "`doctor`": command("doctor"),
            "`uninstall claude-code`": command("uninstall", "claude-code"),
            "`admission check`": command("admission", "check", folder / "policy.json"),
            "`keys show`": command("keys", "show"),
            "`health`": command("health"),
            "`sandbox open`": lambda: command("sandbox", "open", f"s{next(opened)}")(),
            "`sandbox ls`": command("sandbox", "ls"),
            "`sandbox close`": lambda: command("sandbox", "close", f"s{next(closed)}")(),
            "`show`, 50 lines": command("show", daemon.record()),
            "`report`, 50 lines": command("report", daemon.record(), "-o", folder / "report.html"),
            "`witness sessions`": command("witness", "sessions", "--dir", witness.folder),
            "`tsa verify`": command(
                "tsa", "verify", folder / "token", "--digest", digest.hex(), "--ca-file", authority.root_pem
            ),
        }
        bare, *took = medians(process(BARE_PYTHON), *works.values(), times=9)
        took += medians(command("demo"), times=1)
    for work, seconds in zip([*works, "`demo`"], took, strict=True):
        target = 10 if work.startswith("`--") else None
        yield Row(work, seconds * 1000, "ms", "`python -c pass`", bare * 1000, at_most=target)
