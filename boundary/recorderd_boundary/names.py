"""Remembers which name the system's resolver gave each address for. No I/O."""

from typing import TypeVar
from urllib.parse import urlsplit

from recorderd_boundary import dns

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_MOST_REMEMBERED = 4096
_PROXY_VARIABLES = (b"http_proxy", b"https_proxy", b"all_proxy", b"ftp_proxy")
_PROXY_PORTS = {"http": 80, "https": 443}
_USUAL_PROXY_PORT = 1080  # SOCKS's, and curl's for any proxy


class Names:
    def __init__(self, resolv_conf: str, etc_hosts: str) -> None:
        self._resolver, self._hosts = dns.resolver(resolv_conf), dns.hosts(etc_hosts)
        self._local = {name for line in etc_hosts.lower().splitlines() for name in line.partition("#")[0].split()}
        self._asked: dict[str, None] = {}
        self._answers: dict[tuple[int | None, str], str] = {}  # by the process that asked, or None for any, and address

    def is_resolver(self, address: str, port: int) -> bool:
        return port == dns.PORT and address in self._resolver.addresses

    def distrust(self, address: str | None) -> None:
        """An observed process may be the one that answers at this address, or with None at any of the machine's."""
        left = self._resolver.addresses - {address} if address else frozenset()
        self._resolver = self._resolver._replace(addresses=left)

    def is_local(self, name: str) -> bool:
        return name in self._local

    def asked(self, question: str) -> str:
        """The name that was looked up. A resolver asks for it again in each search domain."""
        for domain in self._resolver.search:
            name = question.removesuffix("." + domain)
            if name != question and (name in self._asked or 0 < name.count(".") < self._resolver.ndots):
                return name
        _remember(self._asked, question, None)
        return question

    def answered(self, process: int, message: bytes) -> str | None:
        """Returns the name that was looked up."""
        question = dns.question(message)
        return question and self.given(process, question, dns.answers(message))

    def given(self, process: int, question: str, addresses: list[str]) -> str:
        name = self.asked(question)
        for address in addresses:
            _remember(self._answers, (process, address), name)
            _remember(self._answers, (None, address), name)
        return name

    def of(self, process: int, address: str) -> str | None:
        """Many names may share an address, so the process's own last answer comes first."""
        return self._answers.get((process, address)) or self._hosts.get(address) or self._answers.get((None, address))


def proxies(environment: list[bytes]) -> set[tuple[str, int]]:
    """The host and port of each proxy that these variables name."""
    found = set()
    for variable, _, value in (entry.partition(b"=") for entry in environment):
        if variable.lower() in _PROXY_VARIABLES and value:
            try:
                url = urlsplit(("" if b"://" in value else "//") + value.decode())
                ports = [url.port] if url.port else [_PROXY_PORTS.get(url.scheme, 80), _USUAL_PROXY_PORT]
            except ValueError:
                continue
            found |= {(url.hostname or "", port) for port in ports}
    return found


def _remember(memory: dict[_Key, _Value], key: _Key, value: _Value) -> None:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > _MOST_REMEMBERED:
        del memory[next(iter(memory))]
