"""The templates' environment, in which an agent's text stays text."""

import re

import jinja2
from markupsafe import Markup, escape

from recorderd.audit.render import (
    boundary_sentences,
    gateway_sentences,
    overview,
    sentences,
    transcript_sentences,
    transcript_text,
)
from recorderd.audit.render.markdown import markdown
from recorderd.audit.render.timeline_chart import WIDTH
from recorderd.audit.verify.failure import Gate
from recorderd_format import limits
from recorderd_format.lines import format_time
from recorderd_format.text import counted, printable

_FLAG = re.compile(r"(--[a-z-]+)")
_LAYOUT = re.compile(r"(\r?\n|\t)")
TEMPLATES = jinja2.PackageLoader("recorderd.audit.render")
# Whoever holds the key can rebuild a record that passes the first eight, so none of them says "unchanged".
_GATES = {
    Gate.FORMAT: "The file is a record of one session",
    Gate.KEY_PIN: "Every line names the one key",
    Gate.CHAIN_ORDER: "Each line names the one before it",
    Gate.ENTRY_HASH: "Each line matches its own hash",
    Gate.SIGNATURE: "Each line is signed by that key",
    Gate.PQ_SIGNATURE: "Each line is signed by its post-quantum key",
    Gate.SEAL: "The seals fit the lines before them",
    Gate.ADMISSION: "The marks inside and outside fit what the calls named",
    Gate.WITNESS: "Witnesses saw these very lines",
    Gate.TIMESTAMP: "An authority dated these very lines",
    Gate.BOUNDARY: "The boundary record and its sessions are all here",
}


def environment(loader: jinja2.BaseLoader = TEMPLATES) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=loader,
        autoescape=True,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    made.filters |= {
        "counted": counted,
        "number": "{:,}".format,
        "moment": moment,
        "flags": _FLAG.split,
        "labels": sentences.label_words,
        "laid_out": laid_out,
        "clock": lambda ms: format_time(ms)[11:19],
        "markdown": markdown,
        "visible": lambda text: escape(transcript_text.visible(text)),
        "folded": transcript_text.folded,
        "diff_lines": transcript_text.diff_lines,
        "diff_counts": transcript_text.diff_counts,
    }
    made.globals |= {"words": sentences, "overview": overview, "boundary_words": boundary_sentences, "limits": limits}
    made.globals |= {"gates": _GATES, "width": WIDTH}
    made.globals |= {"gateway_words": gateway_sentences, "told": transcript_sentences}
    return made


def moment(ms: int) -> str:
    return f"{format_time(ms)[:19].replace('T', ' ')} UTC"


def laid_out(text: str) -> Markup:
    """Line breaks and tabs stay what they are. Any other control character is spelt out."""
    return Markup().join(part if n % 2 else printable(part) for n, part in enumerate(_LAYOUT.split(text)))


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value
