"""The options of the commands that talk to a running daemon."""

import functools
from pathlib import Path
from typing import Any

from recorderd.cli.options import Command, dir_option, path_setting
from recorderd.control import Control, default_socket
from recorderd.datadir.layout import DataFolder


def with_control(command: Command) -> Command:
    @path_setting("--control", "HIVE_RECORDER_CONTROL", "The daemon's control socket.")
    @dir_option
    @functools.wraps(command)
    def connected(control: Path | None, data_dir: Path | None, **options: Any) -> None:
        command(Control(control or default_socket(DataFolder(data_dir))), **options)

    return connected
