"""Start and stop a witness."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_net import open_files
from recorderd_net.http_server import PUBLIC_OPTIONS, http_connections, listening
from recorderd_witness.config import WitnessConfig
from recorderd_witness.credentials import load_credentials
from recorderd_witness.endpoints import Endpoints
from recorderd_witness.protocol import PATH
from recorderd_witness.store import open_store


@asynccontextmanager
async def serving(folder: str | os.PathLike[str], config: WitnessConfig | None = None) -> AsyncIterator[str]:
    """Run the witness of `folder` in this event loop, and yield its URL. The key to pin is in `folder/witness.json`."""
    folder, config = Path(folder), config or WitnessConfig()
    address, tls = (config.host, config.port), _tls(config)
    files.make_dir(folder, 0o755)
    connections = http_connections(open_files.connections_allowed(limits.WITNESS_CONNECTIONS))
    options = {**PUBLIC_OPTIONS, "read_bufsize": 4096}
    async with (
        open_store(folder, config.database_url, create=True) as store,
        aclosing(Endpoints(config, await load_credentials(folder, config, store), store, connections)) as endpoints,
        listening(endpoints, address, connections, shutdown_seconds=2, tls=tls, **options) as url,
    ):
        yield str(url.with_path(PATH))


def _tls(config: WitnessConfig) -> ssl.SSLContext | None:
    if not config.tls_cert:
        if config.tls_key:
            raise BadData("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
    except OSError as error:
        raise BadData(
            f"cannot serve TLS with {config.tls_cert}: it and --tls-key should be a PEM certificate and its"
            f" unencrypted key ({error.strerror})"
        ) from None
    return context
