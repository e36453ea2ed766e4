"""The options of the commands that talk to a running daemon."""

import functools
from pathlib import Path
from typing import Any

import click

from recorderd.cli.recording import Command, data_folder, path_setting
from recorderd.control import Control, default_socket
from recorderd.folder import DataFolder

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_control(command: Command) -> Command:
    @path_setting("--control", "HIVE_RECORDER_CONTROL", "The daemon's control socket.")
    @data_folder
    @functools.wraps(command)
    def connected(control: Path | None, dir: Path | None, **options: Any) -> None:
        command(Control(control or default_socket(DataFolder(dir))), **options)

    return connected
