"""What the views say, asked of the worker's `Site` in this process."""

import html
import os
import re
import shutil
import time
from datetime import date, datetime, timedelta

import pytest

from recorderd.audit import Demands
from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd.audit.verify import gates, verifier
from recorderd.fleet.index import cache, index
from recorderd.ui import words
from recorderd.ui.protocol import Question, Settings
from recorderd.ui.site import Site
from recorderd_format import limits, names
from tests.support import RECORDERD, run
from tests.support.forger import RECORDER, BoundaryForger, Forger


class Reader:
    def __init__(self, source):
        self.progress = []
        settings = Settings(str(source), source / "data", source / "journal", None, Demands(), [])
        self.site = Site(settings, lambda results, *told: self.progress.append(told) or results)

    def __call__(self, url, status=200, *, poll=False):
        self.page = self.site.answer(Question(url, poll))
        assert self.page.status == status, self.page.html
        return self.page.html

    def settle(self):
        """Until the kernel's word is all that it goes by."""
        time.sleep(0.05)
        self("/"), self("/"), self("/")
        return self

    def links(self, url="/"):
        return [html.unescape(link) for link in re.findall(r'<a class="open[^>]* href="([^"]+)"', self(url))]

    def ids(self, url):
        return [link.rpartition("/")[2] for link in self.links(url)]


@pytest.fixture
def records(folder):
    (made := folder / "records").mkdir()
    return made


def edit(path):
    """Its size and its time stay as they were."""
    before = path.stat()
    with path.open("r+b") as file:
        data = file.read().replace(b"a.py", b"b.py")
        file.seek(0)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def spend(records, name, day, model, tokens, outside=0):
    at_ms = int(datetime.combine(day, datetime.min.time()).timestamp() * 1000) + 1_800_000
    agent = (boundary := BoundaryForger(name, at_ms=at_ms)).begin(name)
    boundary.add(names.SENSOR_STARTED, labels={names.SENSOR: "gateway", names.KINDS: names.MODELS})
    used = {**dict.fromkeys(names.TOKENS.values(), 0), names.TOKENS["output_tokens"]: tokens}
    boundary.add(names.MODEL_CALL, labels={names.MODEL: model, names.PROVIDER: "anthropic", **used}).save(records)
    for _ in range(outside):
        agent.call("Read", paths=["/etc/passwd"])
    agent.save(records)


def test_an_unchanged_folder_is_not_scanned_and_any_edit_shows_in_the_very_next_view(records, folder, monkeypatch):
    files = {name: Forger(name).work().witnessed().save(records / "deep") for name in ("a", "b", "c")}
    os.link(files["b"], folder / "link")
    read, scans, update = Reader(records).settle(), [], index.update
    monkeypatch.setattr(index, "update", lambda *args: scans.append(1) or update(*args))
    assert "FAILED" not in read("/sessions/a") + read("/sessions/b") and not scans

    edit(files["a"])
    assert read.ids("/?verdict=failed") == ["a"] and "1 record failed the check" in read("/?q=nothing")
    read.settle()
    edit(folder / "link")  # of which the folder's watch hears nothing
    assert "FAILED" in read("/sessions/b")
    read.settle()
    files["c"].with_name("c.witness.jsonl").write_text("{}\n")
    assert "FAILED" in read("/sessions/c/evidence")

    read.settle()
    Forger("d").work().save(records / "new/er")
    files["a"].unlink()
    assert sorted(read.ids("/")) == ["b", "c", "d"] and "may have been archived" in read("/sessions/a", 404)
    read.settle()
    shutil.rmtree(cache.cache_folder())
    assert sorted(read.ids("/")) == ["b", "c", "d"]
    records.rename(folder / "old")
    Forger("e").work().save(records)
    assert read.ids("/") == ["e"]


