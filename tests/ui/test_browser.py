"""Each view in Chromium, on sessions of the real Claude Code. The console is open while they are recorded."""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.install.sessions import bash
from tests.support.browser import in_browser
from tests.support.console import Console
from tests.support.forger import Forger
from tests.support.machine import HOME, PROJECT, Machine
from tests.support.processes import Processes

FIX, OTHER = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
HOSTILE = '<img src="http://127.0.0.1:9/a" onerror="alert(1)"><script>alert(2)</script>'
ANSWER = f"It is **fixed**.\n\n- one `thing`\n\n![chart](http://127.0.0.1:9/b) [run](javascript:alert(3)) {HOSTILE}"
STEPS = [
    [("Read", {"file_path": f"{PROJECT}/README.md"})],
    [bash("until [ -e ../go ]; do sleep 0.1; done; echo broken >&2; exit 3")],
    [("Edit", {"file_path": f"{PROJECT}/README.md", "old_string": "world", "new_string": "console"})],
    [("Agent", {"description": "Helper", "prompt": "[script:sub] help", "run_in_background": False})],
    [bash("echo shell > made.txt; cat ../secret.txt")],
    ANSWER,
]
CLAUDE = "claude", "--allowedTools", "Bash,Edit,Agent", "-p"
RENDER = """
import sys; from recorderd.audit import Demands; from recorderd.datadir.layout import DataFolder
from recorderd.ui.protocol import Question, Settings; from recorderd.ui.site import Site
data = DataFolder(); settings = Settings(str(data.root), data.root, data.journal, None, Demands(), [])
print(Site(settings, lambda results, *_: results).answer(Question(sys.argv[1], False)).html)
"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def day(browser):
    folder = Path(tempfile.mkdtemp(prefix="rd-"))
    with Machine(folder) as machine, Processes() as processes:
        console = Console(processes, env={"XDG_STATE_HOME": machine.home / ".local/state", "TZ": "Asia/Tokyo"})
        yield browser.thread.submit(record_while_watching, browser, machine, console).result()
    shutil.rmtree(folder, ignore_errors=True)


def record_while_watching(browser, machine, console):
    page, seen = browser.new_page(permissions=["clipboard-read", "clipboard-write"]), {}
    page.goto(console.link)
    seen["welcome"] = page.locator("main .empty").inner_text()
    machine.write("secret.txt", "x")
    machine.run("recorderd", "admission", "init", "--boundary")
    run = "recorderd", "run", "--journal", "--", *CLAUDE
    scripts = {"fix": STEPS, "sub": [[bash("echo from-subagent")], "Subagent done."]}
    with ThreadPoolExecutor() as pool:
        session = pool.submit(machine.run, *run, "[script:fix] Fix it", "--session-id", FIX, scripts=scripts)
        try:
            page.locator(".row", has_text=re.compile("Fix it.*Live", re.S)).locator("a.open").click(timeout=120_000)
            page.get_by_text("until [ -e ../go ]").last.wait_for()
            page.locator(".is-call summary", has_text="Read").first.click()
            seen["live"] = page.locator("main").inner_text()
        finally:
            machine.write("go", "")
        session.result()
    page.locator("#head .outcome", has_text="Finished").wait_for()
    seen["ended"] = page.locator("main").inner_text()
    page.goto("about:blank")

    machine.write("other/a.txt", "")
    machine.run(
        *run, f"[script:other] {HOSTILE}", "--session-id", OTHER, "--model", "claude-haiku-4-5", cwd=f"{HOME}/other"
    )
    points = json.loads(machine.run("recorderd", "journal", "fork", FIX, "--list", "--json").stdout)["fork_points"]
    for name in ("tried", "waiting"):
        machine.run("recorderd", "journal", "fork", FIX, "--at", points[2]["seq"], "--name", name)
    again = {"fix": [[bash("echo another-way")], "Done differently."]}
    machine.run("recorderd", "journal", "resume", "tried", "--trust", "--", *CLAUDE, scripts=again)
    logs = browser.requests, browser.complaints
    return SimpleNamespace(page=page, seen=seen, machine=machine, console=console, logs=logs)


def visit(day, url):
    day.page.goto(day.console.url + url)
    day.page.locator("main [data-title]").wait_for()
    return day.page


@in_browser
def test_an_empty_folder_teaches_and_a_live_session_appears_and_grows_by_itself(browser, day):
    assert "recorderd run --journal -- claude" in day.seen["welcome"]
    assert "New steps appear here" in day.seen["live"] and "It is fixed" not in day.seen["live"]
    assert "It is fixed" in day.seen["ended"] and "New steps appear here" not in day.seen["ended"]
    assert re.search(
        r"Read.*\n(.*\n)*?.*# demo(.*\n)*.*until", day.seen["ended"]
    )  # what the reader unfolded stays open


@in_browser
def test_the_list_is_searched_filtered_and_sorted_and_back_retraces_each_step(browser, day):
    page = visit(day, "/")
    rows = page.locator(".row")
    expect(rows).to_have_count(3)
    expect(rows.last).to_contain_text(re.compile(r"Fix it.*project.*\d\d:\d\d.* s.*6.*\$0\.0.*Finished.*outside", re.S))
    expect(rows.first).to_contain_text(f"fork of {FIX[:8]}")
    expect(page.locator("footer")).to_contain_text("Times are local (UTC+09:00)")
    page.keyboard.press("/")
    page.keyboard.type("fix IT")
    expect(rows).to_have_count(1)
    expect(page).to_have_url(f"{day.console.url}/?q=fix+IT")
    page.get_by_label("Project").select_option(label="other")
    expect(page.get_by_text("No session fits")).to_be_visible()
    page.go_back()
    expect(rows).to_have_count(1)
    expect(page.get_by_label("Search")).to_have_value("fix IT")
    expect(page.get_by_label("Project")).to_have_value("")
    page.go_back()
    expect(rows).to_have_count(3)
    page.get_by_role("link", name="Calls", exact=True).click()
    expect(rows.locator(".calls-column")).to_have_text(["6", "1", "0"])
    for key in "jjk":
        page.keyboard.press(key)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{day.console.url}/sessions/{FIX}")
    expect(visit(day, "/?path=made.txt&when=today").locator(".row")).to_have_count(1)


@in_browser
def test_the_charts_split_by_project_and_model_and_lead_to_their_sessions(browser, day):
    page = visit(day, "/charts")
    expect(page.locator(".legend li")).to_have_text(["project", "other"])
    page.get_by_role("link", name="By model").click()
    expect(page.locator(".legend li").last).to_have_text("claude-haiku-4-5")
    assert page.locator("#cost_usd .series-0").first.bounding_box()["height"] > 10
    page.locator("#outside svg a").first.click()
    expect(page).to_have_url(re.compile(r"/\?when=[\d-]+&verdict=outside$"))
    expect(page.locator(".row").last).to_contain_text("Fix it")


@in_browser
def test_a_transcript_has_markdown_diffs_a_folded_subagent_observations_and_costs(browser, day):
    page = visit(day, f"/sessions/{FIX}")
    expect(page.locator(".is-answer strong")).to_have_text("fixed")
    expect(page.locator(".is-prompt .proof").first).to_have_text("proven")
    expect(page.locator(".diff .added").first).to_have_text("+hello console")
    expect(page.locator(".went-outside .seen").first).to_contain_text(f"{HOME}/secret.txt")
    expect(page.locator(".turn-head").last).to_contain_text(re.compile(r"tokens in.*\$0\.0", re.S))
    expect(page.locator(".nested")).to_contain_text("from-subagent")
    expect(page.locator(".nested")).to_be_hidden()

    page.set_viewport_size({"width": 1280, "height": 400})
    page.locator("#notable-outside a").last.click()
    expect(page.locator(".went-outside:focus")).to_be_in_viewport()
    top = page.evaluate("scrollY")
    page.keyboard.press("3")
    expect(page.locator(".gates")).to_contain_text("Each line is signed by that key")
    expect(page.locator("#evidence-view")).to_contain_text(
        re.compile("Not checked.*no key was pinned.*Seen from outside", re.S)
    )
    page.go_back()
    expect(page.locator(".went-outside").first).to_be_in_viewport()
    assert top > 0 and abs(page.evaluate("scrollY") - top) < 2


@in_browser
def test_the_changes_are_those_of_tools_and_commands_and_the_copied_commands_work(browser, day):
    def copied(where):
        where.get_by_role("button", name="Copy").click()
        expect(page.locator(".copied").first).to_be_visible()
        command = page.evaluate("navigator.clipboard.readText()").replace(str(day.machine.home), HOME)
        return day.machine.run("sh", "-c", command, cwd=HOME).stdout

    page = visit(day, f"/sessions/{FIX}/changes")
    expect(page.locator(".entry summary")).to_have_text([re.compile(f"{n}.*vouched for") for n in ("README", "made")])
    assert "+shell" in copied(page.locator("#changes-view"))
    visit(day, f"/sessions/{FIX}").locator(".has-failed .own-page").click()
    copied(page.locator("#disclose .command-line").first)
    assert "exit 3" in next(day.machine.home.glob("disclosure-*.json")).read_text()
    assert FIX[:8] in copied(page.locator("#fork"))
    page.get_by_role("button", name="Commands").click()
    copied(page.locator("#commands .command-line", has_text="export"))
    assert (day.machine.home / "export.zip").exists()


@in_browser
def test_a_fork_stands_beside_its_parent_from_where_they_part(browser, day):
    page = visit(day, f"/sessions/{FIX}/forks")
    parent, fork = page.locator("#parent"), page.locator("#fork")
    expect(parent.locator(".entry").first).to_contain_text("hello console")
    expect(parent.locator(".differs")).to_contain_text("Edit")
    expect(fork.locator(".differs")).to_contain_text("another-way")
    assert parent.bounding_box()["y"] == fork.bounding_box()["y"]
    fork.locator("h2 a").click()
    expect(page.locator("#head .facts div").last).to_contain_text(f"A fork of{FIX[:8]}")
    page.keyboard.press("4")
    expect(parent).to_contain_text("hello console")
    expect(visit(day, f"/sessions/{OTHER}/forks").get_by_text("No forks")).to_be_visible()
    # Only there are the forks' folders where the journal says.
    inside = day.machine.run(sys.executable, "-c", RENDER, f"/sessions/{FIX}/forks").stdout
    assert ">tried</a>" in inside and re.search("has not run yet.*journal resume /.*/waiting", inside)


@in_browser
def test_every_view_fits_a_dark_phone_and_an_agents_text_stays_text(browser, day):
    page, (requests, complaints) = day.page, day.logs
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    tabs = (f"/sessions/{FIX}{tab}" for tab in ("", "?entry=3", "/changes", "/evidence", "/forks"))
    for url in ("/", "/charts", f"/sessions/{OTHER}", *tabs):
        visit(day, url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
        assert page.locator("main :is(img, script, [href^=javascript])").count() == 0
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(19, 23, 29)"
    expect(visit(day, "/").locator(".row", has_text=HOSTILE).locator(".tag")).to_be_visible()
    page.set_viewport_size({"width": 1280, "height": 720})
    assert [url for url in requests if not url.startswith(f"{day.console.url}/")] == complaints == []
    token = page.evaluate("localStorage.token")
    assert token and not any(token in url for url in requests) and page.context.cookies() == []


@in_browser
def test_an_edit_of_the_journal_or_the_record_turns_an_open_page_red(browser, day):
    page = visit(day, f"/sessions/{OTHER}")
    for file, (old, new), sign in (
        (day.machine.data / f"journal/{OTHER}.jsonl", (b"alert(2)", b"alert(5)"), ".proof.bad:visible"),
        (day.machine.data / f"records/{OTHER}.jsonl", (b'"Stop"', b'"Stap"'), "#alarm"),
    ):
        expect(page.locator(sign)).to_have_count(0)
        file.write_bytes((before := file.read_bytes()).replace(old, new))
        expect(page.locator(sign).first).to_be_visible()
        assert sign != "#alarm" or page.locator(":is(.proof, .tag).good:visible").count() == 0
        file.write_bytes(before)
        expect(page.locator(sign)).to_have_count(0)


@in_browser
def test_a_long_check_shows_progress_a_spent_link_is_locked_and_a_stopped_console_says_so(browser, processes, folder):
    for number in range(30):
        Forger(f"s{number}").close().save(folder / "records")
    hold = "import time, recorderd.fleet.index.update as u; c = u._check\n"
    hold += (
        f"def held(*a):\n import os\n while not os.path.exists('{folder}/go'): time.sleep(0.05)\n yield from c(*a)\n"
    )
    (folder / "sitecustomize.py").write_text(f"{hold}u._check = held")
    console = Console(processes, folder / "records", env={"PYTHONPATH": folder})
    page = browser.new_page()
    page.goto(console.link)
    expect(page.locator("#notice")).to_have_text("Indexing: 0 of 30 records")
    assert page.url == f"{console.url}/"
    (folder / "go").touch()
    expect(page.locator(".row")).to_have_count(30)
    expect(page.locator("#notice")).to_be_hidden()

    stranger = browser.new_page()
    stranger.goto(console.link)
    expect(stranger.locator("h1")).to_have_text("Open the console from its link")
    stranger.close()
    os.kill(console.process.pid, signal.SIGTERM)
    expect(page.locator("#notice")).to_contain_text("The console has stopped")
    page.close()
