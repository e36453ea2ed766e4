"""The journals that a session had before this one: once pruned, a hook's journal starts again if it is resumed."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from recorderd_format.errors import BadData
from recorderd_journal.index import index_log
from recorderd_journal.reader import iter_events


class PrunedJournals:
    """Only those pruned before `journal` began: a pruning explains nothing about a journal that was there already."""

    def __init__(self, journal: Path) -> None:
        self.until_ms = 0  # when the last was pruned
        self.heads: list[dict[str, object]] = []  # the fields of each `JournalHead` that they can have had
        first = next(iter_events(journal), {})
        with suppress(BadData):  # a damaged log explains nothing further
            for rows in index_log.values(journal.parent, "pruned"):
                with suppress(LookupError, TypeError, ValueError):
                    run = rows["runs"][0]
                    pruned = datetime.fromisoformat(run["trace_pruned_at"])
                    if run["run_id"] == first["run_id"] and pruned <= datetime.fromisoformat(first["timestamp"]):
                        self.until_ms = max(self.until_ms, int(pruned.timestamp() * 1000))
                        self.heads += [{"run_id": run["run_id"], **head} for head in rows.get("heads", ())]
