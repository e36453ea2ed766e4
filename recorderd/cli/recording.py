"""The options that `serve`, `run` and `install` share."""

import functools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from recorderd.cli.options import Command, dir_option, fingerprint_option, path_setting, setting, together
from recorderd.daemon.config import DEFAULT_AUTHORITY, Config, read_admission, url_list
from recorderd.datadir.layout import DataFolder
from recorderd_format import limits
from recorderd_hook import choices


def _interval(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(text)) <= 3600:
            return seconds
    raise click.BadParameter("it is a number of seconds, from 0 to 3600")


# Those that `install` can keep for the user's own daemon
chosen_options = together(
    path_setting("--admission", "HIVE_ADMISSION", "The policy of what sessions may touch.", "FILE"),
    setting("--witness-url", "HIVE_WITNESS_URL", "Witnesses, comma separated.", metavar="URLS", default=""),
    setting(
        "--witness-wait-ms",
        "HIVE_WITNESS_WAIT_MS",
        "Hold each call this long at most, until its statements are in.",
        type=click.IntRange(0, limits.WITNESS_WAIT_MS),
        default=0,
        metavar="N",
    ),
    setting(
        "--tsa-url",
        "HIVE_TSA_URL",
        "Timestamp authorities, comma separated, or `off`.",
        metavar="URLS",
        default=DEFAULT_AUTHORITY,
        show_default=True,
    ),
    setting(
        "--tsa-interval",
        "HIVE_TSA_INTERVAL",
        "The least time between requests to an authority. Heads that wait share a token.",
        type=_interval,
        metavar="SECONDS",
    ),
    setting("--pq/--no-pq", "HIVE_PQ", "Sign with ML-DSA-65 too. Once on, it stays on for the key.", default=None),
    path_setting("--keys", "HIVE_RECORDER_KEYS", "Take the signing keys from this read-only folder.", "DIR"),
)


def with_config(command: Command) -> Command:
    """Adds the options, and hands them to the command as one `Config`."""

    @functools.wraps(command)
    def configured(**options: Any) -> None:
        if not options.get("socket") and not options.get("on_demand"):  # a daemon for this user's own sessions
            options |= _installed_choices()
        policy = options.pop("admission")
        config = Config(
            DataFolder(options.pop("data_dir")),
            admission=read_admission(policy) if policy else None,
            pq=options.pop("pq"),
            supplied_keys=options.pop("keys") or _credentials(),
            single_fingerprint_key=options.pop("fingerprint") == "single",
            witnesses=url_list(options.pop("witness_url")),
            witness_wait_ms=options.pop("witness_wait_ms"),
            authorities=url_list(options.pop("tsa_url")),
            tsa_interval=options.pop("tsa_interval"),
        )
        command(config, **options)

    return together(dir_option, chosen_options, fingerprint_option)(configured)


def _installed_choices() -> dict[str, Any]:
    """The value that `install` kept for each option that neither a flag nor a variable gives."""
    context, stored = click.get_current_context(), choices.stored(os.environ)
    stored.pop("HIVE_ADMISSION", None)  # a project's own policy comes first
    return {
        option.name: option.type_cast_value(context, stored[str(option.envvar)])
        for option in context.command.params
        if option.name and option.envvar in stored and not is_given(option.name)
    }


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _credentials() -> Path | None:
    from recorderd.datadir.keys import among_credentials

    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return among_credentials(Path(folder)) if folder else None
