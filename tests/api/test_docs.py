import re
import sys

from tests.api.support import told
from tests.journal.providers.conftest import server  # noqa: F401
from tests.journal.support import everything_in
from tests.support import RECORDERD, ROOT, run
from tests.support.daemon import Daemon


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def test_the_examples_of_the_python_page_run(daemon):
    done = run(sys.executable, "-c", blocks("developer/python.md", "python"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "PostToolUse Read" in told(daemon.record("docs-example"))
    assert "PostToolUse Fetch" in told(daemon.record("docs-async"))


def test_the_examples_of_the_journal_page_run(processes, folder, server):  # noqa: F811
    daemon = Daemon(processes, folder, data=folder / "state/recorderd")
    (folder / ".hiveloom/traces").mkdir(parents=True)
    (folder / ".hiveloom/traces/rules.json").write_text(blocks("reference/journal.md", "json"))
    env = {**daemon.hook_env, "ANTHROPIC_BASE_URL": server.options["base_url"], "ANTHROPIC_API_KEY": "none"}
    done = run(sys.executable, "-c", blocks("reference/journal.md", "python"), cwd=folder, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    assert b"zoe@example.com" not in everything_in(folder / ".hiveloom")
    script = f"PATH={RECORDERD.parent}\n{blocks('reference/journal.md', 'sh')}"
    done = run("sh", "-ec", script, cwd=folder, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    for said in (
        "intact:",
        '"type": "model_call", "faithful": true',
        "the record vouches for",
        "would prune 1 journal",
    ):
        assert said in done.stdout
