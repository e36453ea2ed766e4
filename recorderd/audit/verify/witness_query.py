"""What witnesses remember. This is the checker's only use of the network."""

import asyncio
from collections.abc import Iterable

from recorderd.audit.verify.attestations import WitnessAnswer, statement_attestation
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.summary import Summary
from recorderd_format.errors import RecorderdError
from recorderd_format.spans import Span
from recorderd_net.http_client import http_session
from recorderd_witness.client import WitnessClient
from recorderd_witness.protocol import WitnessedSession


def ask_witnesses(summary: Summary, demands: Demands) -> list[WitnessAnswer]:
    async def answer(client: WitnessClient) -> WitnessAnswer:
        try:
            statements = await client.statements(summary.public_key or "", summary.session_fp)
            key = statements[0].witness_key if statements else await client.key()
            if any(statement.witness_key != key for statement in statements):
                raise RecorderdError(f"the witness {client.url} lists statements that are not its own")
        except RecorderdError as error:
            return WitnessAnswer(client.url, None, [], str(error))
        return WitnessAnswer(client.url, key, [statement_attestation(one, summary, demands) for one in statements])

    async def ask() -> list[WitnessAnswer]:
        async with http_session() as http:
            clients = [WitnessClient(http, url) for url in demands.ask_witness]
            return await asyncio.gather(*map(answer, clients))

    return asyncio.run(ask())


def list_sessions(url: str, keys: Iterable[str], demands: Demands, span: Span) -> dict[str, list[WitnessedSession]]:
    """By recorder key. Raises `RecorderdError` unless the witness is pinned and answers."""

    async def ask() -> dict[str, list[WitnessedSession]]:
        async with http_session() as http:
            client = WitnessClient(http, url, demands.witness_token)
            if (key := await client.key()) not in demands.witness_keys:
                raise RecorderdError(f"the witness {client.url} has the key {key}, which is not pinned")
            return {key: await client.sessions(key, *span) for key in keys}

    return asyncio.run(ask())
