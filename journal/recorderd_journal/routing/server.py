"""`ControlSocket`: stop, steer and swap over HTTP, on a Unix socket that only its owner can open."""

import asyncio
import errno
import socket
import threading
from concurrent.futures import Future
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.folder import StrPath
from recorderd_journal.routing.control import RunControl, TooManyOrders
from recorderd_journal.routing.router import ModelRouter

_FIELDS = {"model": ("model", "provider", "reason"), "messages": ("content",), "stop": ("reason",)}


class ControlSocket(AbstractContextManager["ControlSocket"]):
    """Serves from a thread of its own, until it is closed. Further runs can be added at any time."""

    def __init__(self, path: StrPath, *routers: ModelRouter[Any]) -> None:
        self.path = Path(path).absolute()
        self._routers = {router.journal.run_id: router for router in routers}
        listener = _listen(self.path)
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True)
        self._thread.start()

    def add(self, router: ModelRouter[Any]) -> None:
        for run_id, known in list(self._routers.items()):
            if known.journal.finished:
                self._routers.pop(run_id, None)
        self._routers[router.journal.run_id] = router

    def close(self) -> None:
        if not self._closing.done():
            self.path.unlink(missing_ok=True)
            self._closing.set_result(None)
            self._thread.join()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=limits.CONTROL_REQUEST_BYTES)
        app.router.add_post("/runs/{run_id}/{action:model|messages|stop}", self._order)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, keepalive_timeout=limits.HTTP_REQUEST_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            await asyncio.wrap_future(self._closing)
        finally:
            await runner.cleanup()

    async def _order(self, request: web.Request) -> web.Response:
        run_id, action = request.match_info["run_id"], request.match_info["action"]
        router = self._routers.get(run_id)
        if router is None or router.journal.finished:
            return _refusal(404, f"no run '{run_id}' is under way here")
        try:
            sent = await asyncio.wait_for(request.read(), limits.HTTP_REQUEST_SECONDS)
            body = msgspec.json.decode(sent or b"{}", type=dict[str, str | None])
            answer = _pass_on(router.control, action, {name: value or "" for name, value in body.items()})
        except TimeoutError:
            request.protocol.force_close()
            return _refusal(408, "the body did not arrive in time")
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the body is larger than {limits.CONTROL_REQUEST_BYTES:,} bytes")
        except TooManyOrders as error:
            return _refusal(429, str(error))
        except BadData as error:
            return _refusal(400, str(error))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            return _refusal(400, f"the body must be a JSON object of strings: {error}")
        return web.json_response({"ok": True, "run_id": run_id, answer: True})


def _pass_on(control: RunControl, action: str, body: dict[str, str]) -> str:
    if unknown := body.keys() - _FIELDS[action]:
        raise BadData(f"{action} takes {', '.join(_FIELDS[action])}, not {', '.join(sorted(unknown))}")
    if action == "stop":
        control.request_stop(**body)
        return "stopping"
    if action == "model":
        control.switch_model(**body)
    else:
        control.send_message(body.get("content", ""))
    return "queued_for_next_turn"


def _refusal(status: int, error: str) -> web.Response:
    return web.json_response({"ok": False, "error": error}, status=status)


def _listen(path: Path) -> socket.socket:
    files.make_dir(path.parent)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            if path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # its server has died
                path.unlink()
        listener.bind(str(path))
        path.chmod(0o600)  # before listening, so that nobody else ever gets in
        listener.listen()
    except OSError as error:
        listener.close()
        raise BadData(f"cannot listen on {path}: {error}; choose another path") from None
    return listener
