"""The report in a real Chromium."""

import json
import shlex

from recorderd_format import names
from tests.audit.support import SECRET, observed_day
from tests.support.browser import greens, in_browser
from tests.support.forger import FINGERPRINT_KEY, OBSERVED_POLICY, POLICY, BoundaryForger, Forger

HOSTILE = "</template></script><img src=x onerror='window.ran=1'><script>window.ran=1</script>\"'{{7*7}}\u202e"
RED = "rgb(168, 33, 26)"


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
    page.keyboard.press("Tab")  # the banner's link
    page.keyboard.press("Tab")
    page.keyboard.type("READ src/24")
    assert rows(page).count() == 11
    page.fill("input", "")
    page.select_option("[name=show]", label="Calls outside")
    assert rows(page).count() == 1 and "/etc/passwd" in rows(page).inner_text()
    page.select_option("[name=show]", label="Everything")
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
    page.select_option("[name=show]", ".beyond")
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
    Forger("s2").work().save(record.parent)
    assert "2 records are intact but 1 record is not observed" in report(record.parent).read_text()


@in_browser
def test_a_rebuilt_record_shows_no_green_and_no_check_claims_that_nothing_was_removed(
    browser, report, folder, strict, authority
):
    honest = Forger().work().witnessed().stamped(authority)
    assert greens(browser.open(report(honest.save(folder / "honest"), *strict)))
    forged = honest.rebuilt(lambda lines: lines.pop(8))
    forged.statements = honest.statements
    page = browser.open(report(forged.save(folder), *strict, status=1))
    assert page.locator(".gates .PASS").count() > 5 and "removed" not in page.inner_text(".gates")
    assert not greens(page)


@in_browser
def test_both_of_two_diverging_copies_are_marked_with_the_line_where_they_part(browser, report, folder, cli):
    honest = Forger().work()
    files = honest.save(folder / "records/a"), honest.rebuilt(lambda lines: lines.pop(8)).save(folder / "records/b")
    page = browser.open(report(folder / "records", status=1))
    assert page.locator(".sessions .tag").all_inner_texts() == ["contradicted"] * 2 and not greens(page)
    for said in (*page.locator("article header").all_inner_texts(), cli("verify", folder / "records").output):
        assert all(word in said for word in (*map(str, files), "from line 8 on", "--ask-witness"))
    assert page.locator("tr.broken").count() == 2


@in_browser
def test_a_record_that_was_cut_off_says_so_in_every_headline(browser, report, folder, cli):
    record = Forger().call(paths=["a.py"]).save(folder / "records")
    page = browser.open(report(record))
    assert page.inner_text("h1") == "This record is intact but not closed"
    assert "warn" in page.get_attribute("#verdict", "class") and "No reported call" not in page.inner_text("#verdict")
    assert cli("verify", record).output.splitlines()[0].endswith("INTACT but NOT CLOSED")
    assert cli("verify", record.parent).output.splitlines()[0].endswith("; 1 NOT CLOSED")


@in_browser
def test_a_failed_folder_gives_verifys_totals_and_the_worst_sessions_first(browser, report, folder, cli):
    Forger("a-good").work().save(folder / "records")
    Forger("b-open").call().save(folder / "records")
    Forger("c-outside").call(paths=["/etc/passwd"]).close().save(folder / "records")
    edited = Forger("d-edited").work()
    edited.raws[4] = edited.raws[4].replace(b"a.py", b"b.py")
    edited.save(folder / "records")
    page = browser.open(report(folder / "records", status=1))
    assert page.locator(".sessions .tag").all_inner_texts() == ["FAILED", "outside", "not closed", "intact"]
    said, totals = cli("verify", folder / "records").output, page.inner_text(".totals").splitlines()
    assert len(totals) > 4 and all(line in said for line in totals)


@in_browser
def test_tools_and_paths_are_found_exactly_and_the_filter_holds_after_back(browser, report, folder):
    forger = Forger().call("Edit", paths=["src/a.py"]).call("NotebookEdit", paths=["src/a.pyc"])
    page = browser.open(report(forger.call("Read", paths=["Edit.md"]).close().save(folder)))
    page.fill("[name=named]", "src/a.py")
    assert rows(page).count() == 1 and page.locator("datalist option").count() == 2
    page.fill("[name=named]", "src")
    assert rows(page).count() == 2
    page.fill("[name=named]", "")
    page.select_option("[name=tool]", label="Edit (1)")
    assert rows(page).count() == 1
    page.goto("about:blank")
    page.go_back()
    page.get_by_text("Steps 1 to 1 of 1 that match, of 7 in all (Tool: Edit)").wait_for()
    assert page.input_value("[name=tool]") == "Edit" and rows(page).count() == 1


@in_browser
def test_a_proven_value_keeps_its_layout_and_all_of_it_can_be_read(browser, report, folder, cli):
    code = "def f():\n\tif x:\n        return  1\n" * 300 + "the end"
    record = Forger().call("Write", input={"content": code}).close().save(folder)
    (folder / "key").write_text(FINGERPRINT_KEY.hex())
    (folder / "value").write_text(json.dumps({"content": code}))
    value = "--value", folder / "value", "--fingerprint-key", folder / "key"
    cli("reveal", record, "--seq", 2, *value, "-o", folder / "d.json")
    page = browser.open(report(record, "--disclosure", folder / "d.json"))
    assert code[:100] in page.inner_text(".value.proven") and "the end" not in page.inner_text(".value")
    page.click(".value summary")
    assert page.inner_text(".value details code") == code and page.is_hidden(".value .start")


@in_browser
def test_the_banner_leads_to_rows_far_down_which_print_and_fit_a_phone(browser, report, folder):
    forger = Forger()
    for _ in range(2050):
        forger.add(names.STOP)
    forger.call(paths=["/etc/passwd"]).ask("Bash").close()
    forger.raws[2040] = forger.raws[2040].replace(b"Stop", b"Spot")
    page = browser.open(report(forger.save(folder), status=1), viewport={"width": 360, "height": 700})
    assert "does not show that the call did not run" in page.inner_text("main")
    page.click("text=Show line 2,040")
    assert 0 < page.locator("tr.broken").bounding_box()["y"] < 700
    page.click("text=Show what went outside")
    assert page.inner_text("[role=status]").endswith("(Show: Calls outside)")
    for cell in (".result", ".beyond"):
        box = page.locator(f".steps {cell}").bounding_box()
        assert box["x"] + box["width"] <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.select_option("[name=show]", "")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert (rows(page).count(), page.locator("tr.broken").count(), page.locator(".beyond").count()) == (2056, 1, 1)
