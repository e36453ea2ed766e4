import asyncio

import pytest

from recorderd_gateway.server import Gateway
from tests.support.relays import KeptCalls, raw_upstream


@pytest.fixture
async def upstream():
    async with raw_upstream() as upstream:
        yield upstream


@pytest.fixture
async def gateway():
    async with Gateway() as gateway:
        yield gateway


@pytest.fixture
def kept():
    return KeptCalls()


@pytest.fixture
def route(gateway, upstream, kept):
    return gateway.open({"model": upstream.url}, [kept], environment={})


@pytest.fixture
def url(route):
    return route.url("model")


@pytest.fixture
def settled(route):
    async def wait():
        await asyncio.gather(*route.requests, return_exceptions=True)
        await route.settled()

    return wait
