"""A relay in front of a real witness or authority, which makes it slow, rate-limited or absent."""

import asyncio
import threading
import time
from collections import deque

import aiohttp
from aiohttp import web
from yarl import URL

from recorderd_net.rate_limit import TokenBucket


class Relay:
    """`url` takes the party's place. `asked` has the time of every request."""

    def __init__(self, upstream, *, delay=0.0, rate=None):
        self.delay, self.asked = delay, []
        self.next = deque()  # what the next requests meet, as `how` in `away`
        self._upstream = upstream
        self.limit(rate)
        self._how, self._until = None, 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = str(URL(upstream).with_port(self._call(self._start())))

    def limit(self, rate):
        """Requests a second, past which it answers 429; or None."""
        self._limit = rate and TokenBucket(rate, rate)

    def away(self, seconds, how=503):
        """`how` is a status, a status with its Retry-After, "hang" (for good) or "reset"."""
        self._how, self._until = how, time.monotonic() + seconds

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        self._http = aiohttp.ClientSession()
        self._runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _answer(self, request):
        body, now = await request.read(), time.monotonic()
        self.asked.append(now)
        how = self.next.popleft() if self.next else self._how if now < self._until else None
        if not how and (limit := self._limit):
            how = (429, 1) if limit.tokens(now) < 1 else limit.charge(1, now)
        if how == "hang":
            await asyncio.Event().wait()
        if how == "reset":
            request.transport.abort()
            return web.Response()
        if how:
            status, after = how if isinstance(how, tuple) else (how, None)
            return web.Response(status=status, headers={"Retry-After": str(after)} if after else {})
        await asyncio.sleep(self.delay)
        url, headers = URL(self._upstream).join(request.rel_url), {"Content-Type": request.content_type}
        async with self._http.request(request.method, url, data=body, headers=headers) as reply:
            ours = {name: value for name, value in reply.headers.items() if name.lower().startswith("x-")}
            return web.Response(status=reply.status, body=await reply.read(), headers=ours)

    async def _stop(self):
        await self._runner.cleanup()
        await self._http.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
