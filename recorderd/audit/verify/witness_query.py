"""What witnesses remember. This is the checker's only use of the network."""

import asyncio
from collections.abc import Iterable

from recorderd.audit.verify.attestations import Memory, statement_voucher
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.summary import Summary
from recorderd_format.errors import RecorderdError
from recorderd_format.spans import Span
from recorderd_net.http_client import http_session
from recorderd_witness.client import WitnessClient
from recorderd_witness.protocol import WitnessedSession


def memories(summary: Summary, demands: Demands) -> list[Memory]:
    async def memory(client: WitnessClient) -> Memory:
        try:
            statements = await client.statements(summary.public_key or "", summary.session_fp)
            key = statements[0].witness_key if statements else await client.key()
        except RecorderdError as error:
            return Memory(client.url, None, [], str(error))
        if any(statement.witness_key != key for statement in statements):
            return Memory(client.url, None, [], f"the witness {client.url} lists statements that are not its own")
        return Memory(client.url, key, [statement_voucher(statement, summary, demands) for statement in statements])

    async def ask() -> list[Memory]:
        async with http_session() as http:
            clients = [WitnessClient(http, url) for url in demands.ask_witness]
            return await asyncio.gather(*map(memory, clients))

    return asyncio.run(ask())


def sessions(url: str, keys: Iterable[str], demands: Demands, span: Span) -> dict[str, list[WitnessedSession]]:
    """By recorder key. Raises `RecorderdError` unless the witness is pinned and answers."""

    async def ask() -> dict[str, list[WitnessedSession]]:
        async with http_session() as http:
            client = WitnessClient(http, url, demands.witness_token)
            if (key := await client.key()) not in demands.witness_keys:
                raise RecorderdError(f"the witness {client.url} has the key {key}, which is not pinned")
            return {key: await client.sessions(key, *span) for key in keys}

    return asyncio.run(ask())
