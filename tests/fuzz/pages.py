"""What becomes a page: an agent's Markdown and edits, and the console's URLs."""

from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

from recorderd.audit import Demands
from recorderd.audit.render.markdown import markdown
from recorderd.audit.transcript import diffs
from recorderd.ui.protocol import Question, Settings
from recorderd.ui.site import Site
from tests.fuzz.target import as_text, target
from tests.support.forger import Forger

TAGS = "p br hr h4 h5 h6 a em strong s code pre span blockquote ul ol li table thead tbody tr th td".split()
console = SimpleNamespace()


class Inert(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        for name, value in attributes:
            assert name in ("class", "href", "title", "rel", "start")
            assert name != "href" or value.lower().startswith(("http://", "https://", "mailto:"))


@target(
    "# A\n[b](https://a.example 'c') ![d](//e) <f@g.example> <script>&#27;</script>\n\n```h\ni\n```\n",
    "> 3. ~~a~~ **b** [c](javascript:d)\n\n| a |\n|:-:|\n| `b` |\n",
)
def markdown_text(data):
    """It runs nothing and fetches nothing."""
    Inert().feed(markdown(as_text(data)))


@target("a\nb\n\0a\n-c\n", "*** Begin Patch\n*** Add File: a\n+b\n*** End Patch")
def edits(data):
    """A diff holds all of both texts."""
    old, _, new = (text := as_text(data)).partition("\0")
    lines = diffs.between(old, new).split("\n")
    for side, marks in ((old, ("-", " ")), (new, ("+", " "))):
        assert "\n".join(line[1:] for line in lines if line.startswith(marks)) == side.removesuffix("\n")
    list(diffs.of_patch(text))


def urls():
    Forger("s1").work().save("data/records")
    data = Path("data").absolute()
    console.site = Site(Settings(str(data / "records"), data, data / "traces", None, Demands(), []), lambda x, *_: x)
    yield "/?q=a+b&when=2027-01-02&project=p&outcome=&model=m&tool=Read&path=a*&host=h&label=a%3Db&page=2&sort=cost"
    yield from ("/charts?when=7d&by=model", "/sessions/!7331?entry=3&line=4&page=1&copy=", "/sessions/s1/evidence")
    yield from ("/sessions/s1/changes?file=a", "/sessions/s1/forks?arm=1&way=a", "/?q=%3Cfuzz%3E&verdict=")


@target(urls)
def console_urls(data):
    """None is the console's own error, and none puts markup into the page."""
    page = console.site.answer(Question(as_text(data), is_poll=False))
    assert page.status != 500, page.html[-1500:]
    assert "<fuzz" not in page.html
    page.html.encode()  # as the server does
