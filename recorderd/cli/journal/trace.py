"""`recorderd journal trace`."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from recorderd.cli.journal.group import BAD_INPUT, BROKEN, journal_of, json_option, pause_gc, trace_dir_option
from recorderd.cli.options import filled, fingerprint_key_option
from recorderd.cli.printing import print_json, say, warn
from recorderd_format.errors import BadData
from recorderd_format.text import counted, printable
from recorderd_journal.appender import GAP
from recorderd_journal.fold import materialize
from recorderd_journal.reader import Chain, JournalReader, iter_events, run_id_of, verify_chain
from recorderd_journal.values import encode

_BATCH = 512  # messages or lines in one write
_PREVIEW_CHARS = 100
_PREVIEW_FIELDS = "status phase verifier passed guardrail to name content input prompt text output reason".split()


@click.command()
@click.argument("run", metavar="RUN|FILE")
@trace_dir_option
@click.option("--verify", is_flag=True, help="Check the hash chain.")
@click.option(
    "--record",
    type=filled,
    metavar="RECORD",
    help="With --verify: also check it against this record, a file or a session id.",
)
@click.option("--key", "keys", multiple=True, metavar="KEY", help="With --record: pin its recorder's key.json or key.")
@fingerprint_key_option
@click.option("--materialize", "-m", "seq", type=int, metavar="SEQ", help="Print the request as of this event.")
@json_option
def trace(
    run: str,
    trace_dir: Path,
    verify: bool,
    record: str | None,
    keys: tuple[str, ...],
    fingerprint_key: Path | None,
    seq: int | None,
    as_json: bool,
) -> None:
    """Show a run, check its chain, or rebuild one request."""
    if (keys or fingerprint_key) and not record:
        raise click.UsageError("--key and --fingerprint-key go with --record")
    if (verify or record) and seq is not None:
        raise click.UsageError("give --verify or --materialize, not both")
    path = journal_of(run, trace_dir)
    if record:
        _verify_against(path, record, keys, fingerprint_key, as_json)
    elif verify:
        _verdict(path, verify_chain(path), as_json)
    elif seq is not None:
        _materialize(path, seq, as_json)
    else:
        _show(path, as_json)


def _verdict(path: Path, chain: Chain, as_json: bool, **more: Any) -> None:
    if as_json:
        fields = msgspec.structs.asdict(chain)
        if not chain.torn_bytes:
            del fields["torn_bytes"]
        print_json({"ok": chain.ok, "run_id": run_id_of(path), **fields, **more})
    else:
        colour = "red" if not chain.ok else "green" if chain.chained and not chain.torn_bytes else "yellow"
        say(chain.summary(), colour)
    if not chain.ok:
        sys.exit(BROKEN)


def _verify_against(path: Path, record: str, keys: tuple[str, ...], key_file: Path | None, as_json: bool) -> None:
    from recorderd.audit import recorder_key
    from recorderd.audit.collection.discovery import find_session, storage_for
    from recorderd.audit.disclosure.journal_binding import check_session_binding
    from recorderd.cli.last_session import with_last

    (record,) = with_last([record], None)
    storage, pins = storage_for([record]), [recorder_key(key) for key in keys]
    records = find_session(record, None, storage, pins, setting="HIVE_RECORDER_DIR")
    binding = check_session_binding(path, records, pins, key_file, storage)
    counts: dict[str, Any] = {"heads": binding.heads, "vouched": binding.vouched, "unmatched": binding.unmatched}
    if binding.pruned:
        counts["pruned"] = binding.pruned
    _verdict(path, binding.chain, as_json, record={**counts, "pinned": bool(keys)})
    if not as_json:
        click.echo(binding.summary())
        if not keys:
            click.echo("not checked: who signed the record; pin its recorder with --key")


def _write_list(opening: dict[str, Any], items: Iterable[bytes], closing: bytes) -> None:
    """JSON whose last value is a list too long to hold twice. `opening` ends with that list, empty."""
    write, lead = sys.stdout.buffer.write, b""
    write(json.dumps(opening).rstrip("]}").encode())
    for item in items:
        write(lead + item)
        lead = b","
    write(closing + b"\n")
    sys.stdout.buffer.flush()


def _batches(values: list[Any]) -> Iterator[bytes]:
    for start in range(0, len(values), _BATCH):
        yield _ascii_json(values[start : start + _BATCH])[1:-1]


def _ascii_json(value: object) -> bytes:
    """ASCII alone, so that no content can steer a terminal."""
    text = encode(value)
    return text if text.isascii() and b"\x7f" not in text else json.dumps(value).encode()


def _materialize(path: Path, seq: int, as_json: bool) -> None:
    pause_gc()
    found = materialize(path, seq)
    state = found.state
    if as_json:
        request = {"system": state.system, "tools": state.tools, "messages": []}
        about = {"ok": True, "run_id": run_id_of(path), "seq": seq, "type": found.type, "faithful": found.faithful}
        about |= {"context_faithful": found.context_faithful, "reason": found.reason}
        if state.parameters is not None:
            about |= {"api": state.api, "headers": state.headers, "body": state.body()}
        _write_list({**about, "request": request}, _batches(state.messages), b"]}}")
        return
    if not found.faithful:
        warn(f"{found.reason}.")
    try:
        sys.stdout.buffer.write(msgspec.json.format(_ascii_json(state.body())) + b"\n")
    except msgspec.DecodeError:  # half a surrogate pair
        click.echo(json.dumps(state.body(), indent=2))


def _summary(path: Path) -> dict[str, Any]:
    from recorderd_journal.index.prices import estimate
    from recorderd_journal.index.run_rows import rows_of_run

    rows = rows_of_run(iter_events(path))
    if not rows:
        raise BadData(f"{path} is no journal: it holds no event of a run")
    for row in rows["unpriced"]:
        rows["runs"][0].update(estimate(json.loads(row["to_price"]), rows["runs"][0]["started_at"]))
    checks = [{name: row[name] for name in ("seq", "verifier", "passed", "feedback")} for row in rows["verifications"]]
    parts = {"verifications": checks, "guardrail_triggers": rows["guardrails"]}
    return {**rows["runs"][0], "trace_path": str(path.absolute()), **parts, "friction": rows["friction"]}


def _show(path: Path, as_json: bool) -> None:
    run, reader, left_out = _summary(path), JournalReader(path), 0
    if as_json:
        lines = (reader.line if reader.line.isascii() else _ascii_json(reader.fields()) for _ in reader)
        _write_list({"ok": True, "run": run, "events": []}, lines, b"]}")
    else:
        from recorderd.cli.journal.figures import run_cost, run_tokens

        version = f" @ {run['harness_version_hash']}" if run["harness_version_hash"] else ""
        say(f"{run['run_id']}  {run['harness_name']}{version}  {run['status']}")
        totals = f"{run_cost(run)}, {run_tokens(run)}"
        if run["turns"] or run["duration_seconds"]:  # hooks know neither
            totals = f"{counted(run['turns'], 'turn')}, {totals}, {run['duration_seconds']:.2f} s"
        say(f"{totals}; {run['reason']}" if run["reason"] else totals)
        for e in reader:
            sys.stdout.write(f"{e.seq:5}  {printable(f'{e.type:20} {_preview(e.payload)}'.rstrip())}\n")
            if e.type == GAP and type(count := e.payload.get("left_out")) is int:
                left_out += count
        sys.stdout.flush()
    if left_out:
        warn(f"the content of {counted(left_out, 'event')} is left out, because redaction could not finish.")
    if not reader.chain.ok or reader.chain.torn_bytes:
        warn(reader.chain.summary())
    if reader.unreadable:
        sys.exit(BAD_INPUT)


def _preview(payload: dict[str, Any]) -> str:
    shown = [payload[name] for name in _PREVIEW_FIELDS if payload.get(name) not in (None, "")]
    if "request_class" in payload:
        shown = [payload["request_class"], payload.get("agent_id") or payload.get("model", "")]
    if isinstance(message := payload.get("message"), dict):
        shown = [message.get("role"), message.get("content")]
    preview = " ".join([str(value)[: _PREVIEW_CHARS + 1] for value in shown[:2] or [payload.get("event", "")]])
    return preview if len(preview) <= _PREVIEW_CHARS else preview[: _PREVIEW_CHARS - 3] + "..."
