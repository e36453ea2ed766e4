"""A real `recorderd ui`."""

import subprocess
from http.client import HTTPConnection
from typing import NamedTuple

from tests.support import RECORDERD


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str


class Console:
    def __init__(self, processes, *args, program=RECORDERD, env=None, **options):
        env = {"HIVE_UI_PORT": 0, "DISPLAY": "", "WAYLAND_DISPLAY": "", "BROWSER": "", **(env or {})}
        self.process = processes.start(program, "ui", *args, env=env, stdout=subprocess.PIPE, text=True, **options)
        self.process.stdout.readline()
        self.link = self.process.stdout.readline().strip()
        self.url, _, self.ticket = self.link.partition("/#ticket=")
        self.port, self.token = int(self.url.rpartition(":")[2]), None

    def request(self, path, secret=None, method="GET", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        try:
            connection.request(
                method, path, headers=headers | ({"Authorization": f"Bearer {secret}"} if secret else {})
            )
            response = connection.getresponse()
            return Answer(response.status, dict(response.headers), response.read().decode())
        finally:
            connection.close()

    def log_in(self):
        self.token = self.token or self.request("/api/token", self.ticket).text
        return self.token

    def view(self, url, **headers):
        return self.request(f"/view{url}", self.log_in(), **headers)
