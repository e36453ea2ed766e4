"""Questions about many runs. Each first takes in the journals that are new or have changed."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from recorderd_journal.folder import StrPath
from recorderd_journal.index import metrics, stats
from recorderd_journal.index.database import IndexDatabase, conditions, period
from recorderd_journal.index.run_rows import Row
from recorderd_journal.index.schema import PARTS, RUN_COLUMNS
from recorderd_journal.layout import trace_dir_of

_OF_FRICTION = {
    "category": "category = :category",
    "component": "component = :component",
    "recovered": "recovered = :recovered",
    "model": ":model IN (effective_model, requested_model, model_path)",
    "since": "timestamp >= :since",
    "until": "timestamp <= :until",
}


class RunIndex(AbstractContextManager["RunIndex"]):
    """The runs of a trace folder, or of a harness folder, with those of its forks.

    `harness` is a name or an id, and can be left out where all runs are of one harness.
    """

    def __init__(self, folder: StrPath = ".") -> None:
        self._db = IndexDatabase(trace_dir_of(folder))
        self.trace_dir = self._db.trace_dir

    def close(self) -> None:
        self._db.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def rebuild(self) -> Row:
        """Read every journal again. Metrics and pruned runs stay. Returns how many there are of each."""
        counts = """SELECT count(*) AS runs, count(trace_pruned_at) AS pruned_runs,
            (SELECT count(*) FROM friction) AS friction, (SELECT count(*) FROM metrics) AS metrics FROM runs"""
        return self._db.ask(lambda: self._db.rows(counts)[0], afresh=True)

    def get_run(self, run_id: str) -> Row | None:
        from recorderd_journal.index.lineage import run_details

        return self._db.ask(lambda: run_details(self._db, run_id), costs=True)

    def lineage(self, run_id: str, *, estimate: bool = True) -> Row:
        from recorderd_journal.index.lineage import lineage

        return self._db.ask(lambda: lineage(self._db, run_id), costs=estimate)

    def search_runs(
        self, query: str, *, harness: str | None = None, limit: int = 50, estimate: bool = True
    ) -> list[Row]:
        """The newest runs whose prompts hold every word of `query`, in any letter case.

        Without `estimate` no prices are loaded, and a cost that needs them may be unknown.
        """
        words = {f"word{place}": word for place, word in enumerate(query.casefold().split())}
        tests = ["(:key IS NULL OR harness_key = :key)", *(f"instr(folded_prompts, :{name})" for name in words)]

        def search() -> list[Row]:
            return self._db.rows(
                f"""SELECT {RUN_COLUMNS} FROM runs JOIN texts ON run = id WHERE id IN (
                    SELECT id FROM texts CROSS JOIN runs ON id = run WHERE {" AND ".join(tests)}
                    ORDER BY started_at DESC, run_id LIMIT :limit
                ) ORDER BY started_at DESC, run_id""",
                key=harness and self._db.harness_key(harness),
                limit=limit,
                **words,
            )

        return self._db.ask(search, costs=estimate)

    def stats(
        self, harness: str | None = None, *, include_friction: bool = False, include_swapped: bool = False
    ) -> Row:
        def summarize() -> Row:
            key = self._db.harness_key(harness)
            summary = stats.summary(self._db, key, include_swapped=include_swapped)
            return {**summary, "friction": stats.friction_summary(self._db, key)} if include_friction else summary

        return self._db.ask(summarize, costs=True)

    def project_costs(
        self, project: str | None = None, since: str | None = None, until: str | None = None
    ) -> list[Row]:
        """The tokens and cost of each project's runs that started in that period, the dearest first."""
        from recorderd_journal.index.totals import by_project

        return self._db.ask(lambda: by_project(self._db, {"project": project, **period(since, until)}), costs=True)

    def run_costs(self, project: str | None = None, since: str | None = None, until: str | None = None) -> list[Row]:
        """The same for each run, the newest first."""
        from recorderd_journal.index.totals import by_run

        return self._db.ask(lambda: by_run(self._db, {"project": project, **period(since, until)}), costs=True)

    def compare_versions(self, harness: str | None, left: str, right: str) -> Row:
        """Each side is a version's hash, the start of one, or the id of one of its runs. Deltas are right less left."""
        return self._db.ask(lambda: stats.compare(self._db, self._db.harness_key(harness), left, right), costs=True)

    def list_friction(
        self,
        harness: str | None = None,
        *,
        category: str | None = None,
        component: str | None = None,
        recovered: bool | None = None,
        model: str | None = None,
        since: str | None = None,
        until: str | None = None,
        limit: int = 100,
    ) -> Row:
        """Newest first, under `friction`."""
        filters = {"category": category, "component": component, "recovered": recovered, "model": model}
        filters.update(period(since, until))

        def incidents() -> Row:
            key = self._db.harness_key(harness)
            rows = self._db.rows(
                f"""SELECT run_id, {", ".join(PARTS["friction"])}, status AS run_status, model
                FROM friction CROSS JOIN runs ON id = run
                WHERE harness_key = :key AND {conditions(_OF_FRICTION, filters)}
                ORDER BY timestamp DESC, seq DESC, run_id LIMIT :limit""",
                key=key,
                limit=limit,
                **filters,
            )
            friction = [{**row, "recovered": bool(row["recovered"])} for row in rows]
            return {"harness_key": key, "count": len(rows), "friction": friction}

        return self._db.ask(incidents)

    def record_metrics(self, batch: Iterable[metrics.Metric | Mapping[str, Any]], harness: str | None = None) -> Row:
        """All of the batch or none. One that is already there, the same in every field, counts as a duplicate."""
        return metrics.record(self._db, harness, [metrics.checked(metric) for metric in batch])

    def import_metrics(self, path: StrPath, harness: str | None = None) -> Row:
        """As one batch, from a file that has one JSON object a line."""
        return metrics.record(self._db, harness, metrics.read_metrics(path))

    def list_metrics(
        self,
        harness: str | None = None,
        *,
        run_id: str | None = None,
        name: str | None = None,
        source: str | None = None,
        scope: str | None = None,
        model: str | None = None,
        since: str | None = None,
        until: str | None = None,
        limit: int = 1000,
    ) -> Row:
        """`metrics`, and `aggregates` that never mix versions, names, sources, scopes, units or directions."""
        filters = {"run_id": run_id, "name": name, "source": source, "scope": scope, "model": model}
        filters.update(period(since, until))
        return self._db.ask(lambda: metrics.listing(self._db, self._db.harness_key(harness), limit, **filters))
