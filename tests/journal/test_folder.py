import pytest

from recorderd_journal.folder import ROOT_MARKER, make_trace_dir
from tests.support import need, run


@pytest.mark.parametrize(
    ("trace_dir", "from_before"), [(".hiveloom/traces", False), (".hiveloom/traces", True), ("logs/agent", False)]
)
def test_git_add_stages_no_journal(tmp_path, trace_dir, from_before):
    need("git")
    if from_before:
        (tmp_path / trace_dir).mkdir(parents=True)
        (tmp_path / trace_dir / ROOT_MARKER).touch()
    make_trace_dir(tmp_path / trace_dir)
    (tmp_path / trace_dir / "run.jsonl").touch()
    (tmp_path / "a.py").touch()
    run("git", "init", "-q", cwd=tmp_path)
    run("git", "add", "-A", cwd=tmp_path)
    assert run("git", "ls-files", cwd=tmp_path).stdout == "a.py\n"


def test_a_folder_of_the_users_that_takes_journals_is_not_hidden_from_git(tmp_path):
    make_trace_dir(tmp_path)
    assert not (tmp_path / ".gitignore").exists()
