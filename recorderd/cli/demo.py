import asyncio
import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from recorderd.cli.options import PathType
from recorderd.demo.scenario import Scenario
from recorderd_format.errors import BadData
from recorderd_net import logs


@click.command()
@click.option("-o", "--output", metavar="DIR", type=PathType(), help="Keep the files in this new folder.")
def demo(output: Path | None) -> None:
    """Record a captured Claude Code session, check it, and catch two forgeries and a hidden read.

    All of it stays on this machine.
    """
    if output:
        output.mkdir(parents=True, exist_ok=True)
        if any(output.iterdir()):
            raise BadData(f"{output} is not empty; name a new folder")
    with (
        nullcontext(output) if output else tempfile.TemporaryDirectory(prefix="recorderd-demo-") as folder,
        open(os.devnull, "w") as unheard,
    ):
        logs.configure(unheard)
        scenario = Scenario(
            Path(folder).absolute(),
            heading=lambda text: click.secho(f"\n{text}\n", bold=True),
            say=lambda text: click.secho(text, dim=True),
        )
        wrong = asyncio.run(scenario.run())
    if wrong:
        click.secho(f"\nThe demo went wrong: {'; '.join(wrong)}.", fg="red", bold=True)
        sys.exit(1)
    hidden = "So was the read that no call named." if scenario.observed else "Observing could not be shown here."
    click.secho(f"\nThe honest record passed, and both forgeries were caught. {hidden}", fg="green", bold=True)
    click.echo(f"Next: recorderd ls {output / 'data'}" if output else "Next: recorderd run -- claude")
