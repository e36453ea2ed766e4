"""The transcript in a report, in Chromium."""

import pytest

from tests.audit.transcript.support import bash, call, event, prompt, stop
from tests.support.browser import in_browser

HOSTILE = (
    "<script>document.title='owned'</script> <img src=x onerror=alert(1)> </pre></details></div> {{ 7*7 }}\n\n"
    "![pixel](http://127.0.0.1:9/p.png) ![](data:image/png;base64,AA) [a](javascript:alert(1)) [b](JaVa&#83;cript:x)\n"
    '[c](data:text/html,x) [d](/api) <javascript:x> [e](//127.0.0.1:9) [ok](https://example.org/"onclick=x)\n\n'
    "[hidden]: https://example.org 'unseen words'\n\n# Verdict\n\n| a |\n|--:|\n| &#x202e; \u202e \x1b[31m \ud800 |\n\n"
    + "w"
    * 400
)


@pytest.fixture
def page_of(hooked, cli, folder):
    def write(*events):
        hooked.send(*events)
        assert cli("report", hooked.record, *hooked.flags, "-o", folder / "page.html").exit_code == 0
        return folder / "page.html"

    return write


@in_browser
def test_hostile_text_stays_text_and_fetches_nothing_even_on_a_dark_phone(page_of, browser):
    edit = call("Edit", {"file_path": HOSTILE, "old_string": HOSTILE, "new_string": "x", HOSTILE: 1}, HOSTILE)
    inner = bash(HOSTILE, HOSTILE, agent_id="a", agent_type="<b>x</b>")
    path = page_of(prompt(HOSTILE), *edit, *inner, event("StopFailure", error=HOSTILE), stop(">" * 50 + " deep words"))
    page = browser.open(path, viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.get_by_role("button", name="Open all").click()

    text, transcript = page.text_content(".transcript"), page.locator(".transcript")
    assert transcript.locator("script, img, h1, h2, [style], [onclick], [onerror]").count() == 0
    links = transcript.locator(".prose a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://example.org/%22onclick=x"]
    for words in (
        "<script>document.title",
        "image, not fetched: pixel http://127",
        "unseen words",
        "deep words",
        "{{ 7*7",
    ):
        assert words in text
    assert not {"\u202e", "\x1b"} & set(text)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.querySelector('.is-prompt')).backgroundColor") == "rgb(24, 37, 58)"
    assert (browser.requests, browser.complaints, "owned" in page.title()) == ([path.as_uri()], [], False)


@in_browser
def test_long_values_and_subagents_fold_and_the_keyboard_and_print_reach_all(page_of, browser):
    output = "\n".join(f"\x1b[1;32mline {n}\x1b[0m" for n in range(900))
    asked, outcome = call("Agent", {"description": "Look"}, "Found.")
    inner = call("Bash", {"command": "false"}, "Exit code 1", failed=True, agent_id="a", agent_type="explorer")
    path = page_of(prompt("**One**"), *bash("seq", output), asked, *inner, outcome, stop("Done."), prompt("Two"))
    page = browser.open(path)

    def focused(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate("document.activeElement.id")

    assert path.stat().st_mode & 0o777 == 0o600
    assert page.locator(".holds-content").bounding_box()["y"] < page.locator("#verdict").bounding_box()["y"]
    page.get_by_role("link", name="Go to the transcript").click()
    assert [focused("j"), focused("j"), focused("j"), focused("j")] == ["r1e0", "r1e1", "r1e2", "r1e4"]
    assert focused("p", "j") == "r1e1"
    page.get_by_text("line 899").wait_for()
    assert page.get_by_text("line 450").is_hidden() and page.get_by_text("Exit code 1").is_hidden()
    assert "".join(page.locator("#r1e1 pre.output").all_text_contents()).count("line ") == 900
    assert "[1;32m" not in page.text_content(".transcript") and page.text_content(".prose strong") == "One"
    assert focused("e") == "r1e3"
    page.get_by_text("Exit code 1").wait_for()
    assert (focused("o"), page.get_by_text("Exit code 1").is_hidden(), focused("n")) == ("r1e3", True, "r1e5")

    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.get_by_text("line 450").is_visible() and page.get_by_text("Exit code 1").is_visible()
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.get_by_text("line 450").is_hidden()


def test_a_report_holds_no_content_unless_asked_and_names_a_missing_journal(hooked, cli, folder):
    hooked.send(prompt("Private words"))
    hooked.send(prompt("Others"), session="t")
    (hooked.traces / "t.jsonl").unlink()
    page = "-o", folder / "page.html"

    assert cli("report", hooked.record, *page).exit_code == 0
    assert "Private words" not in page[1].read_text() and "holds content" not in page[1].read_text()
    done = cli("report", hooked.daemon.records, *hooked.flags, *page)
    assert "no transcript for 1 record" in done.stderr and "Private words" in page[1].read_text()
    assert page[1].stat().st_mode & 0o777 == 0o600
    done = cli("report", hooked.daemon.record("t"), *hooked.flags, *page)
    assert done.exit_code == 2 and "holds no journal of the session t" in done.stderr
