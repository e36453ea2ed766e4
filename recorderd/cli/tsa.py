"""`recorderd tsa`: a local RFC 3161 authority, and the check of one token."""

import json
import re
import sys
from pathlib import Path
from typing import BinaryIO

import click

from recorderd.cli.listening import address, serve_until_stopped
from recorderd.folder import DataFolder
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.text import printable


@click.group()
def tsa() -> None:
    """Run a local timestamp authority, or check a token."""


@tsa.command()
@click.option(
    "--listen",
    type=address,
    default="127.0.0.1:8788",
    envvar="TSA_LISTEN",
    metavar="HOST:PORT",
    show_default=True,
    show_envvar=True,
    help="Port 0 picks a free one.",
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: DataFolder().root / "tsa",
    envvar="TSA_DIR",
    show_envvar=True,
    help="Where its key and root.pem are kept, or made. Default: tsa/ in the data folder.",
)
def serve(listen: tuple[str, int], folder: Path) -> None:
    """Run an RFC 3161 authority. It prints its URL, and the root that checkers trust it by."""
    from recorderd_tsa.server import serving

    def announce(url: str) -> None:
        click.echo(f"url   {url}\nroot  {folder / 'root.pem'}")

    serve_until_stopped(serving(folder, *listen), announce)


def _digest(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}(?:[0-9a-fA-F]{32}){0,2}", text.strip()):
        raise click.BadParameter("give a SHA-256, SHA-384 or SHA-512 digest: 64, 96 or 128 hex characters")
    return bytes.fromhex(text.strip())


@tsa.command()
@click.argument("token", type=click.File("rb"))
@click.option("--digest", type=_digest, required=True, metavar="HEX", help="What the token should be over.")
@click.option(
    "--ca-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Trust the roots in this PEM file, in place of the system's.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
def verify(token: BinaryIO, digest: bytes, ca_file: Path | None, as_json: bool) -> None:
    """Check TOKEN, a response or bare token in DER (- for stdin). Exits 0 if it is good, and 1 if not."""
    from recorderd_format.lines import format_time
    from recorderd_tsa.token import as_response, check_token, load_roots

    roots = load_roots(ca_file)
    try:
        good = check_token(as_response(token.read(limits.TSA_TOKEN_BYTES + 1)), digest, roots)
    except BadData as error:
        click.echo(json.dumps({"ok": False, "why": str(error)}) if as_json else printable(f"FAIL  {error}"))
        sys.exit(1)
    time = format_time(good.time_ms)
    if as_json:
        fields = {"time": time, "signer": good.signer, "algorithm": good.algorithm, "serial": f"{good.serial:x}"}
        click.echo(json.dumps({"ok": True, **fields}))
    else:
        click.echo(printable(f"PASS  stamped at {time} by {good.signer}, under {roots.name}"))
