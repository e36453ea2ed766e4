import asyncio

import pytest
from aiohttp import web

from recorderd_net.http_client import http_session
from recorderd_net.http_server import http_connections, listening

LOOPBACK = ("127.0.0.1", 0)


async def no_content(request):
    return web.Response(status=204)


def application(handler=no_content, **options):
    app = web.Application(**options)
    app.router.add_route("*", "/", handler)
    return app


async def answered(reader, writer):
    writer.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    return (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204")


@pytest.mark.parametrize("make", [application, lambda: no_content])
async def test_a_new_connection_takes_the_place_of_the_idlest(make):
    connections = http_connections(2)
    async with listening(make(), LOOPBACK, connections, shutdown_seconds=1) as url:
        first, second = [await asyncio.open_connection(url.host, url.port) for _ in range(2)]
        assert await answered(*second) and await answered(*first)
        third = await asyncio.open_connection(url.host, url.port)
        assert await answered(*third) and await second[0].read() == b"" and await answered(*first)
        assert len(connections) == 2
        for _, writer in (first, second, third):
            writer.close()
        async with asyncio.timeout(30):
            while len(connections):
                await asyncio.sleep(0.01)


async def test_an_application_keeps_its_routes_and_its_limit_on_bodies():
    async def echo(request):
        return web.Response(body=await request.read())

    app = application(echo, client_max_size=10)
    async with listening(app, LOOPBACK, http_connections(9), shutdown_seconds=1) as url, http_session() as http:
        for path, size, status in [("", 5, 200), ("", 50, 413), ("other", 5, 404)]:
            async with http.post(url / path, data=bytes(size)) as reply:
                assert reply.status == status


async def test_a_request_under_way_is_answered_before_the_port_closes():
    started = asyncio.Event()

    async def slow(request):
        started.set()
        await asyncio.sleep(0.05)
        return web.Response(status=204)

    async with listening(application(slow), LOOPBACK, http_connections(9), shutdown_seconds=30) as url:
        reader, writer = await asyncio.open_connection(url.host, url.port)
        asking = asyncio.create_task(answered(reader, writer))
        await started.wait()
    assert await asking
    writer.close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(url.host, url.port)


async def test_the_time_for_a_request_to_arrive_does_not_bound_its_answer():
    async def slow(request):
        await request.read()
        await asyncio.sleep(1.2)
        return web.Response(status=204)

    async with listening(slow, LOOPBACK, http_connections(9), shutdown_seconds=1, request_seconds=1) as url:
        reader, writer = await asyncio.open_connection(url.host, url.port)
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{")
        await asyncio.sleep(0.02)
        writer.write(b"}")
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204")
        writer.close()
