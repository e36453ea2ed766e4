"""Records in a ZIP file get the verdicts that they get in a folder."""

import json
import shutil

import pytest

from recorderd.audit import Demands
from recorderd.audit.collection.handover import hand_over
from recorderd.audit.collection.survey import Survey
from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.collection.verifier import verify_each
from recorderd.audit.disclosure.check import check_disclosure
from recorderd.audit.disclosure.reveal import reveal_value
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.render.csv_export import calls_csv
from recorderd.audit.verify.storage import FOLDERS
from tests.audit.support import tamper
from tests.support.forger import FINGERPRINT_KEY, Forger


@pytest.fixture
def zip_and_remove(records, monkeypatch):
    """Leaves nothing on disk for a reader that goes around the storage."""
    monkeypatch.chdir(records.parent)

    def run():
        shutil.make_archive("records", "zip", records)
        shutil.rmtree(records)
        return PackStorage(["records.zip"])

    return run


def audit(storage, demands):
    """With the pack's name taken for the folder's."""
    survey = Survey(["records" if storage is FOLDERS else "records.zip"], storage)
    paths, totals = sorted(survey.records), Totals.before_checking(survey, demands)
    verdicts = list(verify_each(paths, demands, lambda check: check(), storage))
    for verdict in verdicts:
        totals.add(BriefVerdict.of(verdict))
    said = [{**verdict.as_json(), "warnings": len(verdict.warnings)} for verdict in verdicts]
    found = said, totals.as_json(), list(calls_csv(paths, demands, Totals(survey)))
    return json.loads(json.dumps(found).replace("records.zip/", "records/"))


def test_verdicts_totals_and_csv_are_the_same(records, zip_and_remove, authority):
    Forger("stamped").work().witnessed().stamped(authority).save(records)
    Forger("withheld").work().witnessed().save(records).unlink()
    Forger("tue-2").work().save(records, "second-copy")
    tamper(Forger("tampered").work().save(records))
    (records / "key.json").write_text("{}")
    demands = Demands(ca_file=authority.root_pem)
    verdicts, totals, _ = in_folder = audit(FOLDERS, demands)
    assert audit(zip_and_remove(), demands) == in_folder
    assert (totals["totals"]["intact"], len(totals["missing"]), len(totals["forks"])) == (5, 1, 1)
    assert any(one["witnesses"]["counted"] and one["timestamps"]["counted"] and one["warnings"] for one in verdicts)


def test_a_handover_is_the_same(folder, zip_and_remove):
    def exported(name, source, storage):
        hand_over([f"{source}/mon-1.jsonl"], folder / name, Demands(), storage)
        return {file.name: file.read_bytes() for file in (folder / name).iterdir()}

    from_folder = exported("first", "records", FOLDERS)
    assert exported("second", "records.zip", zip_and_remove()) == from_folder and "mon-1.witness.jsonl" in from_folder


def test_a_disclosure_is_checked(zip_and_remove):
    made = reveal_value("records/mon-1.jsonl", Demands(), 3, None, ["Fix the bug."], [FINGERPRINT_KEY])
    assert check_disclosure("records.zip/mon-1.jsonl", Demands(), made.disclosure, zip_and_remove()).result == "match"
