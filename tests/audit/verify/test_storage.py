"""Records in a ZIP file get the verdicts that they get in a folder."""

import io
import shutil
import zipfile

import pytest

from recorderd.audit import Demands
from recorderd.audit.collection.handover import hand_over
from recorderd.audit.collection.survey import Survey
from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.collection.verifier import verify_each
from recorderd.audit.disclosure.check import check_disclosure
from recorderd.audit.disclosure.reveal import reveal_value
from recorderd.audit.render.csv_export import calls_csv
from recorderd.audit.verify.storage import FOLDERS, Entry
from tests.audit.support import tamper
from tests.support.forger import FINGERPRINT_KEY, Forger


class ZipStorage:
    def __init__(self, data):
        self.zip = zipfile.ZipFile(io.BytesIO(data))

    def walk(self, folder):
        return (Entry(name) for name in sorted(self.zip.namelist()) if name.startswith(folder) and name[-1] != "/")

    def size(self, name):
        return self.zip.getinfo(name).file_size if name in self.zip.namelist() else None

    def open(self, name):
        if self.size(name) is None:
            raise FileNotFoundError(name)
        return self.zip.open(name)


@pytest.fixture
def zip_and_remove(records, monkeypatch):
    """Leaves nothing on disk for a reader that goes around the storage."""
    monkeypatch.chdir(records.parent)

    def run():
        with open(shutil.make_archive("pack", "zip", base_dir="records"), "rb") as pack:
            shutil.rmtree(records)
            return ZipStorage(pack.read())

    return run


def audit(storage, demands):
    survey = Survey(["records"], storage)
    paths, totals = survey.records, Totals.before_checking(survey, demands)
    verdicts = list(verify_each(paths, demands, lambda check: check(), storage))
    for verdict in verdicts:
        totals.add(BriefVerdict.of(verdict))
    return verdicts, totals.as_json(), list(calls_csv(paths, demands, Totals(survey)))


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
    assert any(verdict.witnesses.counted and verdict.timestamps.counted and verdict.warnings for verdict in verdicts)


def test_a_handover_is_the_same(folder, zip_and_remove):
    def exported(name, storage):
        hand_over(["records/mon-1.jsonl"], folder / name, Demands(), storage)
        return {file.name: file.read_bytes() for file in (folder / name).iterdir()}

    from_folder = exported("first", FOLDERS)
    assert exported("second", zip_and_remove()) == from_folder and "mon-1.witness.jsonl" in from_folder


def test_a_disclosure_is_checked(zip_and_remove):
    made = reveal_value("records/mon-1.jsonl", Demands(), 3, None, ["Fix the bug."], [FINGERPRINT_KEY])
    assert check_disclosure("records/mon-1.jsonl", Demands(), made.disclosure, zip_and_remove()).result == "match"
