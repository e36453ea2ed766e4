import json
import sys

import click

from recorderd.cli.controlling import as_json, with_control
from recorderd.control import Control
from recorderd_format.errors import Unreachable
from recorderd_format.text import counted, printable


@click.command()
@as_json
@with_control
def health(control: Control, as_json: bool) -> None:
    """Exit 0 if the daemon answers and can write, and 1 if not."""
    try:
        state = control.health()
    except Unreachable as error:
        state = {"ok": False, "error": f"{error} A daemon that a hook has started is checked by `recorderd doctor`."}
    lines = ["healthy" if state["ok"] else f"unhealthy: {state['error']}"] + [
        f"the {party['kind']} {party['url']} owes {counted(party['backlog'], 'record')}: {party['trouble']}"
        for party in state.get("parties", ())
        if party["trouble"]
    ]
    click.echo(json.dumps(state) if as_json else "\n".join(map(printable, lines)))
    sys.exit(0 if state["ok"] else 1)
