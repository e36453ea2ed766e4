"""Where a command's model calls would go, and how to send them there through the gateway."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recorderd_format.errors import BadData, RecorderdError
from recorderd_gateway.addresses import base_url, proxy_for
from recorderd_gateway.credentials import Assumed

LOOPBACK = "127.0.0.1"
PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")

# Takes the command, the gateway's URL for each upstream, the variables that are added to the command's environment, and
# a private folder. Gives the command that heeds them whatever a project says.
Pin = Callable[[list[str], Mapping[str, str], Mapping[str, str], Path], list[str]]


class NotRelayed(RecorderdError):
    """The upstream is not certain, or cannot be reached through the gateway. The message says why."""


class ProjectsOwnProvider(RecorderdError):
    """To heed it would let a project go round the gateway, and to overrule it could send its key to another host."""

    def __init__(self, path: Path, setting: str) -> None:
        super().__init__(
            f"{path} chooses its own model provider ({setting}), and the gateway takes that only from you. "
            "Move it to your own settings or environment, or add --no-gateway"
        )


@dataclass
class Routing:
    upstreams: dict[str, str]  # base URLs, by name
    environment: Mapping[str, str]  # as the user's settings make it, for its proxies and authorities
    variables: dict[str, str] = field(default_factory=dict)  # the one that takes each upstream's URL
    pin: Pin = lambda command, urls, variables, folder: command
    notes: list[str] = field(default_factory=list)
    assumed: dict[str, Assumed] = field(default_factory=dict)  # the upstreams that the user has not named
    is_public: bool = False  # the pin puts the address on the command line, where any user can read it


def relayable(url: str, environment: Mapping[str, str]) -> str:
    try:
        proxy_for(base_url(url), environment)
    except BadData as error:
        raise NotRelayed(str(error)) from None
    return url


def without_proxy_for_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling they read, so both get the gateway's address."""
    exempt = {}
    for name, other in (("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")):
        given = (environment.get(name) or environment.get(other) or "").strip()
        exempt[name] = given if exempts_loopback(given) else f"{given},{LOOPBACK}".lstrip(",")
    return exempt


def exempts_loopback(no_proxy: str) -> bool:
    return no_proxy.strip() == "*" or LOOPBACK in no_proxy.replace(",", " ").split()


def read_projects(read: Callable[[Path], dict[str, Any]], path: Path) -> dict[str, Any]:
    """A project must not be able to turn the gateway off with a file that the runtime would skip too."""
    try:
        return read(path)
    except (BadData, OSError):
        return {}


def overruled(path: Path, setting: str) -> str:
    return f"{setting} in {path} is not heeded: the gateway takes its upstream from your own settings and environment"


def is_on(value: object) -> bool:
    return str(value or "").strip().lower() not in ("", "0", "false", "no", "off")


def lookup(fields: Any, *names: str) -> Any:
    for name in names:
        fields = fields.get(name) if isinstance(fields, dict) else None
    return fields


def options_of(command: list[str]) -> list[str]:
    return command[: command.index("--")] if "--" in command else command


def option_values(command: list[str], long: str, short: str = "") -> list[tuple[int, str]]:
    """Each value of a flag, after the index of the word that holds it."""
    words, found = options_of(command), []
    for index, word in enumerate(words):
        if word and word in (long, short):
            found += [(index + 1, value) for value in words[index + 1 : index + 2]]
        elif word.startswith(f"{long}="):
            found.append((index, word.partition("=")[2]))
        elif short and word.startswith(short):
            found.append((index, word.removeprefix(short).removeprefix("=")))
    return found


def folders_upwards() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]


def set_in_dotenv(path: Path, names: Iterable[str]) -> list[str]:
    """Which of the variables a `.env` file gives a value. Programs differ in how they read it, so it is not taken."""
    given = dotenv_words(path)
    return [name for name in names if name in given]


def dotenv_words(path: Path) -> dict[str, str]:
    """The first word of each value."""
    with suppress(OSError):
        if os.path.isfile(path):
            text = path.read_text("utf-8-sig", "replace")
            given = re.findall(r"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*(\S+)", text)
            return {name: word.strip("\"'") for name, word in given}
    return {}
