"""How every command prints. Text may come from an agent, so it is made printable first."""

import json
import sys
from collections.abc import Container, Iterable, Sequence
from itertools import islice, zip_longest

import click

from recorderd_format.text import printable

_ROWS_AT_ONCE = 1000


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    click.echo(click.style(printable(text), colour) if colour else printable(text), err=err)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", "yellow", err=True)


def print_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    colours: Sequence[str | None] = (),
    *,
    right: Container[int] = (),
    widest: int = sys.maxsize,
) -> None:
    """`colours` are the rows'. The columns in `right` align right. A cell longer than `widest` widens no column."""
    coloured = zip_longest([None, *colours], (headings, *rows))
    print_rows(coloured, column_widths(headings, rows, widest), right=right)


def column_widths(headings: Sequence[str], rows: Iterable[Sequence[str]], widest: int) -> list[int]:
    widths, rest = list(map(len, headings)), iter(rows)
    while chunk := list(islice(rest, _ROWS_AT_ONCE)):
        widths = [max(width, *map(len, column)) for width, *column in zip(widths, *chunk, strict=True)]
    return [min(width, widest) for width in widths]


def print_rows(rows: Iterable[tuple[str | None, Sequence[str]]], widths: Sequence[int], right: Container[int]) -> None:
    """Each row is its colour and its cells."""
    layout = "  ".join(f"{{:{'>' if n in right else '<'}{width}}}" for n, width in enumerate(widths))
    lines = ((colour, printable(layout.format(*cells).rstrip())) for colour, cells in rows)
    while chunk := list(islice(lines, _ROWS_AT_ONCE)):
        click.echo("\n".join(click.style(line, colour) if colour else line for colour, line in chunk))


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_result(as_json: bool, fields: object, *lines: str) -> None:
    """`fields` for a program, or `lines` for a person."""
    for line in [json.dumps(fields)] if as_json else lines:
        say(line)
