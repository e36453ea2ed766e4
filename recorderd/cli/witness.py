"""`recorderd witness`: run a witness, or read its memory."""

import json
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recorderd.cli.audit_options import Command, json_option, span_options
from recorderd.cli.listening import address, serve_until_stopped
from recorderd.folder import DataFolder
from recorderd_format import limits
from recorderd_format.spans import Span

if TYPE_CHECKING:
    from recorderd_witness.memory import Memory

_FILE = click.Path(dir_okay=False, path_type=Path)


def _setting(*names: str, envvar: str, **options: Any) -> Callable[[Command], Command]:
    return click.option(*names, envvar=envvar, show_envvar=True, **options)


_folder = _setting(
    "--dir",
    "folder",
    envvar="WITNESS_DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: DataFolder().root / "witness",
    help="The witness's key and memory. Default: witness/ in the data folder.",
)
_database = _setting("--database", envvar="DATABASE_URL", metavar="URL", help="Keep the memory in this PostgreSQL.")


@click.group()
def witness() -> None:
    """Run a witness, or read its memory."""


@witness.command()
@_setting(
    "--listen",
    envvar="WITNESS_LISTEN",
    type=address,
    default=lambda: os.environ.get("PORT") or "8787",
    metavar="HOST:PORT",
    help="Default: 127.0.0.1, at $PORT or 8787. Port 0 picks a free one.",
)
@_folder
@_database
@_setting("--seed-file", envvar="WITNESS_SEED_FILE", type=_FILE, help="The key's seed; or set WITNESS_ED25519_SEED.")
@_setting("--token-file", envvar="WITNESS_TOKEN_FILE", type=_FILE, help="For listing sessions; or set WITNESS_TOKEN.")
@_setting(
    "--recorder-key",
    "recorder_keys",
    envvar="WITNESS_RECORDER_KEYS",
    multiple=True,
    metavar="KEY|FILE",
    help="Serve only these recorders: a key, a key.json or a file of keys. Repeatable.",
)
@_setting(
    "--rate-limit",
    envvar="WITNESS_RATE_LIMIT",
    type=click.IntRange(0),
    default=limits.WITNESS_RATE,
    show_default=True,
    help="Requests a second from one address; 0 for no limit.",
)
@_setting("--tls-cert", envvar="WITNESS_TLS_CERT", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@_setting("--tls-key", envvar="WITNESS_TLS_KEY", type=_FILE, help="Its private key, if that is in another file.")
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
    from recorderd_witness import settings, wire
    from recorderd_witness.server import serving

    chosen = settings.Settings(
        *listen,
        database_url=database,
        seed=settings.secret(settings.read_seed, seed_file, "WITNESS_ED25519_SEED", wire.SEED_FILE),
        token=settings.secret(settings.read_token, token_file, "WITNESS_TOKEN", wire.TOKEN_FILE),
        recorder_keys=settings.read_recorder_keys(key for listed in recorder_keys for key in listed.split(",") if key),
        **rest,
    )

    def announce(url: str) -> None:
        public = folder / wire.PUBLIC_FILE
        lines = [f"url    {url}", f"key    {json.loads(public.read_text())['witness_key']}", f"pin    {public}"]
        click.echo("\n".join(lines if chosen.token else [*lines, f"token  in {folder / wire.TOKEN_FILE}"]))

    serve_until_stopped(serving(folder, chosen), announce)


def _reads_memory(command: Command) -> click.Command:
    for option in (
        json_option,
        span_options,
        click.option("--key", metavar="KEY|FILE", help="Only this recorder: its key or key.json."),
        _database,
        _folder,
    ):
        command = option(command)
    return witness.command()(command)


@_reads_memory
def sessions(**options: Any) -> None:
    """List the sessions that the witness remembers."""

    async def found(memory: "Memory", *which: Any) -> AsyncIterator[dict[str, Any]]:
        async for key, session in memory.all_sessions(*which):
            yield {"recorder_key": key, **session.fields()}

    heading = f"{'FIRST':24}  {'LAST':24}  {'LINES':>9}  {'RECORDER KEY':43}  SESSION FINGERPRINT"
    _list(found, heading, "{first_at}  {last_at}  {count:9}  {recorder_key}  {session_fp}", "No sessions.", **options)


@_reads_memory
def conflicts(**options: Any) -> None:
    """List the times that a recorder signed a second head for one count."""

    async def found(memory: "Memory", *which: Any) -> AsyncIterator[dict[str, Any]]:
        async for conflict in memory.all_conflicts(*which):
            yield conflict.fields()

    entry = (
        "\nkey {recorder_key}  session {session_fp}  count {count}\n"
        "  signed   {first[at]}  {first[head]}\n"
        "  refused  {refused[at]}  {refused[head]}"
    )
    _list(found, "The recorder's key signed both heads of each pair.", entry, "No conflicts.", **options)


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

    from recorderd_witness.memory import open_memory
    from recorderd_witness.settings import read_recorder_keys

    keys: list[str | None] = [*sorted(read_recorder_keys([key]))] if key else [None]

    async def show() -> None:
        shown = 0
        async with open_memory(folder, database) as memory:
            for recorder_key in keys:
                async for fields in found(memory, recorder_key, *span):
                    if not shown and not as_json:
                        print(heading)
                    print(json.dumps(fields) if as_json else entry.format_map(fields))
                    shown += 1
        if not shown and not as_json:
            print(nothing)

    asyncio.run(show())