def test_an_open_page_finds_an_edit_that_no_watch_and_no_row_tells_of(records, folder, monkeypatch):
    monkeypatch.setattr(limits, "CONSOLE_SCAN_SECONDS", 0)
    monkeypatch.setattr("recorderd.ui.library._SCANS_APART", 0)
    os.link(Forger("a").work().save(records), folder / "link")
    read = Reader(records).settle()
    edit(folder / "link")
    assert "1 record failed the check" in read("/?q=nothing", poll=True)


def test_both_of_two_diverging_copies_are_marked_and_each_has_its_own_address(records):
    honest = Forger("s").work()
    honest.save(records / "one"), Forger("s", at_ms=1_700_000_000_000).work().save(records / "two")
    read = Reader(records)
    links = read.links("/?verdict=contradicted")
    assert len(set(links)) == 2 and read.links("/?verdict=intact") == []
    for link in links:
        page = read(link.replace("?", "/evidence?"))
        assert "CONTRADICTED by another record" in page and "Another copy" in page and "INTACT" not in page


def test_a_session_in_two_records_links_each_to_the_other_with_its_verdict(records):
    Forger("s", at_ms=1000).work().save(records), Forger("s2").work().save(records)
    Forger("s~2").call(paths=["/etc/passwd"]).close().save(records)
    read = Reader(records)
    assert re.search('Goes on in</dt><dd><a href="/sessions/s~2">part 2.*1 outside', read("/sessions/s"), re.S)
    assert 'Follows</dt><dd><a href="/sessions/s">' in read("/sessions/s~2") and "Follows" not in read("/sessions/s2")


def test_every_view_opens_for_a_record_with_any_id_or_date_and_for_files_that_are_no_records(records):
    for number, name in enumerate(("..", "a/b?c#d", "<b>é", "%41")):
        Forger(name).work().save(records, f"odd{number}")
    Forger("ancient", at_ms=-86_400_000).work().save(records)
    Forger("future", at_ms=253_402_300_000_000).work().save(records)
    Forger("cut").ask().save(records)
    BoundaryForger("alone").save(records)
    (records / "torn.jsonl").write_bytes(b"".join(Forger("torn").raws)[:-900] + b"\n")
    read = Reader(records)
    links = read.links()
    assert len(links) >= 8 and "Cost by day" in read("/charts")
    for link in links:
        path, mark, query = link.partition("?")
        assert path.count("/") == 2
        for tab in ("", "/changes", "/evidence", "/forks"):
            assert "<b>é" not in read(path + tab + mark + query)


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/?page=x", 400),
        ("/?sort=name;--", 400),
        ("/?when=0001-01-01", 400),
        ("/?verdict=fine", 400),
        ("/?page=999999&q=%ff%00'&project=[&path=**/[&label==", 200),
        ("/charts?when=9000-01-01&by=model", 200),
        ("/sessions/s1?line=999999&page=0", 200),
        ("/sessions/s1?entry=999", 404),
        ("/sessions/!ff", 404),
        ("/elsewhere", 404),
    ],
)
def test_a_mistyped_address_gets_a_page_that_says_so(records, url, status):
    Forger().work().save(records)
    assert "data-title" in Reader(records)(url, status)


def test_days_are_local_and_the_charts_add_up_by_day_and_model(records, monkeypatch, request):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    time.tzset()
    first = date(2026, 3, 3)  # each starts at 00:30 there, which is the day before in UTC
    spend(records, "a", first, "claude-sonnet-4-5", 100_000, outside=2)
    spend(records, "b", first, "claude-haiku-4-5", 100_000)
    spend(records, "c", first + timedelta(2), "claude-sonnet-4-5", 200_000, outside=1)
    Forger("old", at_ms=1_000_000_000_000).work().save(records)
    Forger("now").work().save(records)
    read = Reader(records)
    assert read.ids(f"/?when={first}&sort=cost") == ["a", "b"] and "00:30" in read.page.html
    assert "Times are local (UTC+05:30)" in read.page.html and "00:30:00" in read("/sessions/a")
    assert "now" not in read.ids("/?when=2026-03-02") and read.ids("/?when=7d") == ["now"]

    def bars(url):
        return [html.unescape(text).split("\n") for text in re.findall("<title>(.*?)</title>", read(url))]

    early, late = words.day_name(first), words.day_name(first + timedelta(2))
    assert bars("/charts?by=model&q=claude") == [
        [f"{early}: $2.00", "claude-sonnet-4-5: $1.50", "claude-haiku-4-5: $0.50"],
        [f"{late}: $3.00", "claude-sonnet-4-5: $3.00"],
        [f"{early}: 2", "claude-sonnet-4-5: 2"],
        [f"{late}: 1", "claude-sonnet-4-5: 1"],
    ]
    assert "leave out 4 sessions of other days" in read("/charts")


