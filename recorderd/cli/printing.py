"""How every command prints. Text may come from an agent, so it is made printable first."""

import json
import sys
from collections.abc import Container, Sequence
from itertools import zip_longest

import click

from recorderd_format.text import printable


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
    widths = [min(max(map(len, column)), widest) for column in zip(headings, *rows, strict=True)]
    layout = "  ".join(f"{{:{'>' if n in right else '<'}{width}}}" for n, width in enumerate(widths))
    lines = zip_longest([printable(layout.format(*cells).rstrip()) for cells in (headings, *rows)], [None, *colours])
    click.echo("\n".join(click.style(line, colour) if colour else line for line, colour in lines))


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_result(as_json: bool, fields: object, *lines: str) -> None:
    """`fields` for a program, or `lines` for a person."""
    for line in [json.dumps(fields)] if as_json else lines:
        say(line)
