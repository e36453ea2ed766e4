"""How every command prints. Text may come from an agent, so it is made printable first."""

import json

import click

from recorderd_format.text import printable


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    click.echo(click.style(printable(text), colour) if colour else printable(text), err=err)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", "yellow", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))
