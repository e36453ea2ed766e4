from recorderd.audit import Demands, check_record
from recorderd.audit.disclosure.journal_binding import check_binding, journal_values
from recorderd_format.fingerprint import key_that_proves, parse_key
from tests.support.daemon import lines_of

OWN = ("RecorderKey", "Admission", "Seal")


def told(record):
    """The events of a record that verifies and is closed, each with its tool's name."""
    verdict = check_record(record, Demands(require_end=True), parallel=False)
    assert verdict.ok, verdict.first_failure
    lines = [line for line in lines_of(record) if line["event"] not in OWN]
    return [f"{line['event']} {line.get('tool', {}).get('name', '')}".strip() for line in lines]


def key_of(daemon):
    return parse_key((daemon.hook_dir / "fingerprint.key").read_bytes())


def holds(daemon, session, event, field, value):
    """Whether the record has such an event with this value's fingerprint."""
    found = [line.get("fp", {}).get(field) for line in daemon.lines(session) if line["event"] == event]
    return any(key_that_proves(fingerprint, key_of(daemon), value) for fingerprint in found)


def assert_bound(daemon, session, journal):
    """The record vouches for the whole journal, and the journal holds every value of the record."""
    binding = check_binding(journal, daemon.record(session))
    assert binding.chain.ok and binding.vouched == binding.chain.checked
    values = journal_values(journal, session)
    for line in daemon.lines(session):
        for field in line.get("fp", ()):
            assert values.find(line, field, key_of(daemon))[0] == "checked", (line["event"], field)
