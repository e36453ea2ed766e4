import sys

import click

from recorderd.cli.controlling import with_control
from recorderd.cli.options import json_option
from recorderd.cli.printing import print_result
from recorderd.control import Control
from recorderd_format.errors import Unreachable
from recorderd_format.text import counted


@click.command()
@json_option
@with_control
def health(control: Control, as_json: bool) -> None:
    """Exit 0 if the daemon answers and can write, and 1 if not."""
    try:
        state = control.health()
    except Unreachable as error:
        state = {"ok": False, "error": f"{error} A daemon that a hook has started is checked by `recorderd doctor`."}
    troubles = (
        f"the {party['kind']} {party['url']} owes {counted(party['backlog'], 'record')}: {party['trouble']}"
        for party in state.get("parties", ())
        if party["trouble"]
    )
    headline = "healthy" if state["ok"] else f"unhealthy: {state['error']}"
    print_result(as_json, state, headline, *(f"warning: {text}" for text in state.get("warnings", ())), *troubles)
    sys.exit(0 if state["ok"] else 1)
