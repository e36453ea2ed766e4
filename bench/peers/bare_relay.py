"""The gateway's floor, and the model behind both.

`bare_relay.py` answers each request with a short stream: at once, or slowly if its query has a `pause`.
`bare_relay.py URL` relays to that, and keeps nothing. Both print their URL.
"""

import asyncio
import logging
import socket
import sys

import aiohttp
import uvloop
from aiohttp import web

from tests.support.relays import PIECES


async def model(request: web.BaseRequest) -> web.StreamResponse:
    while await request.content.readany():
        pass
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for piece in PIECES:
        await response.write(piece)
        if pause := request.query.get("pause"):
            await asyncio.sleep(float(pause))
    return response


async def main(upstream: str | None = None) -> None:
    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        async with session.post(f"{upstream}{request.raw_path}", headers=headers, data=request.content) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        listener = socket.create_server(("127.0.0.1", 0))
        server = web.Server(
            relay if upstream else model,
            access_log=None,
            handler_cancellation=True,
            logger=logging.Logger("", logging.CRITICAL),
        )
        await asyncio.get_running_loop().create_server(server, sock=listener, backlog=1024)
        print(f"url http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        await asyncio.Event().wait()


uvloop.run(main(*sys.argv[1:]))
