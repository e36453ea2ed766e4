"""The table of `ls`: all columns for a pipe, and what fits for a terminal."""

import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import click

from recorderd.audit.render import sentences
from recorderd.cli.printing import column_widths, print_rows
from recorderd.cli.spool import SpooledRows
from recorderd_format.local_time import local_time, zone_at
from recorderd_format.text import printable

Row = tuple[str | None, tuple[str, ...]]  # its colour, and its cells

_HEADINGS = "STARTED SESSION PROJECT LENGTH CALLS OUTSIDE COST ENDED WITNESSED VERDICT RECORDER LABELS PROMPT".split()
_RIGHT = ("LENGTH", "CALLS", "OUTSIDE", "COST")
_ALWAYS = ("STARTED", "SESSION", "PROJECT", "LENGTH", "COST", "ENDED", "VERDICT")
_ENDED = {"interrupted": "cut off", "api_error": "API error", "open": "-"}
_WIDEST = 64  # a longer cell does not widen its column
_PROJECT_WIDEST, _PROMPT_NARROWEST, _PROMPT_CHARS = 24, 40, 200
_GAP, _INDENT = "  ", "    "


def cells(row: dict[str, Any], short_id: str | None = None) -> Row:
    """With a `short_id` they are for a terminal."""
    more, started = "+" if row["lost"] else "", row["started_ms"]
    colour = "red" if row["verdict"] in ("failed", "contradicted") else None if row["verdict"] == "intact" else "yellow"
    return colour, (
        "-" if not row["started"] else _briefly(started) if short_id else local_time(started),
        printable(short_id or row["session"] or row["file"]),
        printable(row["project"] or "-"),
        _length(row["length_ms"]) if row["started"] else "-",
        f"{row['calls']:,}{more}",
        "-" if row["outside"] is None else f"{row['outside']:,}{more}",
        dollars(row["cost_usd"], at_least=row["cost_at_least"]),
        _ENDED.get(row["outcome"], row["outcome"]),
        row["witnessed"],
        ", ".join(_findings(row)) or "intact",
        row["recorder"] or "-",
        " ".join(sentences.label_words(row["labels"])),
        printable(" ".join((row["first_prompt"] or "").split()))[:_PROMPT_CHARS],
    )


def dollars(cost: float | None, *, at_least: bool = False) -> str:
    if at_least and cost is not None:
        return f"≥${cost:,.2f}"
    return "unknown" if cost is None else "<$0.01" if 0 < cost < 0.01 else f"${cost:,.2f}"


def _findings(row: dict[str, Any]) -> Iterator[str]:
    if not row["intact"]:
        yield f"FAILED ({row['first_failure']['gate']})"
        return
    if row["contradicted_by"]:
        yield "CONTRADICTED"
    if row["outside"]:
        yield f"{row['outside']:,}{'+' * bool(row['lost'])} outside"
    if row["lost"]:
        yield "incomplete"
    if not row["closed"]:
        yield "not closed"
    if row["unobserved"]:
        yield "not observed"


def _briefly(ms: int) -> str:
    """The zone follows a tab, for the heading."""
    is_recent = 0 <= time.time() - ms / 1000 < 300 * 86_400
    return f"{local_time(ms, '%b %d %H:%M' if is_recent else '%Y-%m-%d')}\t{zone_at(ms)}"


def _length(ms: int) -> str:
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours // 24}d{hours % 24:02}h" if hours >= 48 else f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def print_whole(rows: SpooledRows) -> None:
    headings = ["STARTED (local time)", *_HEADINGS[1:]]
    widths = column_widths(headings, (texts for _, texts in rows), _WIDEST)
    print_rows(chain([(None, headings)], rows), widths, right=[*map(_HEADINGS.index, _RIGHT)])


def print_fitted(rows: SpooledRows, room: int) -> None:
    """What finds no room in a session's line goes below it: the first prompt, and the rest of a long verdict."""
    widths, zones = {name: 0 if name in ("LABELS", "PROMPT") else len(name) for name in _HEADINGS}, set()
    for _, texts in rows:
        started, _, zone = texts[0].partition("\t")
        zones.add(zone)
        widths = dict(zip(widths, map(max, widths.values(), map(_width, (started, *texts[1:]))), strict=True))
    zones.discard("")
    headings = dict(zip(_HEADINGS, _HEADINGS, strict=True))
    headings["STARTED"] = f"STARTED ({zones.pop()})" if len(zones) == 1 else "LOCAL TIME"
    widths["STARTED"] = max(widths["STARTED"], len(headings["STARTED"]))
    shown = _fit(widths, room)
    lines = (
        line for colour, texts in rows for line in _lines(dict(zip(_HEADINGS, texts, strict=True)), colour, shown, room)
    )
    click.echo(_line(headings, shown))
    while chunk := list(islice(lines, 1000)):
        click.echo("\n".join(chunk))


def _fit(widths: dict[str, int], room: int) -> dict[str, int]:
    """The columns to show, in order, each with its width."""
    shown = {name: widths[name] for name in _ALWAYS}

    def spare() -> int:
        return room - sum(shown.values()) - len(_GAP) * (len(shown) - 1)

    shown["PROJECT"] = min(shown["PROJECT"], _PROJECT_WIDEST)
    for name, least in (("PROJECT", 12), ("VERDICT", 12), ("PROJECT", 7), ("SESSION", 8)):
        shown[name] = min(shown[name], max(least, shown[name] + spare()))
    wanted = {"PROMPT": min(widths["PROMPT"], _PROMPT_NARROWEST), "CALLS": widths["CALLS"], "LABELS": widths["LABELS"]}
    for name, width in wanted.items():
        if width and spare() >= (width := max(width, len(name))) + len(_GAP):
            shown[name] = width
    if "PROMPT" in shown:
        shown["PROMPT"] += spare()
    return {name: shown[name] for name in _HEADINGS if name in shown}


def _lines(texts: dict[str, str], colour: str | None, shown: dict[str, int], room: int) -> Iterator[str]:
    texts["STARTED"], below = texts["STARTED"].partition("\t")[0], []
    if _width(texts["SESSION"]) > shown["SESSION"]:  # it is there to be copied
        below.append(texts["SESSION"])
    if len(verdict := texts["VERDICT"]) > shown["VERDICT"]:
        first, _, rest = verdict.replace(" (", ", (").partition(", ")
        texts["VERDICT"] = first
        below += [rest if len(first) <= shown["VERDICT"] else verdict]
    yield click.style(_line(texts, shown), colour) if colour else _line(texts, shown)
    if below:
        yield click.style(_INDENT + _GAP.join(below), colour)
    if texts["PROMPT"] and "PROMPT" not in shown:
        yield click.style(_INDENT + _cut(texts["PROMPT"], room - len(_INDENT)), dim=True)


def _line(texts: dict[str, str], shown: dict[str, int]) -> str:
    cut = {name: _cut(texts[name], width) for name, width in shown.items()}
    padded = ((text, " " * (shown[name] - _width(text)))[:: -1 if name in _RIGHT else 1] for name, text in cut.items())
    return _GAP.join(map("".join, padded)).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, max(0, width - 1)).rstrip() + "…"
