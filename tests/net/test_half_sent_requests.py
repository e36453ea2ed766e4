"""Every server that listens on a port, against clients that never finish a request."""

import resource
import socket
import urllib.request
from contextlib import ExitStack, suppress

from recorderd_net import open_files
from tests.support.authority import AuthorityServer
from tests.support.daemon import Daemon
from tests.support.processes import free_port
from tests.support.witness import Witness

HEADERS = "POST {} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: 100\r\n"


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def test_servers_answer_beside_1500_half_sent_requests_and_drop_them_all(processes, folder):
    open_files.raise_limit()
    port = free_port()
    daemon = Daemon(processes, folder, env={"HIVE_RECORDERD_PORT": port})
    authority = AuthorityServer(processes, folder / "tsa", preexec_fn=few_descriptors)
    witness = Witness(processes, folder / "witness", preexec_fn=few_descriptors)
    event = b'{"session_id": "s", "desc": {"event": "Stop"}, "touched": null}'
    servers = [
        (authority.port, "/", "/health", None),
        (witness.port, "/v1/witness", "/health", None),
        (port, "/v1/event", "/v1/event", event),
    ]
    with ExitStack() as stack:
        held = []
        for port, path, probe, body in servers:
            headers = HEADERS.format(path)
            for sent in [headers + "\r\n{", headers, ""] * 500:
                held.append(stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=40)))
                with suppress(ConnectionError):
                    held[-1].sendall(sent.encode())
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}{probe}", body, {"Content-Type": "application/json"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
                assert reply.status == 200
        for connection in held:
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""
    assert "Traceback" not in daemon.log.read_text()
