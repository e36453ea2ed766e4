"""Start and stop a witness."""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from yarl import URL

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_witness.endpoints import Endpoints
from recorderd_witness.guards import CrowdedServer
from recorderd_witness.identity import take_identity
from recorderd_witness.memory import open_memory
from recorderd_witness.settings import Settings
from recorderd_witness.wire import PATH


@asynccontextmanager
async def serving(folder: str | os.PathLike[str], settings: Settings | None = None) -> AsyncIterator[str]:
    """Run the witness of `folder` in this event loop, and yield its URL. The key to pin is in `folder/witness.json`."""
    folder, settings = Path(folder), settings or Settings()
    tls = _tls(settings)
    files.make_dir(folder, 0o755)
    async with open_memory(folder, settings.database_url, create=True) as memory:
        identity = await take_identity(folder, settings, memory)
        endpoints = Endpoints(identity, memory, settings.recorder_keys, settings.rate_limit)
        server = CrowdedServer(
            endpoints,
            endpoints.connections,
            access_log=None,
            logger=logging.Logger(__name__, logging.CRITICAL),  # it would log a traceback for each malformed request
            auto_decompress=False,
            read_bufsize=4096,
            keepalive_timeout=75,
        )
        runner = web.ServerRunner(server, shutdown_timeout=2)
        await runner.setup()
        listener = await asyncio.get_running_loop().create_server(
            server,
            settings.host,
            settings.port,
            backlog=1024,
            ssl=tls,
            ssl_handshake_timeout=limits.WITNESS_HANDSHAKE_SECONDS if tls else None,
        )
        try:
            port = listener.sockets[0].getsockname()[1]
            yield str(URL.build(scheme="https" if tls else "http", host=settings.host, port=port, path=PATH))
        finally:
            listener.close()
            await runner.cleanup()
            await endpoints.commits.finish()


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        if settings.tls_key:
            raise BadData("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise BadData(
            f"cannot serve TLS with {settings.tls_cert}: it and --tls-key should be a PEM certificate and its"
            f" unencrypted key ({error.strerror})"
        ) from None
    return context
