"""What the filters of `ls` mean: the terms that a record is found by, and the conditions that find them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum, IntFlag
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from recorderd.audit.verify.observed import recorded_in
from recorderd.audit.verify.summary import label_text
from recorderd.audit.verify.timeline import Step
from recorderd_format import names
from recorderd_format.globs import Globs
from recorderd_format.spans import Span

Term = tuple[int, str]  # a `TermKind`, and JSON


class TermKind(IntEnum):
    """A call is a term of each kind that it can be found by, so that a search reads the fewest."""

    LABEL = 0  # name and value
    TOOL = 1  # the tool, and whether the call was outside
    HOSTS = 2  # those, and its hosts
    PATHS = 3  # those, and its paths


class Blind(IntFlag):
    """Why a search of a session may find nothing although there was something."""

    NO_ADMISSION = 1
    LOST = 2
    IN_PART = 4
    UNOBSERVED = 8
    FILES = 16
    CONNECTIONS = 32

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> int:
        return sum({flag for name, flag in _BLIND.items() if counts.get(name)})


_BLIND = {
    "without_admission": Blind.NO_ADMISSION,
    "lost_events": Blind.LOST,
    "partial_events": Blind.IN_PART,
    "outcomes_without_call": Blind.IN_PART,
    "unobserved": Blind.UNOBSERVED,
    "files_uncovered": Blind.FILES,
    "connections_uncovered": Blind.CONNECTIONS,
}


def label_terms(labels: Mapping[str, Any]) -> Iterator[Term]:
    return ((TermKind.LABEL.value, json.dumps([name, label_text(value)])) for name, value in labels.items())


def call_terms(step: Step, observed: bool) -> Iterator[Term]:
    """`observed` is for a boundary record's line. A connection is found by its name and by its address."""
    touched, call = step.touched or {}, (step.tool.lower(), step.outside is not None)
    hosts, paths = touched.get("hosts", []), touched.get("paths", [])
    if observed and names.PEERS in (step.labels or ()):
        hosts = [name for one in recorded_in(step) for name in (one.observation.host, one.observation.address) if name]
    yield _tool_term(call)
    if hosts:
        yield TermKind.HOSTS.value, json.dumps((*call, hosts))
    if paths:
        yield TermKind.PATHS.value, json.dumps((*call, hosts, paths))


@lru_cache(maxsize=256)
def _tool_term(call: tuple[str, bool]) -> Term:
    return TermKind.TOOL.value, json.dumps(call)


class Search(NamedTuple):
    """For the terms of a kind that `fits` takes. Each has one of the `hints` in it, which spares most a closer look."""

    kind: TermKind
    hints: Sequence[str]
    fits: Callable[..., bool]


class SessionFilter:
    """A session must have every label, and one call or observation that fits all of tool, host, path and `outside`.

    It must also have each of the `words`, in its id, project, first prompt, model or labels, and one of each of
    `projects`, `models`, `outcomes` and `verdicts`. A project is a folder, with those in it, or a glob for its name.
    """

    def __init__(
        self,
        span: Span = (None, None),
        *,
        labels: Sequence[str] = (),
        tools: Sequence[str] = (),
        hosts: Sequence[str] = (),
        paths: Sequence[str] = (),
        outside: bool = False,
        projects: Sequence[str] = (),
        models: Sequence[str] = (),
        outcomes: Sequence[str] = (),
        verdicts: Sequence[str] = (),
        words: str = "",
        exact_projects: bool = False,  # folders, without those in them
        boundaries: bool = True,  # those that have a row, since no session stands for them
    ) -> None:
        self.since, self.until = span
        self.projects, self.models, self.outcomes, self.verdicts = projects, models, outcomes, verdicts
        self.words, self.boundaries = words.casefold().split(), boundaries
        self._exact_projects = exact_projects
        self.labels = [_label_search(*label.partition("=")) for label in labels]
        tools, hosts = [*map(str.lower, tools)], [*map(str.lower, hosts)]
        # A bare file name, or a folder, is found wherever it stands.
        anywhere = [path.rstrip("/") if "/" in path.rstrip("/") else f"**/{path.rstrip('/')}" for path in paths]
        self._outside = outside
        self._tools = Globs(tools, "\0") if tools else None
        self._hosts = Globs(hosts, ".") if hosts else None
        self._paths = Globs([*anywhere, *(f"{path}/**" for path in anywhere)], "/") if paths else None
        kind = TermKind.PATHS if paths else TermKind.HOSTS if hosts else TermKind.TOOL
        hints = [*map(_plain_part, paths or hosts or tools)] or [""]
        self.call = Search(kind, hints, self._fits_call) if outside or tools or hosts or paths else None

    def _fits_call(self, tool: str, outside: bool, hosts: Sequence[str] = (), paths: Sequence[str] = ()) -> bool:
        return (
            (outside or not self._outside)
            and (not self._tools or self._tools.match(tool))
            and (not self._hosts or any(map(self._hosts.match, hosts)))
            and (not self._paths or any(map(self._paths.match, paths)))
        )

    def fits_project(self, folder: str) -> bool:
        if self._exact_projects:
            return folder in self.projects
        name = project_name(folder).casefold()
        return any(
            f"{folder}/".startswith(f"{wanted.rstrip('/')}/")
            if wanted.startswith("/")
            else name == wanted.casefold() or fnmatchcase(name, wanted.casefold())
            for wanted in self.projects
        )

    def obstacle(self, blind: Blind) -> str | None:
        """Why a session in which no call fits might have had one."""
        of_scope = self._outside or self._hosts or self._paths
        if of_scope and Blind.NO_ADMISSION in blind:
            return "for hosts, paths or calls outside: without an admission, a record names none"
        if Blind.LOST in blind or (of_scope and Blind.IN_PART in blind):
            return "in full: events were lost, or recorded only in part"
        uncovered = (self._paths and Blind.FILES in blind) or (self._hosts and Blind.CONNECTIONS in blind)
        return "in full: they were not observed" if of_scope and (uncovered or Blind.UNOBSERVED in blind) else None


def project_name(folder: str) -> str:
    return folder.rstrip("/").rpartition("/")[2] or folder


def _label_search(wanted: str, sign: str, text: str) -> Search:
    hint = json.dumps([wanted, text]) if sign else json.dumps(wanted)
    return Search(TermKind.LABEL, [hint], lambda name, value: name == wanted and (not sign or value == text))


def _plain_part(pattern: str) -> str:
    """What any match has in it, also as JSON. A separator after `**` is optional, so none starts it."""
    return max(["", *re.findall("[A-Za-z0-9_-][A-Za-z0-9_./-]*", pattern.rstrip("/"))], key=len)
