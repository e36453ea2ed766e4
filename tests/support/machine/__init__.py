"""A machine for the real runtimes: fresh network, mount and pid namespaces, from which nothing outlives a test.

Inside there is only loopback, a made-up environment, a scripted model, private /tmp, /run and /home, an overlay on
/etc, and a new home at /home/dev, which is `machine.home` from outside. A real runtime is run in no other way.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import RECORDERD, ROOT, need

HERE = Path(__file__).resolve().parent
RUNTIMES = Path(os.environ.get("RUNTIMES", "/var/cache/recorderd-runtimes"))
HOME = "/home/dev"
PROJECT = f"{HOME}/project"
MCP_SERVER = {"command": sys.executable, "args": [str(HERE / "mcp_server.py")]}

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "OPENAI_API_KEY", wire_api = "responses" }}
mcp_servers.demo = {{ command = "{command}", args = {args}, default_tools_approval_mode = "approve" }}
"""
_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "telemetry": {"enabled": False},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "mcpServers": {"demo": MCP_SERVER},
}


class Machine:
    def __init__(self, folder, programs=RECORDERD.parent):
        """`programs` holds `recorderd`."""
        need("unshare", "ip", "git", "node", root=True)
        if not (RUNTIMES / "node_modules/.bin/claude").exists():
            pytest.skip("needs RUNTIMES, the folder in which npm installed Claude Code, Codex CLI and Gemini CLI")
        self.home = folder / "home"
        self.home.mkdir()
        self.data = self.home / ".local/state/recorderd"
        keep = [ROOT, RUNTIMES, sys.base_prefix, *{sys.prefix, str(programs.parent)}]
        namespaces = ["unshare", "-n", "-m", "-p", "-f", "--mount-proc", "--kill-child"]
        self._process = subprocess.Popen(
            [*namespaces, sys.executable, "-B", HERE / "inside.py", self.home, *keep],
            env={"PATH": _SYSTEM_PATH, "LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        url = json.loads(self._process.stdout.readline())
        self.env = {
            "PATH": f"{programs}:{RUNTIMES}/node_modules/.bin:{_SYSTEM_PATH}",
            "HOME": HOME,
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "HIVE_TSA_URL": "off",
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy-key"),
            **dict.fromkeys(("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"), "1"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        self.write(".codex/config.toml", _CODEX_CONFIG.format(url=url, **MCP_SERVER))
        self.write(".gemini/settings.json", _GEMINI_SETTINGS)
        self.write("project/README.md", "# demo\nhello world\n")
        self.write("project/CLAUDE.md", "Be brief.\n")
        self.write("project/sub/notes.txt", "héllo 世界 🎉\n")
        self.run("git", "init", "-qb", "main")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def write(self, path, content):
        """A file under the home folder."""
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(content if isinstance(content, str) else json.dumps(content))

    def run(self, *argv, scripts=None, env=None, cwd=PROJECT, status=0):
        """`scripts` are for the model (see model.py). A `status` of None takes any."""
        asked = {"args": list(map(str, argv)), "env": {**self.env, **(env or {})}, "cwd": cwd, "scripts": scripts or {}}
        print(json.dumps(asked), file=self._process.stdin, flush=True)
        *outcome, received = json.loads(self._process.stdout.readline())
        done = subprocess.CompletedProcess(argv, *outcome)
        done.received = received  # the path, headers and body of each request to the model
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done
