"""What the scripted model does in each runtime, and how each runtime is started."""

import json

from recorderd_format.names import BOUNDARY_PREFIX
from tests.support.daemon import lines_of, verdict
from tests.support.machine import HOME, MCP_SERVER, PROJECT

PATCH = "*** Begin Patch\n*** Update File: README.md\n@@\n-hello world\n+héllo 世界\n*** End Patch\n"
POLICY = {"tools": ["*"], "paths": ["**"], "hosts": []}


def prompt(script):
    return f"[script:{script}] Fix the café bug"


def claude(script, *more):
    tools = ["--allowedTools", "Bash,Glob,Grep,Agent,mcp__demo", "--disallowedTools", "Bash(rm *)"]
    mcp = ["--mcp-config", json.dumps({"mcpServers": {"demo": MCP_SERVER}})]
    return ["claude", "-p", prompt(script), *tools, *mcp, "--permission-mode", "acceptEdits", *more]


def codex(script, *more):
    return ["codex", "exec", "--sandbox", "danger-full-access", *more, prompt(script)]  # the machine is the sandbox


def gemini(script, *more):
    return ["gemini", "--yolo", "-m", "gemini-2.5-flash", *more, "-p", prompt(script)]


def bash(command):
    return "Bash", {"command": command}


def exec_command(command, **more):
    return "exec_command", {"cmd": command, **more}


def run_shell_command(command, **more):
    return "run_shell_command", {"command": command, **more}


START = {"claude": claude, "codex": codex, "gemini": gemini}
SHELL = {"claude": bash, "codex": exec_command, "gemini": run_shell_command}

CLAUDE_SCRIPTS = {
    "sub": [[bash("echo from-subagent")], "Subagent done."],
    "full": [
        [("Read", {"file_path": f"{PROJECT}/README.md"})],
        [("Write", {"file_path": f"{PROJECT}/app.py", "content": "print('héllo 世界 🎉')\n"})],
        [("Edit", {"file_path": f"{PROJECT}/app.py", "old_string": "héllo", "new_string": "goodbye"})],
        [("Glob", {"pattern": "**/*.txt"})],
        [("Grep", {"pattern": "hello", "output_mode": "content"})],
        [bash("echo ok")],
        [bash("echo out; echo err >&2; exit 3")],
        [("Read", {"file_path": f"{PROJECT}/missing.txt"})],
        [bash("rm README.md")],  # a rule denies it
        [("Write", {"file_path": f"{HOME}/outside.txt", "content": "x"})],  # it would have to ask
        [
            ("Read", {"file_path": f"{PROJECT}/sub/notes.txt"}),
            ("Glob", {"pattern": "*.md"}),
            ("Grep", {"pattern": "demo", "path": "."}),
        ],
        [("Agent", {"description": "Helper", "prompt": "[script:sub] help", "run_in_background": False})],
        [("mcp__demo__echo", {"text": "héllo"})],
        [("mcp__demo__fail", {"text": "boom"})],
        [bash(r"cat sub/notes.txt; printf 'bad:\377\376 nul:\000 ls:\342\200\250 end'")],
        [bash("seq 1 200000")],
        [bash("cd sub")],
        [bash("pwd")],
        [("Read", {"file_path": "notes.txt"})],
        [("Glob", {"pattern": "*"})],
        "All done ✓",
    ],
}
CODEX_SCRIPTS = {
    "full": [
        [exec_command("echo hi")],
        [exec_command("echo err >&2; exit 3")],
        [("apply_patch", PATCH)],
        [("apply_patch", PATCH.replace("README", "../MISSING"))],
        [exec_command("apply_patch <<'E'\n*** Begin Patch\n*** Add File: new.txt\n+x\n*** End Patch\nE", workdir=HOME)],
        [exec_command("echo a"), exec_command("echo b")],
        [("mcp__demo.echo", {"text": "héllo"})],
        [("mcp__demo.fail", {"text": "boom"})],
        "Done.",
    ]
}
GEMINI_SCRIPTS = {
    "full": [
        [run_shell_command("echo hi")],
        [run_shell_command("echo err >&2; exit 3")],
        [("read_file", {"file_path": "README.md"})],
        [("write_file", {"file_path": "app.py", "content": "print('héllo 世界')\n"})],
        [("read_file", {"file_path": "missing.txt"})],
        [run_shell_command("pwd", dir_path="sub")],
        [("glob", {"pattern": "*.md"}), ("glob", {"pattern": "*.md"})],
        [("mcp_demo_echo", {"text": "héllo"})],
        [("mcp_demo_fail", {"text": "boom"})],
        "Done.",
    ]
}


def one_call(runtime):
    return {"one": [[SHELL[runtime]("echo hi")], "Done."]}


def records(data):
    """Those of real sessions. On resuming, Claude Code can send one event under an id that it then throws away."""
    found = [path for path in sorted(data.glob("records/*.jsonl")) if "install-test" not in path.name]
    found = [path for path in found if not path.name.startswith(BOUNDARY_PREFIX)]
    return [path for path in found if "SessionStart" in events(path) or "InstructionsLoaded" not in events(path)]


def calls(record):
    """Asked, completed and failed, in a record that verifies."""
    summary = verdict(record).summary
    assert not summary.without_call.count
    assert not summary.anomalies()["partial_events"] + summary.lost
    return summary.asked, summary.completed, summary.failed


def events(record):
    return [line["event"] for line in lines_of(record)]
