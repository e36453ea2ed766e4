"""Records a session, checks it, forges it twice, and observes an agent. Each step is a user's command."""

import asyncio
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder, is_record
from recorderd.demo import agent, forgeries, innocent
from recorderd_tsa import server as authority
from recorderd_witness import server as witness

POLICY = {
    "purpose": "Fix the café bug.",
    "tools": ["Read", "Write", "Edit", "Glob", "Grep", "Bash", "Agent", "mcp__demo__*"],
    "paths": ["**"],
    "hosts": [],
    "labels": {"sandbox": "demo"},
}
_STRICT = [
    *("--strict", "--key", "pinned/key.json", "--admission", "admission.json", "--ca-file", "authority/root.pem"),
    *("--witness-key", "witness-1/witness.json", "--witness-key", "witness-2/witness.json", "--min-witnesses", "2"),
]


class Scenario:
    def __init__(self, folder: Path, heading: Callable[[str], None], say: Callable[[str], None]) -> None:
        self._folder = self._cwd = folder
        self._heading = heading
        self._say = say
        self.observed = False  # whether the kernel allowed the last step
        # The user's own settings must not point the demo at real witnesses, keys or records.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("HIVE_")}

    async def run(self) -> list[str]:
        """What did not turn out as it should."""
        self._heading("1. Record a Claude Code session under an admission, with two witnesses and an authority")
        (self._folder / "admission.json").write_text(json.dumps(POLICY, indent=2), encoding="utf-8")
        data = DataFolder(self._folder / "data")
        Keyring(data)
        (self._folder / "pinned").mkdir()  # an auditor gets the key beforehand, not with the record
        shutil.copy(data.key_json, self._folder / "pinned")
        async with AsyncExitStack() as servers:
            witnesses = [
                await servers.enter_async_context(witness.serving(self._folder / f"witness-{n}")) for n in (1, 2)
            ]
            authority_url = await servers.enter_async_context(authority.serving(self._folder / "authority"))
            self._environment |= {
                "HIVE_WITNESS_URL": ",".join(witnesses),
                "HIVE_TSA_URL": authority_url,
                "HIVE_PROJECT_DIR": agent.PROJECT,
            }
            await self._command(
                "run", "--dir", "data", "--admission", "admission.json", "--", sys.executable, "-m", agent.__name__
            )
        record = next((path for path in data.records.glob("*") if is_record(path.name)), None)
        if not record:
            return ["no record was written"]

        self._heading("2. Check it as a stranger would, offline: it is intact, and one write left the project")
        wrong = await self._expect(record, 3, None)
        self._heading("3. Change one byte of a copy")
        wrong += await self._expect(forgeries.change_one_byte(record, self._folder / "edited"), 1, "ENTRY_HASH")
        self._heading("4. As its owner, sign the record again without that write")
        rebuilt = forgeries.rebuild_without_outside_calls(record, self._folder / "rebuilt", data)
        return wrong + await self._expect(rebuilt, 1, "WITNESS") + await self._observe()

    async def _observe(self) -> list[str]:
        self._heading(f"5. Observe an agent from outside. Its one command, `{innocent.COMMAND}`, looks innocent")
        project, policy = self._folder / "project", innocent.prepare(self._folder)
        (self._folder / "observed.json").write_text(json.dumps(policy, indent=2), encoding="utf-8")
        self._environment = {name: value for name, value in self._environment.items() if not name.startswith("HIVE_")}
        self._environment |= {"HIVE_TSA_URL": "off", "HIVE_PROJECT_DIR": str(project)}
        self._cwd = project
        run = "run", "--dir", "../observed", "--admission", "../observed.json", "--"
        exited = await self._command(*run, sys.executable, "-m", innocent.__name__)
        self._cwd = self._folder
        if exited and not (project / innocent.STARTED).exists():
            self._say("This machine does not allow the observer, for the reason above, so this step is left out.")
            return []
        self.observed = True
        await self._command("show", "innocent", "--dir", "observed", "--outside")
        process = await self._start("verify", "innocent", "--dir", "observed", "--json", stdout=asyncio.subprocess.PIPE)
        verdict = json.loads((await process.communicate())[0] or "{}")
        seen = [one.get("path", "") for one in (verdict.get("boundary") or {}).get("outside_admission", ())]
        caught = process.returncode == 3 and any(path.endswith(innocent.SECRET) for path in seen)
        return [] if caught else ["the read outside the project was not caught"]

    async def _expect(self, record: Path, status: int, gate: str | None) -> list[str]:
        check = ["verify", str(record.relative_to(self._folder)), *_STRICT]
        exited = await self._command(*check)
        self._say(f"exit status {exited}")
        process = await self._start(*check, "--json", stdout=asyncio.subprocess.PIPE)
        failure = json.loads((await process.communicate())[0] or "{}").get("first_failure")
        found = exited, failure and failure["gate"]
        return [] if found == (status, gate) else [f"{check[1]} gave {found}, not {(status, gate)}"]

    async def _command(self, *arguments: str) -> int:
        self._say(f"$ recorderd {shlex.join(arguments).replace(sys.executable, 'python')}")
        return await (await self._start(*arguments)).wait()

    async def _start(self, *arguments: str, stdout: int | None = None) -> asyncio.subprocess.Process:
        command = sys.executable, "-m", "recorderd", *arguments
        return await asyncio.create_subprocess_exec(
            *command, cwd=self._cwd, env=self._environment, stdout=stdout, stderr=1
        )
