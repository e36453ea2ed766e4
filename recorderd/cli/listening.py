"""What the commands that serve HTTP share."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import click

from recorderd.cli.options import Option, PathType, setting
from recorderd.datadir.layout import DataFolder


def address(text: str) -> tuple[str, int]:
    """A click type for `HOST:PORT`. Without a host it is loopback."""
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8787 or [::1]:8787")
    return host.strip("[]") or "127.0.0.1", int(port)


def folder_option(variable: str, meaning: str, usual: str) -> Option:
    """`--dir`, which gives the command `folder`: by default `usual` in the data folder."""
    meaning, kind = f"{meaning} Default: {usual}/ in the data folder.", PathType(file_okay=False)
    return setting(
        "--dir", variable, meaning, name="folder", type=kind, default=lambda: DataFolder().root / usual, metavar="DIR"
    )


def serve_until_stopped(server: AbstractAsyncContextManager[str], announce: Callable[[str], None]) -> None:
    """Tells `announce` the URL once it is served, and returns after SIGTERM or SIGINT."""
    import asyncio
    import signal

    import uvloop

    from recorderd_net import logs, open_files

    async def serve() -> None:
        stopped = asyncio.Event()
        async with server as url:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stopped.set)
            announce(url)
            await stopped.wait()

    logs.configure()
    open_files.raise_limit()
    uvloop.run(serve())
