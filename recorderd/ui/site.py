"""From a view's URL to its HTML."""

import re
import time
import traceback
from collections.abc import Iterator
from typing import Any

import jinja2

from recorderd.audit.disclosure.journal_binding import session_of
from recorderd.audit.packs.stores import is_url
from recorderd.audit.render import pages
from recorderd.fleet.index.update import Progress
from recorderd.fleet.index.view import View
from recorderd.ui import filters, words
from recorderd.ui.charts import charts
from recorderd.ui.commands import SessionCommands
from recorderd.ui.forks import forks_page
from recorderd.ui.library import Library
from recorderd.ui.protocol import Page, Question, Settings
from recorderd.ui.session import Recent, Row, ShownSession, address_of, lineage_in
from recorderd.ui.session_list import session_list
from recorderd.ui.session_views import changes_page, entry_page, evidence_page, transcript_page
from recorderd.ui.urls import Address, NotFound, session_named
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.local_time import local_clock

_SESSION = re.compile(r"/sessions/([^/]+)(?:/(changes|evidence|forks))?")
_OVERVIEWS = {"/": ("sessions.html", session_list), "/charts": ("charts.html", charts)}
_POLL_SECONDS = 1.5
_SLOWEST_POLL_SECONDS = 30  # also for a store, which bills each listing
_POLLS_APART = 4  # times as long as one takes, so that an open page leaves the machine mostly idle


class Site:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._library, self._recent = Library(settings, progress), Recent()
        self._templates = pages.environment(
            jinja2.ChoiceLoader([jinja2.PackageLoader("recorderd.ui"), pages.TEMPLATES])
        )
        self._templates.auto_reload = False
        self._templates.globals |= {"console": words, "periods": filters.PERIODS, "settings": settings}
        self._templates.filters |= {"dollars": words.dollars, "local": words.local, "clock": local_clock}

    def answer(self, question: Question) -> Page:
        started, status = time.monotonic(), 200
        try:
            html, poll_seconds = self._view(Address.parse(question.url), question.is_poll)
        except Exception as error:  # one bad record or journal must not end the console
            status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, BadData) else 500
            if not isinstance(error, RecorderdError | OSError) and not question.is_poll:
                traceback.print_exc()
            html, poll_seconds = self._render("error.html", status=status, why=str(error) or repr(error)), None
        if poll_seconds is None:
            least = _SLOWEST_POLL_SECONDS if is_url(self._library.settings.source) else _POLL_SECONDS
            poll_seconds = min(max(least, _POLLS_APART * (time.monotonic() - started)), _SLOWEST_POLL_SECONDS)
        return Page(status, html, poll_seconds)

    def _view(self, address: Address, is_poll: bool) -> tuple[str, float | None]:
        found = _SESSION.fullmatch(address.path)
        if not found and address.path not in _OVERVIEWS:
            raise NotFound("the console has no such page")
        if not self._library.exists:
            return self._render("welcome.html"), None

        def ask(view: View) -> tuple[str, dict[str, Any]]:
            if found:
                return self._of_session(view, address, found[1], found[2] or "transcript", is_poll)
            template, make = _OVERVIEWS[address.path]
            made = make(self._library, view, address)
            return template if made["totals"].records or made["problems"] else "welcome.html", made

        template, values = self._library.read(ask, is_poll=is_poll)
        return self._render(template, address=address, **values), values.get("poll_seconds")

    def _of_session(
        self, view: View, address: Address, name: str, tab: str, is_poll: bool
    ) -> tuple[str, dict[str, Any]]:
        session = ShownSession.find(self._library, view, self._recent, session_named(name), address.get("copy"))
        template = f"session_{tab}.html"
        if tab == "transcript" and (position := address.number("entry")) is not None:
            template, values = "session_entry.html", entry_page(session, position)
        elif tab == "transcript":
            values = transcript_page(session, address, is_poll=is_poll)
        elif tab == "forks":
            values = forks_page(session, address)
        else:
            values = changes_page(session, address) if tab == "changes" else evidence_page(session)
        related = list(_related(session))
        self._library.shows(view, *(row["file"] for *_, row in related))
        forks = self._library.remember("forks", lambda: view.totals().forks) if session.row["contradicted_by"] else {}
        return template, values | {
            "session": session,
            "tab": tab,
            "commands": SessionCommands(session),
            "contradictions": [fork for fork in forks.items() if session.file in fork[0]],
            "related": [(*one, address_of(view, one[2]).link()) for one in related],
        }

    def _render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(template).render(values)


def _related(session: ShownSession) -> Iterator[tuple[str, str, Row]]:
    """How each is related, its name and its row."""
    view, own = session.view, session.row["session"] or ""
    copies = view.records_of(own) if own else []
    yield from (("Another copy", row["file"], row) for row in copies if row["file"] != session.file)
    parts = view.generations_of(session.file)
    at = parts.index(session.file)
    for what, other in (("Follows", at - 1), ("Goes on in", at + 1)):
        if 0 <= other < len(parts):
            yield what, f"part {other + 1}", view.session(parts[other])
    if session.verdict.is_boundary and (run := session.verdict.boundary):
        yield from (("Session", name, row) for name in run.sessions for row in view.records_of(name)[:1])
    if session.journal and isinstance(parent := lineage_in(session.journal.path).get("parent_run_id"), str):
        yield from (("A fork of", parent[:8], row) for row in view.records_of(session_of(parent))[:1])
