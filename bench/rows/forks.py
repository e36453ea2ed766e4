"""Forking and indexing beside hiveloom, and each query beside the command's bare start."""

import hashlib
import json
import random
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import recorderd
from bench.harness import RECORDERD, Command, Row, medians, peak_mib, peers, process
from bench.rows.journal import EVENTS, long_journal

RUNS = 5000
KINDS = 50  # of run; each is written by the real writer, then copied under other ids
SPEC = "name: books\ndescription: Totals.\nsystem_prompt: Total the invoices, take {take}.\n"


def hiveloom(home: Path) -> Command:
    return ["env", f"HIVELOOM_HOME={home}", "HIVELOOM_TRUST=always", peers() / "hiveloom"]


def after_removing(path: Path, command: Command) -> Callable[[], None]:
    def work() -> None:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        process(command)()

    return work


def forking(folder: Path) -> Iterator[Row]:
    harness, target = folder / "long", folder / "fork"
    long_journal(harness)
    common: Command = ["fork", "long", "--dir", target, "--json"]
    ours: Command = [RECORDERD, "journal", *common, "--trace-dir", harness]
    theirs: Command = [*hiveloom(folder / "home"), *common]
    process([*theirs, "--list", "--ingest", harness])()  # its index, untimed
    seconds, peer = medians(after_removing(target, ours), after_removing(target, theirs), times=3)
    yield Row(f"`journal fork`, {EVENTS:,} events", 1000 * seconds, "ms", "hiveloom", 1000 * peer, at_most=0.5)
    peaks = []
    for command in (theirs, ours):
        shutil.rmtree(target)
        peaks.append(peak_mib(command))
    yield Row("Its memory", peaks[1], "MiB", "hiveloom", peaks[0])
    [checking] = medians(process([RECORDERD, "journal", "resume", target]), times=3)
    yield Row("`journal resume` checking that fork", 1000 * checking, "ms", "making it", 1000 * seconds)


def write_run(harness: Path, kind: int, chance: random.Random) -> Path:
    (harness / "harness.yaml").write_text(SPEC.format(take=kind % 5))
    task = f"Reconcile the invoices of customer {kind}. " + "Mind the currencies. " * chance.randrange(20)
    options = {"input": task, "provider": "lab", "model": "small", "run_id": f"kind{kind}"}
    with recorderd.Journal(recorderd.Harness.load(harness), **options) as journal:  # type: ignore[arg-type]
        messages: list[object] = [{"role": "user", "content": task}]
        for turn in range(chance.randrange(2, 9)):
            if chance.random() < 0.02:
                journal.model_swap("large")
            journal.model_call(system="Total the invoices.", messages=messages)
            journal.model_response("Looking.", tool_calls=["invoice"], cost_usd=chance.random(), model=journal.model)
            rows = "row of the ledger\n" * chance.randrange(50)
            journal.tool_call("invoice", {"number": turn}, id=f"c{turn}")
            journal.tool_result("invoice", rows, id=f"c{turn}", is_error=chance.random() < 0.2)
            messages += [{"role": "assistant", "content": "Looking."}, {"role": "user", "content": rows}]
        passed = chance.random() < 0.7
        journal.verification("total", passed, "" if passed else f"column {'abc'[kind % 3]} is off by {kind}")
        journal.finish("success" if passed else "verify_failed", output="241")
    return journal.path


def many_runs(harness: Path, count: int) -> None:
    harness.mkdir()
    chance = random.Random(1)
    for kind in range(KINDS):
        model = write_run(harness, kind, chance)
        events = recorderd.read_events(model)
        for copy in range(1, count // KINDS):
            run_id, previous, lines = f"kind{kind}-{copy}", "", []
            for event in events:
                lines.append(json.dumps({**event, "run_id": run_id, "prev": previous}, separators=(",", ":")))
                previous = hashlib.sha256(lines[-1].encode()).hexdigest()
            model.with_stem(run_id).write_text("\n".join(lines) + "\n")


def indexing(folder: Path) -> Iterator[Row]:
    harness = folder / "books"
    many_runs(harness, RUNS)
    traces, home = harness / ".hiveloom/traces", folder / "empty-home"
    seconds, peer = medians(
        after_removing(traces / "index.sqlite", [RECORDERD, "journal", "stats", harness, "--json"]),
        after_removing(home, [*hiveloom(home), "stats", harness, "--json"]),
        times=1,
    )
    yield Row(f"First `journal stats`: ingest {RUNS:,} runs", seconds, "s", "hiveloom", peer, at_most=0.5)

    with recorderd.RunIndex(harness) as index:
        scored = [run["run_id"] for run in index.search_runs("", limit=RUNS)]
        index.record_metrics(recorderd.Metric(run, "recall", 0.5, "maximize", "ratio", "eval") for run in scored)
    for arm in range(4):
        resumed = recorderd.resume(recorderd.fork("kind0", name=f"arm{arm}", trace_dir=harness).directory)
        with resumed.start_journal() as journal:
            journal.model_call(messages=resumed.messages)
    queries = [
        *("search currencies", "stats", "stats --include-friction", "compare kind0 kind1", "lineage kind0"),
        *("friction list", "friction list --category retry", "metrics list"),
    ]
    works = [process([RECORDERD, "journal", *query.split(), "--json", "--dir", harness]) for query in queries]
    floor, *times = medians(process([RECORDERD, "--version"]), *works, times=15)
    for query, seconds in zip(queries, times, strict=True):
        yield Row(f"`journal {query}` on them", 1000 * seconds, "ms", "`recorderd --version`", 1000 * floor, at_most=3)


def rows(folder: Path) -> Iterator[Row]:
    yield from forking(folder)
    yield from indexing(folder)
