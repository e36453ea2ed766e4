"""`recorderd tsa`: a local RFC 3161 authority, and the check of one token."""

import re
import sys
from pathlib import Path
from typing import BinaryIO

import click

from recorderd.cli.listening import address, folder_option, serve_until_stopped
from recorderd.cli.options import PathType, json_option, setting
from recorderd.cli.printing import print_result
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.local_time import local_time


@click.group()
def tsa() -> None:
    """Run a local timestamp authority, or check a token."""


@tsa.command()
@setting(
    "--listen",
    "TSA_LISTEN",
    "Port 0 picks a free one.",
    type=address,
    default="127.0.0.1:8788",
    show_default=True,
    metavar="HOST:PORT",
)
@folder_option("TSA_DIR", "Where its key and root.pem are kept, or made.", "tsa")
def serve(listen: tuple[str, int], folder: Path) -> None:
    """Run an RFC 3161 authority. It prints its URL, and the root that checkers trust it by."""
    from recorderd_tsa.server import serving

    serve_until_stopped(serving(folder, *listen), lambda url: click.echo(f"url   {url}\nroot  {folder / 'root.pem'}"))


def _digest(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}(?:[0-9a-fA-F]{32}){0,2}", text.strip()):
        raise click.BadParameter("give a SHA-256, SHA-384 or SHA-512 digest: 64, 96 or 128 hex characters")
    return bytes.fromhex(text.strip())


@tsa.command()
@click.argument("token", type=click.File("rb"))
@click.option("--digest", type=_digest, required=True, metavar="HEX", help="What the token should be over.")
@click.option("--ca-file", type=PathType(dir_okay=False), help="The authorities' roots, in place of the system's.")
@json_option
def verify(token: BinaryIO, digest: bytes, ca_file: Path | None, as_json: bool) -> None:
    """Check TOKEN, a response or bare token in DER (- for stdin). Exits 0 if it is good, and 1 if not."""
    from recorderd_format.lines import format_time
    from recorderd_tsa.roots import Roots
    from recorderd_tsa.token import as_response, check_token

    roots = Roots(ca_file)
    try:
        good = check_token(as_response(token.read(limits.TSA_TOKEN_BYTES + 1)), digest, roots)
    except BadData as error:
        print_result(as_json, {"ok": False, "error": str(error)}, f"FAIL  {error}")
        sys.exit(1)
    time = format_time(good.time_ms)
    fields = {"time": time, "signer": good.signer, "algorithm": good.algorithm, "serial": f"{good.serial:x}"}
    print_result(
        as_json,
        {"ok": True, **fields},
        f"PASS  stamped at {local_time(good.time_ms)} by {good.signer}, under {roots.name}",
    )
