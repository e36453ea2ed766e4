"""A developer's day with the real runtimes, and the commands that look back on it."""

import json

from tests.install.sessions import bash, claude, codex, prompt
from tests.support.machine import HOME, PROJECT


def test_ls_and_last_know_the_sessions_of_installed_hooks_and_of_run(machine):
    machine.write("blog/README.md", "hello")
    machine.run("recorderd", "install", "claude-code")
    scripts = {"fix": [[bash("echo a > a.txt")], "Done."], "post": ["Done."], "down": [[bash("true")], *[529] * 9]}
    machine.run(*claude("down"), scripts=scripts, env={"CLAUDE_CODE_MAX_RETRIES": "0"}, status=1)
    machine.run("recorderd", "run", "--journal", "--", *claude("fix"), scripts=scripts)
    machine.run("recorderd", "run", "--", *codex("post", "--skip-git-repo-check"), scripts=scripts, cwd=f"{HOME}/blog")

    listed = [*map(json.loads, machine.run("recorderd", "ls", "--since", "1h", "--json").stdout.splitlines())]
    facts = [(row["project"], row["first_prompt"], row["outcome"], bool(row["cost_usd"])) for row in listed]
    assert facts == [
        ("install-test", None, "finished", False),
        ("project", None, "api_error", True),
        ("project", prompt("fix"), "finished", True),
        ("blog", None, "finished", False),
    ]
    assert "+a" in machine.run("recorderd", "diff", "last", cwd=PROJECT).stdout.splitlines()
    assert listed[3]["session"] in machine.run("recorderd", "verify", "last", cwd=f"{HOME}/blog").stdout
