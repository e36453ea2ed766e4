"""The console's views over HTTP, as a folder and a session grow."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.harness import Row, medians, timed
from bench.rows.audit import LINES, session
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from tests.support.console import Console
from tests.support.forger import FINGERPRINT_KEY, Forger
from tests.support.processes import Processes

SESSIONS, FEW = 20_000, 50
SHORT_LINES = 200
_PAGE = LINES // 250
_PART = 1000
_APART_MS = 400_000


def _write(folder: Path, count: int, start: int) -> None:
    for number in range(start, min(start + _PART, count)):
        forger = Forger(f"s{number:035}", at_ms=1_760_000_000_000 + number * _APART_MS)
        forger.ask("Bash", hosts=[f"h{number % 500}.example.org"]).save(folder)


def _save(folder: Path, name: str, lines: int) -> bytes:
    """A data folder with one session, whose journal has every call's input and result. Returns the line to come."""
    forger, data = session(name, lines), DataFolder(folder)
    last_line: bytes = forger.raws.pop()
    forger.save(data.records)
    data.keys.mkdir()
    data.fingerprint_key.parent.mkdir(exist_ok=True)
    data.fingerprint_key.write_text(FINGERPRINT_KEY.hex())
    data.journal.mkdir()
    head = ""
    with (data.journal / f"{name}.jsonl").open("wb") as journal:
        for seq, (at, kind, payload) in enumerate(_events(forger)):
            event = {"run_id": name, "seq": seq, "timestamp": at, "type": kind, "prev": head, "payload": payload}
            journal.write((raw := json.dumps(event).encode()) + b"\n")
            head = hashlib.sha256(raw).hexdigest()
    return last_line


def _events(forger: Forger) -> Iterator[tuple[str, str, dict[str, object]]]:
    yield forger.line(0)["t"], "run_started", {"input": "", "policy": "hooks"}
    for line in map(json.loads, forger.raws):
        if tool := line.get("tool"):
            asked = {"line": int(tool["use_id"].removeprefix("call-"))}
            call = {"event": line["event"], "name": tool["name"], "id": tool["use_id"], "input": asked}
            is_call = line["event"] == names.PRE_TOOL_USE
            yield (line["t"], "tool_call", call) if is_call else (line["t"], "tool_result", call | {"content": "done"})


def _shown(console: Console, url: str, expected: str, **headers: str) -> Callable[[], None]:
    def work() -> None:
        if expected not in console.view(url, **headers).text:
            raise RuntimeError(f"{url} does not show {expected}")

    return work


def rows(folder: Path) -> Iterator[Row]:
    with ProcessPoolExecutor() as pool:
        long = pool.submit(_save, folder / "long", "long", LINES)
        list(pool.map(partial(_write, folder / "many", SESSIONS), range(0, SESSIONS, _PART)))
        last_line = long.result()
    _write(folder / "few", FEW, 0)
    _save(folder / "short", "short", SHORT_LINES)
    time.sleep(0.05)  # what has only just changed is checked again

    with Processes() as processes:
        consoles = [Console(processes, folder / name) for name in ("few", "many", "short", "long")]
        few, many, short, long_one = consoles
        with ThreadPoolExecutor() as threads:  # all are indexed at once, since none keeps every core busy
            list(threads.map(lambda console: console.view("/"), consoles))
        small, large = _shown(few, "/", f"<dd>{FEW}</dd>"), _shown(many, "/", f"<dd>{SESSIONS:,}</dd>")
        small()
        large()
        base, took = medians(small, large, times=15)
        yield Row(f"The console's list, {SESSIONS:,} sessions", took * 1000, "ms", f"{FEW}", base * 1000, at_most=3)
        Forger("new", at_ms=1_700_000_000_000).save(folder / "many")
        changed = timed(_shown(many, "/", f"<dd>{SESSIONS + 1:,}</dd>"))
        yield Row("The same, just after a record was written", changed * 1000, "ms", "none", took * 1000)

        small, large = _shown(short, "/sessions/short", 'id="e50"'), _shown(long_one, "/sessions/long", 'id="e50"')
        small()
        large()
        base, took = medians(small, large, times=15)
        work, against = f"The first screen of a session, {LINES:,} lines", f"{SHORT_LINES}"
        yield Row(work, took * 1000, "ms", against, base * 1000, at_most=3)
        whole = timed(_shown(long_one, "/sessions/long", "Page 1 of", If_None_Match='""'))
        yield Row("The rest of it, read once meanwhile", whole * 1000, "ms", "the first screen", took * 1000)
        base, took = medians(small, _shown(long_one, f"/sessions/long?page={_PAGE}", f"Page {_PAGE} of"), times=15)
        yield Row("Any page of it from then on", took * 1000, "ms", against, base * 1000, at_most=3)
        with (folder / "long/records/long.jsonl").open("ab") as record:
            record.write(last_line)
        grown = timed(_shown(long_one, "/sessions/long?page=last", ">Finished<", If_None_Match='""'))
        yield Row("Its end, once the record has grown by a line", grown * 1000, "ms", "none", took * 1000)
