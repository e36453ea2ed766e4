"""The report: one HTML page that makes no request. Its records wait in temporary files, so memory stays flat."""

import base64
import hashlib
import os
import pickle
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator

from markupsafe import Markup

from recorderd.audit.collection.stored_steps import StoredSteps
from recorderd.audit.collection.totals import Totals
from recorderd.audit.packs.scratch import Scratch
from recorderd.audit.render import pages
from recorderd.audit.render.record_section import Fork, RecordSection
from recorderd.audit.render.text_blocks import made_ahead
from recorderd.audit.transcript.transcript import SessionJournal, Transcript
from recorderd.audit.verify.demands import Demands
from recorderd.version import __version__
from recorderd_format.lines import now_ms

PAGE_ROWS = 100
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE section (number INTEGER PRIMARY KEY, file, rank, section, content);
    CREATE INDEX by_file ON section (file);
    CREATE INDEX by_rank ON section (rank);
"""


class Report:
    """`add` each record, then `complete`, then `render`. Iterating gives the sections, the worst first."""

    def __init__(self, totals: Totals, demands: Demands, scratch: Scratch) -> None:
        """`scratch` holds the records' steps."""
        self._totals, self._demands, self._scratch = totals, demands, scratch
        self._environment = pages.environment()
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._count = 0
        self._keys: dict[tuple[bytes, ...], int] = {}  # fingerprint keys, numbered so that no file gets them
        self._forks = defaultdict[str, list[Fork]](list)  # by file
        self._articles: Iterator[str] = iter(())
        self.with_content = False
        self.unwatched = 0  # records that were not observed as their policy asks
        self.all_admitted = True

    def add(self, section: RecordSection, steps: StoredSteps, journal: SessionJournal | None) -> None:
        verdict = section.verdict
        content = steps, journal and (journal.path, self._keys.setdefault(tuple(journal.keys), len(self._keys)))
        row = os.fsencode(verdict.file), bytes(section.rank()), pickle.dumps(section), pickle.dumps(content)
        self._db.execute("INSERT INTO section VALUES (NULL, ?, ?, ?, ?)", row)
        self._count += 1
        self.with_content |= journal is not None
        self.unwatched += verdict.unobserved + bool(verdict.boundary and verdict.boundary.uncovered)
        self.all_admitted &= bool(section.summary.admission)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[RecordSection]:
        return (
            self._load(stored) for (stored,) in self._db.execute("SELECT section FROM section ORDER BY rank, number")
        )

    def complete(self) -> list[str]:
        """Returns the faults of the journals, which show only as their transcripts are written."""
        for fork in self._totals.forks.items():
            for file in fork[0]:
                self._forks[file].append(fork)
        for file in self._forks:
            found = self._db.execute("SELECT number, section FROM section WHERE file = ?", (os.fsencode(file),))
            ranks = [(bytes(self._load(stored).rank()), number) for number, stored in found]
            self._db.executemany("UPDATE section SET rank = ? WHERE number = ?", ranks)
        faults: dict[int, list[str]] = {}
        self._articles = made_ahead(self._write_articles(faults))
        return [fault for number in sorted(faults) for fault in faults[number]]

    def render(self, faults: list[str], unknown: list[str], command: str, selection: str = "") -> Iterator[str]:
        """`faults` are those of disclosures and journals, and `unknown` is what was not checked of a folder as a whole.

        `selection` says which records were left out. The page's policy lets no script or style run but its own.
        """
        parts = ("report", "transcript") if self.with_content else ("report",)
        script, style = (
            "".join(pages.TEMPLATES.get_source(self._environment, f"{part}.{suffix}")[0] for part in parts)
            for suffix in ("js", "css")
        )
        return self._environment.get_template("report.html").generate(
            sections=self,
            articles=self._articles,
            totals=self._totals,
            with_content=self.with_content,
            faults=faults,
            unknown=unknown,
            demands=self._demands,
            command=command,
            selection=selection,
            made=f"{pages.moment(now_ms())} by recorderd {__version__}",
            script=Markup(script),
            style=Markup(style),
            allow=_allowed,
        )

    def close(self) -> None:
        self._db.close()

    def _load(self, stored: bytes) -> RecordSection:
        section: RecordSection = pickle.loads(stored)
        section.forks = self._forks.get(section.verdict.file, [])
        return section

    def _write_articles(self, faults: dict[int, list[str]]) -> Iterator[str]:
        article, keys = self._environment.get_template("report_record.html"), list(self._keys)
        rows = self._db.execute("SELECT number, section, content FROM section ORDER BY rank, number")
        for place, (number, stored, content) in enumerate(rows, 1):
            section, (steps, journal), at = self._load(stored), pickle.loads(content), f"r{place}"
            transcript = None
            turns: Iterable[str] = ()
            if journal:  # only now, since a record that another contradicts proves nothing
                journal = SessionJournal(journal[0], keys[journal[1]])
                transcript = Transcript(
                    section.verdict, steps.read(self._scratch), journal, contradicted=section.failed
                )
                whole = transcript.whole(section.observed.between, section.observed.left_out)
                turns = made_ahead(self._environment.get_template("report_turns.html").generate(turns=whole, at=at))
                if found := transcript.faults:
                    faults[number] = [f"{section.summary.session}: " * (len(self) > 1) + fault for fault in found]
            yield from article.generate(
                section=section,
                steps=steps.read(self._scratch),
                transcript=transcript,
                turns=turns,
                n=place,
                at=at,
                one=len(self) == 1,
                demands=self._demands,
                page_rows=PAGE_ROWS,
            )


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
