"""A real Chromium."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import wraps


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
        page = self.new_page(offline=True, **options)
        page.goto(path.as_uri())
        assert (self.requests, self.complaints) == ([path.as_uri()], [])
        return page

    def new_page(self, **options):
        page, self.requests, self.complaints = self._chromium.new_page(**options), [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        return page

    def stop(self):
        self.thread.submit(lambda: (self._chromium.close(), self._playwright.stop())).result()
        self.thread.shutdown()


def in_browser(test):
    @wraps(test)
    def run(**fixtures):
        fixtures["browser"].thread.submit(test, **fixtures).result()

    return run


def greens(page):
    return page.evaluate("""() => [...document.querySelectorAll("main *")].filter((element) => {
        const style = getComputedStyle(element);
        return ["color", "backgroundColor", "fill", "borderLeftColor"].some((name) => {
            const [red, green, blue] = style[name].match(/\\d+/g)?.map(Number) ?? [0, 0, 0];
            return green > red + 10 && green > blue + 5;
        });
    }).length""")
