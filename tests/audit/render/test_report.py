"""The report in a real Chromium."""

import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest

from recorderd_format import names
from tests.audit.support import SECRET, observed_day
from tests.support import need
from tests.support.forger import FINGERPRINT_KEY, OBSERVED_POLICY, POLICY, BoundaryForger, Forger

HOSTILE = "</template></script><img src=x onerror='window.ran=1'><script>window.ran=1</script>\"'{{7*7}}\u202e"
RED = "rgb(168, 33, 26)"


class Browser:
    """On a thread of its own, since Playwright keeps an event loop running that other tests would trip over."""

    def __init__(self):
        self.thread = ThreadPoolExecutor(1)
        self.thread.submit(self._start).result()

    def _start(self):
        from playwright.sync_api import sync_playwright

        self._playwright = sync_playwright().start()
        self._chromium = self._playwright.chromium.launch(executable_path=shutil.which("chromium"))

    def open(self, path, **options):
        page, self.requests, self.complaints = self._chromium.new_page(offline=True, **options), [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.goto(path.as_uri())
        assert (self.requests, self.complaints) == ([path.as_uri()], [])
        return page

    def stop(self):
        self.thread.submit(lambda: (self._chromium.close(), self._playwright.stop())).result()
        self.thread.shutdown()


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    started = Browser()
    yield started
    started.stop()


def in_browser(test):
    @wraps(test)
    def run(**fixtures):
        fixtures["browser"].thread.submit(test, **fixtures).result()

    return run


@pytest.fixture
def report(folder, cli):
    def run(*args, status=0):
        assert cli("report", *args, "-o", folder / "report.html").exit_code == status
        return folder / "report.html"

    return run


def colour(page, selector):
    return page.locator(selector).evaluate("element => getComputedStyle(element).backgroundColor")


def rows(page):
    return page.locator(".steps tbody tr")


@in_browser
def test_an_intact_record_says_what_it_rests_on_and_how_to_repeat_it(browser, report, folder, strict, authority, cli):
    path = report(Forger().work().witnessed().stamped(authority).save(folder), *strict, "--witness-token", "secret-1")
    page = browser.open(path)
    assert page.inner_text("h1") == "This record is intact"
    assert page.locator(".keys .tag").all_inner_texts() == ["pinned", "pinned", "trusted"]
    assert "cut short" in page.inner_text("main") and "secret-1" not in path.read_text()
    assert page.locator("svg .covered").count() == 2
    command = shlex.split(page.inner_text(".command"))
    assert "--strict" in command and cli(*command[1:]).exit_code == 0
    assert colour(page, "body") != colour(browser.open(path, color_scheme="dark"), "body")


@in_browser
def test_calls_outside_stand_out_and_the_filter_works_by_keyboard(browser, report, folder):
    forger = Forger()
    for number in range(250):
        forger.call(paths=[f"src/{number}.py"])
    page = browser.open(report(forger.call(paths=["/etc/passwd"]).close().save(folder)))
    assert "1 call went outside" in page.inner_text("h1")
    assert page.locator(".scope .warn").all_inner_texts() == ["outside /etc/passwd"]
    assert (page.locator("svg .outside").count(), rows(page).count()) == (1, 100)
    page.keyboard.press("Tab")
    page.keyboard.type("READ src/24")
    assert rows(page).count() == 11
    page.fill("input", "")
    page.select_option("select", label="Calls outside")
    assert rows(page).count() == 1 and "/etc/passwd" in rows(page).inner_text()
    page.select_option("select", label="Everything")
    page.get_by_text("Later", exact=True).focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert page.inner_text("[role=status]") == "Steps 201 to 255 of 255"
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert rows(page).count() == 255


@in_browser
def test_a_tampered_record_looks_failed_and_shows_the_line(browser, report, folder):
    forger = Forger().work()
    forger.raws[4] = forger.raws[4].replace(b"a.py", b"b.py")
    path = report(forger.save(folder), status=1)
    for options in ({}, {"color_scheme": "dark"}):
        page = browser.open(path, **options)
        assert page.inner_text("h1").startswith("FAILED") and colour(page, "#verdict") == RED
    assert json.loads(page.inner_text("pre.line")) == forger.line(4)
    assert page.inner_text("tr.broken td").strip() == "4, 5"


@in_browser
def test_one_failed_record_fails_a_page_of_several(browser, report, folder):
    Forger("good").work().save(folder / "records")
    (folder / "records/empty.jsonl").touch()
    page = browser.open(report(folder / "records", status=1))
    assert page.inner_text("h1") == "FAILED: 1 of 2 records did not pass"
    assert page.locator("article").count() == 2


@in_browser
def test_an_agents_text_stays_text_even_without_the_pages_policy(browser, report, folder, cli):
    forger = Forger(HOSTILE, policy={**POLICY, "labels": {HOSTILE: HOSTILE}, "hosts": [HOSTILE]})
    forger.call(HOSTILE, input=HOSTILE)
    for _ in range(60):
        forger.call(HOSTILE, paths=[HOSTILE], hosts=[HOSTILE], agent={"id": HOSTILE, "type": HOSTILE}, model=HOSTILE)
        forger.add(HOSTILE)
    record = forger.save(folder, "<img src=x>")
    (folder / "key").write_text(FINGERPRINT_KEY.hex())
    (folder / "value").write_text(HOSTILE)
    value = "--text", "--value", folder / "value", "--fingerprint-key", folder / "key"
    cli("reveal", record, "--seq", 2, *value, "-o", folder / "d.json")
    page = browser.open(report(record, "--disclosure", folder / "d.json"), bypass_csp=True)
    spelt = HOSTILE.replace("\u202e", r"\u202e")
    assert page.inner_text(".value code") == spelt
    page.get_by_text("Later", exact=True).click()
    assert spelt in rows(page).last.inner_text() and "\u202e" not in page.content()
    assert (page.evaluate("window.ran"), page.locator("img").count(), len(browser.requests)) == (None, 0, 1)


@in_browser
def test_observations_stand_under_their_call_and_those_outside_lead_the_page(browser, report, folder):
    page = browser.open(report(observed_day(folder / "records").parent))
    assert page.inner_text("h1") == "This record is intact, and 2 observations went outside what was allowed"
    texts = [" ".join(text.split()) for text in rows(page).all_inner_texts()]
    [bash] = [number for number, text in enumerate(texts) if "Bash" in text]
    assert texts[bash + 1].endswith("Observed read build.sh")
    assert texts[bash + 2].endswith(f"outside read {SECRET} not named by the call")
    assert "Sensor seccomp" in page.inner_text(".boundary") and "/usr/**" in page.inner_text(".boundary")
    page.select_option(".steps select", ".beyond")
    assert rows(page).count() == 2


@in_browser
def test_a_crowd_of_observations_inside_pushes_none_outside_off_the_page(browser, report, folder):
    agent = (boundary := BoundaryForger()).begin().ask("Bash")
    boundary.saw("read", *(f"src/{number}" for number in range(500)), f"/<img src=x>{HOSTILE}", at=agent)
    boundary.end(agent.answer().close()).save(folder / "records")
    page = browser.open(report(agent.save(folder / "records")))
    assert "<img src=x>" in page.inner_text(".steps .beyond") and "and 450 more" in page.inner_text(".steps")


@in_browser
def test_the_page_of_an_unobserved_session_says_so_first(browser, report, folder):
    record = Forger(policy=OBSERVED_POLICY, labels={names.UNOBSERVED: True}).work().save(folder / "records")
    assert "not observed" in browser.open(report(record)).inner_text("h1")
