"""What `Journal.wrap` adds to a model call, on each API's real client."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.harness import Row, medians
from recorderd import Journal
from tests.journal.providers.clients import APIS
from tests.support.model_apis import model_server

CALLS = 40


def rows(folder: Path) -> Iterator[Row]:
    for api in APIS:
        with model_server(["Looking."] * 2 * (CALLS + 1)) as server, Journal("h", trace_dir=folder) as journal:

            def ask(client: object, messages: list[object], api=api) -> None:
                messages.append(api.user(f"Invoice {len(messages)}: " + "row of the ledger\n" * 50))
                api.ask(client, messages)

            history = [api.user("row of the ledger\n" * 100)] * 20
            clients = journal.wrap(api.client(server)), api.client(server)
            wrapped, bare = medians(*(partial(ask, client, list(history)) for client in clients), times=CALLS)
        work = f"Time that `wrap` adds to a 60 KB call of {api.name}, synced"
        yield Row(work, 1000 * (wrapped - bare), "ms", "the bare client's call, on loopback", 1000 * bare)
