"""Checks whether recording works, and says how to fix it."""

from collections.abc import Iterator
from typing import Any

from recorderd.daemon.config import DEFAULT_AUTHORITY, url_list
from recorderd.datadir.layout import DataFolder
from recorderd.doctor import hooks, recorder, spools
from recorderd.doctor import settings as settings_check
from recorderd.doctor.finding import Finding
from recorderd_hook.settings import HookSettings
from recorderd_net.urls import without_password

Urls = tuple[str, ...]

_VARIABLES = {"witnesses": "HIVE_WITNESS_URL", "authorities": "HIVE_TSA_URL"}


def examine(
    given: HookSettings, folder: DataFolder, witnesses: Urls | None, authorities: Urls | None
) -> Iterator[Finding]:
    """`given` is what a hook with no settings of its own would use. Installed hooks may name other recorders.

    The caller's `witnesses` and `authorities` are None where it has no such setting.
    """
    found, used = hooks.examine(given)
    yield from found
    yield from settings_check.examine()
    recorders = list({(settings.socket, settings.hook_dir): settings for settings in used or [given]}.values())
    named = {"witnesses": witnesses, "authorities": authorities}
    own = {"HIVE_WITNESS_URL": "", "HIVE_TSA_URL": DEFAULT_AUTHORITY, **HookSettings(socket="").daemon}
    here = {kind: url_list(own[_VARIABLES[kind]]) if urls is None else urls for kind, urls in named.items()}
    to_try: dict[str, list[str]] = {kind: [] for kind in here}
    for settings in recorders:
        ping: dict[str, Any] = yield from recorder.examine(settings, start=bool(used))
        for kind, urls in to_try.items():
            in_use = ping.get(kind, here[kind])  # a daemon names them only to its own user
            urls += [*in_use, *(named[kind] or ())]
            if set(in_use) != set(here[kind]) and (named[kind] is not None or settings.on_demand):
                yield _difference(kind, settings, in_use, here[kind])
    folders = [DataFolder(settings.data_dir) for settings in recorders]
    yield from spools.examine(recorders, [*folders, folder])
    yield from recorder.policies({one.root for one in folders})
    if any(to_try.values()):
        from recorderd.doctor import attesters

        yield from attesters.examine(*(tuple(dict.fromkeys(urls)) for urls in to_try.values()))
    else:
        yield Finding(
            "witness",
            "warning",
            "No witness or timestamp authority is set, so only the recorder itself says when a line was written.",
            "Set HIVE_WITNESS_URL or HIVE_TSA_URL for the daemon.",
        )


def _difference(kind: str, settings: HookSettings, in_use: Urls, here: Urls) -> Finding:
    theirs, ours = (", ".join(map(without_password, urls)) or "none" for urls in (in_use, here))
    variable = _VARIABLES[kind]
    return Finding(
        "witness" if kind == "witnesses" else "authority",
        "warning",
        f"The daemon at {settings.socket} has other {kind} than {variable} gives here: it uses {theirs}, not {ours}.",
        f"To change them, start the daemon again with that {variable}.",
    )
