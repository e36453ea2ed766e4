"""Tokens that many records share through a Merkle tree."""

import json
import shutil

import pytest

from recorderd.audit import Demands, check_record
from recorderd.audit.verify import tokens
from recorderd.datadir.layout import is_record
from recorderd.datadir.record_names import file_name
from recorderd_format import merkle, names
from recorderd_tsa.authority import Authority
from tests.support.forger import Forger

HOUR = 3_600_000


def session(name="s1"):
    return Forger(name).work().witnessed()


def test_proofs_do_for_strict_alone_or_beside_plain_tokens(folder, verify, strict, authority):
    verdict = verify(session().batched(authority).save(folder), *strict)
    assert verdict["ok"] and verdict["timestamps"]["batched"] == 2
    assert "2 timestamps shared with other records" in " ".join(verdict["notes"])
    verdict = verify(session().stamped(authority, [1]).batched(authority, [13]).save(folder), *strict)
    assert verdict["ok"] and verdict["timestamps"]["batched"] == 1


@pytest.mark.parametrize("relabelled", [False, True])
def test_a_proof_for_another_head_is_a_contradiction(folder, verify, strict, authority, relabelled):
    honest = session().batched(authority)
    forged = honest.rebuilt(lambda lines: lines[4]["tool"].update(name="Edit")).witnessed()
    forged.proofs = honest.proofs
    if relabelled:
        forged.proofs[1]["head"] = forged.head(13).head
    verdict = verify(forged.save(folder), *strict)
    assert verdict["fails"][:2] == ("TIMESTAMP", "contradiction")
    assert verdict["first_failure"]["why"].startswith("proof 2")


def test_a_batch_token_from_another_time_does_not_pass(folder, verify, strict, authority):
    late = session().batched(authority, lag_ms=HOUR)
    assert "has no timestamp within 10 s" in verify(late.save(folder), *strict)["first_failure"]["why"]
    assert verify(session().batched(authority, lag_ms=-HOUR).save(folder), *strict)["fails"][0] == "TIMESTAMP"

    # A token of the right time, for the tree of that time, which has been checked and is remembered as sound.
    neighbour = session("neighbour").batched(authority)
    assert verify(neighbour.save(folder), *strict)["ok"]
    for proof, theirs in zip(late.proofs, neighbour.proofs, strict=True):
        proof["token"] = theirs["token"]
    assert verify(late.save(folder), *strict)["fails"][:2] == ("TIMESTAMP", "contradiction")


def test_a_plain_token_does_not_pass_as_a_batchs_nor_the_reverse(folder, verify, strict, authority):
    forger = session().stamped(authority)
    alone = merkle.MerkleTree([b""]).proof(0)
    forger.tokens, forger.proofs = [], [{**token, **alone, "v": names.PROOF_VERSION} for token in forger.tokens]
    assert verify(forger.save(folder), *strict)["fails"][:2] == ("TIMESTAMP", "contradiction")

    for version in (names.TIMESTAMP_VERSION, names.PROOF_VERSION):
        forger = session().batched(authority)
        forger.tokens, forger.proofs = [{**proof, "v": version} for proof in forger.proofs], []
        assert verify(forger.save(folder), *strict)["fails"][:2] == ("TIMESTAMP", "contradiction")


def test_a_proof_of_an_untrusted_authority_is_not_counted(folder, verify, strict):
    verdict = verify(session().batched(Authority(folder / "own")).save(folder), *strict)
    assert "no token from a trusted authority" in verdict["first_failure"]["why"]


@pytest.mark.parametrize("trusted", [True, False])
def test_a_shared_token_is_checked_once(folder, authority, monkeypatch, trusted):
    roots = (authority if trusted else Authority(folder / "other")).root_pem
    first, *others = forgers = [session(f"s{number}") for number in range(10)]
    first.batched(authority, beside=others, lag_ms=500)
    checked, check = [], tokens.check_token
    monkeypatch.setattr(tokens, "check_token", lambda *args: checked.append(args) or check(*args))
    for forger in forgers:
        assert check_record(forger.save(folder), Demands(ca_file=roots), parallel=False).ok == trusted
    assert len(checked) == 2


def test_proofs_are_exported_reported_and_missed_like_the_other_companions(folder, cli, verify, strict, authority):
    record = session().batched(authority).save(folder / "records")
    assert cli("export", folder / "records", "-o", folder / "out").exit_code == 0
    assert verify(folder / "out/s1.jsonl", *strict)["ok"]
    assert cli("verify", *(folder / "records").iterdir(), *strict).exit_code == 0
    assert cli("report", record, *strict, "-o", folder / "report.html").exit_code == 0
    assert "shared with other records" in (folder / "report.html").read_text()
    assert cli("report", record, "-o", folder / "records/s1.proofs.ndjson").exit_code == 2

    (folder / "left").mkdir()
    moved = shutil.move(folder / "records/s1.proofs.ndjson", folder / "left")
    assert not verify(record, *strict)["ok"] and verify(record, *strict, "--proofs", moved)["ok"]
    totals = json.loads(cli("verify", folder / "left", "--json").stdout)
    assert totals["missing"] == [{"file": str(folder / "left/s1.jsonl")}]


@pytest.mark.parametrize("name", ["s.proofs", "s.proofs.ndjson"])
def test_a_session_named_like_a_file_of_proofs_keeps_its_name_and_is_a_record(name):
    assert file_name(name) == f"{name}.jsonl" and is_record(file_name(name))
