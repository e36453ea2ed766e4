"""`export --format parquet`, read by DuckDB."""

import re

import duckdb
from click.testing import CliRunner

from recorderd.cli.main import main
from recorderd_format import names
from recorderd_format.lines import parse_time
from tests.audit.support import HOSTILE, SECRET, observed_day, tamper
from tests.support import ROOT
from tests.support.forger import POLICY, Forger, key_of

MANUAL = (ROOT / "docs/platform/fleet.md").read_text().partition("## Tables for SQL")[2].partition("\n## ")[0]


def export(*args):
    return CliRunner().invoke(main, ["export", "--format", "parquet", *map(str, args)], catch_exceptions=False)


def answers():
    """To the manual's queries, and the database that they leave."""
    (script,) = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    return [db.execute(statement).fetchall() for statement in script.split(";")[:-1]][3:], db


def test_duckdb_answers_the_manuals_queries(folder, monkeypatch):
    monkeypatch.chdir(folder)
    midnight = parse_time("2026-03-02T00:00:00Z")
    for host in ("node-1", "node-2"):
        policy = {**POLICY, "labels": {"team": f"of {host}", "host": host}}
        same_id = Forger("job", key=key_of(host), policy=policy, at_ms=midnight - 45).call("Curl")
        same_id.call("Bash", hosts=["evil.test"] * (host == "node-1")).close().save(folder / "records" / host)
    observed_day(folder / "records")
    odd = Forger("odd", policy=None, labels={"\ud800": HOSTILE}).call().add(names.STOP, labels={names.LOST: 2**53 - 1})
    tamper(odd.call("\udfff", duration_ms="soon").save(folder / "records"))

    done = export("records", "-o", "tables")
    assert done.exit_code == 1 and "5 records, 4 intact" in done.output
    (touched, outside, unnamed, failed), db = answers()
    assert touched == [("job", "node-1"), ("s1", None)]
    by_day = [("2026-03-01", "of node-1", 1), ("2026-03-01", "of node-2", 1), ("2026-03-02", "of node-1", 1)]
    assert [(str(day), *rest) for day, *rest in outside] == by_day
    assert unnamed == [("s1", "Bash", SECRET)]
    assert failed == [("odd", "ENTRY_HASH: line 1 does not match its hash: it was changed")]
    assert db.execute("SELECT tool, outside FROM calls WHERE NOT intact").fetchall() == [
        ("Reed", None),
        (r"\udfff", None),
    ]
    for table, count in (("sessions", 4), ("calls", 8), ("observations", 5)):
        assert db.execute(f"SELECT count(*) FROM {table}").fetchone() == (count,)
        assert [name for name, *_ in db.execute(f"DESCRIBE {table}").fetchall() if f"`{name}`" not in MANUAL] == ["day"]
    assert export("records", "-o", "tables").exit_code == 2


def test_filters_choose_the_sessions_and_a_table_without_rows_can_be_queried(folder, monkeypatch):
    monkeypatch.chdir(folder)
    Forger("a").call("Curl", hosts=["evil.test"]).save(folder / "records")
    session = observed_day(folder / "records")
    assert export("records", "--tool", "Curl", "-o", "tables").exit_code == 0
    assert answers()[0][::2] == [[("a", None)], []]
    (folder / "tables").rename("earlier")
    assert export(session, "--host", "192.0.2.1", "-o", "tables").exit_code == 0
    assert answers()[0][0] == [("s1", None)]
