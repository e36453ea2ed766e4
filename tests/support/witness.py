"""A real `recorderd witness serve` on loopback, and requests for it."""

import hashlib
import json
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

from recorderd_format.statements import Head
from tests.support import RECORDERD


def announced(process, lines):
    """The `name value` lines that a server prints once it listens."""
    said = [process.stdout.readline().split(None, 1) for _ in range(lines)]
    assert all(said), f"it did not start: exit {process.wait()}"
    return {name: value.strip() for name, value in said}


class Witness:
    """`url` suits HIVE_WITNESS_URL, and `key` or `key_file` suits --witness-key. `start` again keeps the port."""

    def __init__(self, processes, folder, *flags, port=0, env=None, **options):
        self.folder, self.port = Path(folder), port
        self.key_file = self.folder / "witness.json"
        self._processes, self._flags, self._options = processes, flags, {"env": env, **options}
        self.start()

    def start(self):
        command = RECORDERD, "witness", "serve", "--listen", f"127.0.0.1:{self.port}", "--dir", self.folder
        self.process = self._processes.start(*command, *self._flags, stdout=subprocess.PIPE, text=True, **self._options)
        said = announced(self.process, 3)
        self.url, self.key = said["url"], said["key"]
        self.origin = self.url.removesuffix("/v1/witness")
        self.port = int(self.origin.rpartition(":")[2])

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def token(self):
        return (self.folder / "witness.token").read_text().strip()

    def ask(self, path, body=None, headers=None, **query):
        """The status, the headers and the body, parsed if it is JSON. With a body it is a POST."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.origin}{path}?{urlencode(query)}", data, headers or {})
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            is_json = reply.headers.get_content_type() == "application/json"
            return reply.status, reply.headers, json.load(reply) if is_json else reply.read().decode()

    def post(self, head, key=None):
        """Ask for a statement; with the recorder's key, a remembered one."""
        return self.ask("/v1/witness", {**head.fields(), **({"req_sig": head.sign(key)} if key else {})})


def head_of(key, session="session", lines=1, content="honest"):
    session_fp, head = (hashlib.sha256(text.encode()).hexdigest() for text in (session, f"{content} {lines}"))
    return Head(key.public_key, session_fp, lines, head)
