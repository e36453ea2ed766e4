"""A witness's memory that recorderd 0.1.0 wrote, in SQLite and in PostgreSQL."""

import json

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.released.host import DATA, DATABASE, HOME, PINS, WITNESSES


@pytest.mark.parametrize("name", WITNESSES)
def test_the_witness_remembers_refuses_a_contradiction_and_goes_on(host, name):
    folder = f"{HOME}/witness-{name}"
    memory = "--dir", folder
    if name == "postgres":
        host.run(host.postgres() / "psql", "-v", "ON_ERROR_STOP=1", "-f", f"{folder}/dump.sql", DATABASE)
        memory += "--database", DATABASE
    pin = host.path(f"{folder}/witness.json").read_text()
    host.witness(name)

    def listed(what):
        return [json.loads(line) for line in host.run("recorderd", "witness", what, *memory, "--json").splitlines()]

    # It knows all twelve records, and so misses one that is withheld.
    for path in host.path(f"{DATA}/records").glob("boxed.*"):
        path.unlink()
    asking = (
        "--ask-witness",
        WITNESSES[name],
        "--witness-token",
        host.path(f"{folder}/witness.token").read_text().strip(),
    )
    *verdicts, whole = map(
        json.loads, host.run("recorderd", "verify", DATA, *PINS, *asking, "--json", status=1).splitlines()
    )
    assert [verdict["ok"] for verdict in verdicts] == [True] * 11
    assert (len(whole["missing"]), whole["unanswered"]) == (1, [])

    key = load_pem_private_key(host.path(f"{DATA}/keys/recorder-ed25519.pem").read_bytes(), None)
    said = [statement for statement in host.lines("resumed~2.witness") if statement["witness_key"] in pin][-1]
    session, count = said["session_fp"], said["count"]
    assert host.ask_witness(name, key, session, count, said["head"]) == (200, said)
    status, refusal = host.ask_witness(name, key, session, count, "f" * 64)
    assert (status, refusal["first"]) == (409, said)
    assert sorted(conflict["refused"]["head"] for conflict in listed("conflicts")) == ["2" * 64, "f" * 64]

    assert host.ask_witness(name, key, session, count + 1, "e" * 64)[0] == 200
    assert [row["count"] for row in listed("sessions") if row["session_fp"] == session] == [count + 1]
    assert list(whole["under_other_keys"].values()) != [None]  # it has gained the table of successions
