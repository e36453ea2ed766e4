"""What witnesses remember. This is the checker's only use of the network."""

import asyncio
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from recorderd.audit.verify.attestations import statement_attestation
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.witness_answer import WitnessAnswer
from recorderd.audit.verify.witnessed_sessions import WitnessedSessions
from recorderd_format import limits
from recorderd_format.errors import RecorderdError
from recorderd_format.spans import Span
from recorderd_net.http_client import http_session
from recorderd_witness.client import NotOffered, WitnessClient


def ask_witnesses(summary: Summary, demands: Demands, opened: ExitStack) -> list[WitnessAnswer]:
    """The answers can be read until `opened` is closed."""

    async def answer(client: WitnessClient) -> WitnessAnswer:
        found = opened.enter_context(closing(WitnessAnswer(client.url)))
        try:
            async for statement in client.statements(summary.public_key or "", summary.session_fp):
                found.key = found.key or statement.witness_key
                if statement.witness_key != found.key:
                    raise RecorderdError(f"the witness {client.url} lists statements that are not its own")
                found.add(statement_attestation(statement, summary, demands))
            found.key = found.key or await client.key()
        except RecorderdError as error:
            found.fail(str(error))
        return found

    async def ask() -> list[WitnessAnswer]:
        async with http_session() as http:
            clients = [WitnessClient(http, url) for url in demands.ask_witness]
            return await asyncio.gather(*map(answer, clients))

    return asyncio.run(ask())


@dataclass
class Listings:
    successors: list[str] = field(default_factory=list)
    under_other_keys: dict[str, int | None] = field(default_factory=dict)  # by URL; None if it keeps no successions
    unanswered: list[str] = field(default_factory=list)


def list_sessions(
    keys: Sequence[str], known: Mapping[str, Sequence[str]], demands: Demands, span: Span, seen: WitnessedSessions
) -> Listings:
    """Tells `seen` of the sessions under `keys` and their successors: those `known` (by old key), and any witness's."""

    async def ask() -> Listings:
        async with http_session() as http:
            inquiry = _Inquiry([WitnessClient(http, url, demands.witness_token) for url in demands.ask_witness])
            await inquiry.require_pins(demands.witness_keys)
            await inquiry.list_sessions(await inquiry.with_successors(keys, known), span, seen)
            return inquiry.found

    return asyncio.run(ask())


class _Inquiry:
    """A witness that fails once is noted, and asked nothing more."""

    def __init__(self, clients: list[WitnessClient]) -> None:
        self._clients = clients
        self._without_successions: set[WitnessClient] = set()
        self.found = Listings()

    async def require_pins(self, pinned: Collection[str]) -> None:
        for client in list(self._clients):
            with self._asking(client):
                if (key := await client.key()) not in pinned:
                    raise RecorderdError(f"the witness {client.url} has the key {key}, which is not pinned")

    async def with_successors(self, keys: Sequence[str], known: Mapping[str, Sequence[str]]) -> list[str]:
        family, met = list(dict.fromkeys(keys)), set(keys)
        for key in family:  # which grows
            successors = set(known.get(key, ()))
            for client in [client for client in self._clients if client not in self._without_successions]:
                with self._asking(client):
                    try:
                        successors.update(await client.successors(key))
                    except NotOffered:
                        self._without_successions.add(client)
            family += (new := sorted(successors - met))
            met.update(new)
            self.found.successors += new
            if len(self.found.successors) > limits.WITNESS_SUCCESSORS:
                self.found.unanswered.append(f"more than {limits.WITNESS_SUCCESSORS:,} keys follow the pinned ones")
                return list(keys)
        return family

    async def list_sessions(self, keys: Sequence[str], span: Span, seen: WitnessedSessions) -> None:
        for client in list(self._clients):
            with self._asking(client):
                listed = await seen.add_listing((key, one) for key in keys async for one in client.sessions(key, *span))
                counts = client not in self._without_successions
                others = max(0, await client.session_count(*span) - listed) if counts else None
                self.found.under_other_keys[client.url] = others

    @contextmanager
    def _asking(self, client: WitnessClient) -> Iterator[None]:
        try:
            yield
        except RecorderdError as error:
            self.found.unanswered.append(str(error))
            self._clients.remove(client)
