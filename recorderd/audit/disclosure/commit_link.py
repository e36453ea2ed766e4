"""Holds a value that a record has proven against a commit in the checker's own repository."""

from pathlib import Path
from typing import Any

from recorderd.audit.disclosure.check import RevealResult, check_disclosure
from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd_format import names
from recorderd_journal.snapshots.commits import Commit
from recorderd_journal.snapshots.events import OUTCOMES


def check_commit_link(
    record: str, demands: Demands, disclosure: Disclosure, storage: Storage, repository: Path, revision: str
) -> RevealResult:
    commit = Commit(repository, revision)
    found = check_disclosure(record, demands, disclosure, storage)
    if not found.disclosure:
        return found
    holds, why = _link(found.event, disclosure.value, commit)
    if not holds:
        return RevealResult(found.verdict, "no match", why)
    return found._replace(why=f"by line {disclosure.seq} of the session {disclosure.session}, {why}")


def _link(event: str, value: Any, commit: Commit) -> tuple[bool, str]:
    """Whether the line's `event` and `value` tie its session to the commit; and how, or why not."""
    fields = value if isinstance(value, dict) else {}
    call, where = fields.get("call"), fields.get("folder")
    if event == names.JOURNAL_COMMIT:
        if fields.get("commit") == commit.id:
            return True, f"the call {call} made the commit {commit.id}"
        return False, f"the disclosure is of another commit than {commit.id}"
    if event != names.JOURNAL_SNAPSHOT or not isinstance(where, str) or not where.isprintable():
        return False, "the disclosure is of no commit and no snapshot; `recorderd blame -o FILE` writes one"
    what = f"the files in {where}/" if where else "the files"
    if not commit.changes(where) or commit.tree(where) != fields.get("tree"):
        return False, f"{what} that the disclosure names are not those of the commit {commit.id}"
    when = f"after the call {call}" if fields.get("event") in OUTCOMES else f"at a {fields.get('event')}"
    return True, f"{when}, {what} were those of the commit {commit.id}, less secrets, large files and submodules"
