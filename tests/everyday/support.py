import json

from recorderd.datadir.layout import DataFolder
from recorderd.datadir.projects import Note, note_project
from recorderd_journal.appender import Appender
from recorderd_journal.folder import make_trace_dir, run_path
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.rules import Redaction
from recorderd_journal.shared_file import locked
from recorderd_journal.values import encode

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


def keep(record, project=None, prompt=None, *more):
    """In the user's data folder, as the daemon and the hooks would. `more` are further events of the journal."""
    data = DataFolder()
    data.keys.mkdir(parents=True, exist_ok=True)
    if project:
        note_project(data.projects, Note(record.session, record.key.public_key, str(project)))
    if prompt:
        make_trace_dir(data.journal)
        names = {"run_id": record.session, "harness_name": "h", "harness_id": "", "harness_version_hash": ""}
        started = "run_started", {"project": str(project)} if project else {}, {"input": "", "policy": "hooks"}
        with locked(run_path(data.journal, record.session), 5) as file:
            appender = Appender(file, names, Redactor(Redaction()), encode)
            appender.resume()
            appender.append(appender.redact([started, ("user_prompt", {"prompt": prompt}, {}), *more]), sync=False)
    return record.save(data.records)


def rows(done):
    return {row["session"]: row for row in map(json.loads, done.stdout.splitlines())}