def test_a_long_session_shows_its_start_at_once_and_then_every_page(records, monkeypatch):
    monkeypatch.setattr(limits, "CONSOLE_QUICK_STEPS", 200)
    forger = Forger("long")
    for number in range(330):
        forger.call(paths=[f"src/{number}.py"], failed=number == 250)
    forger.close().save(records)
    read = Reader(records)
    assert "src/0.py" in (opening := read("/sessions/long")) and "Reading the rest" in opening
    assert read.page.poll_seconds == 0 and "Page 1 of 4" in read("/sessions/long", poll=True)
    (jump,) = re.findall(r'<li><a href="([^"#]+)#e', read.page.html)
    assert "has-failed" in read(jump) and "has-failed" in read("/sessions/long?line=502")
    pages = "".join(read(f"/sessions/long?page={page}").partition('id="entries"')[2] for page in (1, 2, 3, 4))
    assert re.findall(r"src/(\d+)\.py", pages) == [*map(str, range(330))]
    assert "src/329.py" in read("/sessions/long?page=last") and "recorderd install claude --journal" in opening


def test_a_record_that_grows_has_only_its_new_lines_checked_and_an_edit_of_an_old_one_still_fails(folder, monkeypatch):
    def check_lines(header, demands, batch, **options):
        starts.append(batch.start)
        return gates.check_lines(header, demands, batch, **options)

    monkeypatch.setattr(verifier, "check_lines", check_lines)
    forger, starts = Forger("long"), []
    for _ in range(70):
        forger.call(prompt_id="x" * 4000)
    read = Reader(forger.save(folder / "records").parent).settle()
    assert len(set(starts)) == 3
    last, starts[:] = max(starts), []
    forger.call(paths=["/etc/passwd"]).save(folder / "records")
    assert "1 outside" in read("/") and "<dd>71</dd>" in read("/") and starts[0] == last == min(starts)
    forger.raws[4] = forger.raws[4].replace(b"Read", b"Edit")
    forger.save(folder / "records")
    assert 'class="tag bad">FAILED' in read("/")


def test_an_archive_is_listed_by_pages_with_progress_and_read_like_a_folder(folder):
    (pack := folder / "archive" / pack_name(RECORDER.key_id, 0, "a" * 36)).parent.mkdir(parents=True)
    with pack.open("wb") as file:
        write_pack(file, [(f"s{n}.jsonl", b"".join(Forger(f"s{n}", at_ms=n * 1000).close().raws)) for n in range(60)])
    for source in (folder / "archive", pack):
        read = Reader(source)
        assert read.ids("/") + read.ids("/?page=2") == [f"s{n}" for n in reversed(range(60))]
        assert read.progress[0] == (60, "Indexing") and "INTACT" in read("/sessions/s7/evidence")


@pytest.mark.parametrize(
    "name", ["it's $(touch made) `touch made` *", "two\nlines\x1b[201~\udcff"], ids=["shell", "controls"]
)
def test_a_copied_command_runs_as_it_is_whatever_the_folder_is_called(folder, name):
    Forger().work().save(folder / name)
    verify, *_ = map(html.unescape, re.findall('data-copy="([^"]+)"', Reader(folder / name)("/sessions/s1")))
    done = run("bash", "-c", verify, cwd=folder, env={"PATH": f"{RECORDERD.parent}:{os.environ['PATH']}"})
    assert verify.isprintable() and "INTACT" in done.stdout and not (folder / "made").exists()
