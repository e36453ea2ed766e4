"""For the commands that run another in their own place."""

import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from recorderd_format.text import printable, some


def notify(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        click.echo(f"recorderd: {printable(text)}", err=True)


def tell_of_living(processes: dict[int, str]) -> None:
    if named := [f"{name} ({process})" for process, name in sorted(processes.items())]:
        notify(f"these live on unobserved, which the boundary record counts as a gap: {some(named, len(named))}")


def exit_as(status: int) -> NoReturn:
    try:
        sys.stderr.flush()
    except OSError:  # Python would try again as it exits, and make the status 120
        with suppress(OSError):
            sys.stderr.close()
    if status < 0:  # end by the same signal, so that a shell's loop stops at a Ctrl-C
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
