"""`recorderd witness`: run a witness, or read its memory."""

import json
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recorderd.cli.listening import address, folder_option, serve_until_stopped
from recorderd.cli.options import PathType, filled, json_option, setting, span_options, together
from recorderd_format import limits
from recorderd_format.lines import parse_time
from recorderd_format.local_time import local_time
from recorderd_format.spans import Span

if TYPE_CHECKING:
    from recorderd_witness.store import WitnessStore

_FILE = PathType(dir_okay=False)

_folder = folder_option("WITNESS_DIR", "The witness's key and memory.", "witness")
_database = setting("--database", "DATABASE_URL", "Keep the memory in this PostgreSQL.", metavar="URL")


@click.group()
def witness() -> None:
    """Run a witness, or read its memory."""


@witness.command()
@setting(
    "--listen",
    "WITNESS_LISTEN",
    "Default: 127.0.0.1, at $PORT or 8787. Port 0 picks a free one.",
    type=address,
    default=lambda: os.environ.get("PORT") or "8787",
    metavar="HOST:PORT",
)
@_folder
@_database
@setting("--seed-file", "WITNESS_SEED_FILE", "The key's seed; or set WITNESS_ED25519_SEED.", type=_FILE)
@setting("--token-file", "WITNESS_TOKEN_FILE", "For listing sessions; or set WITNESS_TOKEN.", type=_FILE)
@setting(
    "--recorder-key",
    "WITNESS_RECORDER_KEYS",
    "Serve only these recorders and their successors: a key, a key.json or a file of keys. Repeatable.",
    name="recorder_keys",
    type=filled,
    multiple=True,
    metavar="KEY|FILE",
)
@setting(
    "--rate-limit",
    "WITNESS_RATE_LIMIT",
    "Requests a second from one address; 0 for no limit.",
    type=click.IntRange(0),
    default=limits.WITNESS_RATE,
    show_default=True,
)
@setting("--tls-cert", "WITNESS_TLS_CERT", "Serve HTTPS with this PEM certificate chain.", type=_FILE)
@setting("--tls-key", "WITNESS_TLS_KEY", "Its private key, if that is in another file.", type=_FILE)
def serve(
    listen: tuple[str, int],
    folder: Path,
    database: str | None,
    seed_file: Path | None,
    token_file: Path | None,
    recorder_keys: tuple[str, ...],
    **rest: Any,
) -> None:
    """Run a witness. It prints its URL and the key to pin."""
    from recorderd_witness import config, protocol
    from recorderd_witness.server import serving

    chosen = config.WitnessConfig(
        *listen,
        database_url=database,
        seed=config.secret(config.read_seed, seed_file, "WITNESS_ED25519_SEED", protocol.SEED_FILE),
        token=config.secret(config.read_token, token_file, "WITNESS_TOKEN", protocol.TOKEN_FILE),
        recorder_keys=config.read_recorder_keys(key for listed in recorder_keys for key in listed.split(",") if key),
        **rest,
    )

    def announce(url: str) -> None:
        public = folder / protocol.PUBLIC_FILE
        lines = [f"url    {url}", f"key    {json.loads(public.read_text())['witness_key']}", f"pin    {public}"]
        click.echo("\n".join(lines if chosen.token else [*lines, f"token  in {folder / protocol.TOKEN_FILE}"]))

    serve_until_stopped(serving(folder, chosen), announce)


@witness.command()
@setting(
    "--database", "DATABASE_URL", "The PostgreSQL, as a role that may create tables.", metavar="URL", required=True
)
def migrate(database: str) -> None:
    """Make the tables that a database lacks, for a witness whose own role may not."""
    import asyncio

    from recorderd_witness.postgres import Postgres

    async def make_tables() -> None:
        await (await Postgres.open(database, create=True)).close()

    asyncio.run(make_tables())
    click.echo("The witness's tables are up to date.")


_store_options = together(
    _folder,
    _database,
    click.option("--key", type=filled, metavar="KEY|FILE", help="Only this recorder: its key or key.json."),
    span_options,
    json_option,
)


@witness.command()
@_store_options
def sessions(**options: Any) -> None:
    """List the sessions that the witness remembers."""

    async def found(store: "WitnessStore", *which: Any) -> AsyncIterator[dict[str, Any]]:
        async for key, session in store.all_sessions(*which):
            yield {"recorder_key": key, **session.fields()}

    heading = f"{'FIRST':25}  {'LAST':25}  {'LINES':>9}  {'RECORDER KEY':43}  SESSION FINGERPRINT"
    _list(
        found,
        heading,
        "{first_at:25}  {last_at:25}  {count:9}  {recorder_key}  {session_fp}",
        "No sessions.",
        **options,
    )


@witness.command()
@_store_options
def conflicts(**options: Any) -> None:
    """List the times that a recorder signed a second head for one count."""

    async def found(store: "WitnessStore", *which: Any) -> AsyncIterator[dict[str, Any]]:
        async for conflict in store.all_conflicts(*which):
            yield conflict.fields()

    entry = (
        "\nkey {recorder_key}  session {session_fp}  count {count}\n"
        "  signed   {first[at]}  {first[head]}\n"
        "  refused  {refused[at]}  {refused[head]}"
    )
    _list(found, "The recorder's key signed both heads of each pair.", entry, "No conflicts.", **options)


def _in_local_time(fields: dict[str, Any]) -> dict[str, Any]:
    times = {name: local_time(parse_time(fields[name])) for name in ("at", "first_at", "last_at") if name in fields}
    return fields | times | {name: _in_local_time(fields[name]) for name in ("first", "refused") if name in fields}


def _list(
    found: Callable[..., AsyncIterator[dict[str, Any]]],
    heading: str,
    entry: str,
    nothing: str,
    *,
    folder: Path,
    database: str | None,
    key: str | None,
    span: Span,
    as_json: bool,
) -> None:
    import asyncio

    from recorderd_witness.config import read_recorder_keys
    from recorderd_witness.store import open_store

    keys: list[str | None] = [*sorted(read_recorder_keys([key]))] if key else [None]

    async def show() -> None:
        shown = 0
        async with open_store(folder, database) as store:
            for recorder_key in keys:
                async for fields in found(store, recorder_key, *span):
                    if not shown and not as_json:
                        print(heading)
                    print(json.dumps(fields) if as_json else entry.format_map(_in_local_time(fields)))
                    shown += 1
        if not shown and not as_json:
            print(nothing)

    asyncio.run(show())
