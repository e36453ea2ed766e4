"""An agent's Markdown as HTML that runs nothing and fetches nothing."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from recorderd.audit.render.transcript_text import visible
from recorderd_format import limits

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_SCHEMES = ("http://", "https://", "mailto:")
_NESTING = 20  # markdown-it drops what lies deeper


def markdown(text: str) -> Markup:
    parser = _parser()
    tokens = parser.parse(text) if len(text) <= limits.TRANSCRIPT_MARKDOWN_CHARS else []
    if not tokens or any(token.level >= _NESTING - 1 for token in tokens):
        return Markup('<p class="as-written">{}</p>').format(visible(text))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):  # below the page's own
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
        elif style := token.attrs.pop("style", None):  # which the page's policy refuses
            token.attrs["class"] = str(style).replace(":", "-")
    return Markup(visible(parser.renderer.render(tokens, parser.options, {})))  # an entity may stand for a control


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": _NESTING})
    parser.enable(["table", "strikethrough"]).disable("reference")  # a definition would be text that nobody sees
    parser.validateLink = lambda url: url.lower().startswith(_SCHEMES)  # type: ignore[method-assign]
    parser.add_render_rule("image", _image)
    parser.add_render_rule("link_open", _link)
    return parser


def _image(_: Any, tokens: Sequence["Token"], index: int, *__: Any) -> str:
    about = " ".join(filter(None, (tokens[index].content, str(tokens[index].attrs["src"]))))
    return f'<span class="unfetched">image, not fetched: {escape(about)}</span>'


def _link(_: Any, tokens: Sequence["Token"], index: int, *__: Any) -> str:
    url = escape(tokens[index].attrs["href"])
    return f'<a href="{url}" title="{url}" rel="noopener noreferrer nofollow">' if url else "<a>"
