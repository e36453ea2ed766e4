"""Checks where the hooks' settings come from: what installing again would gain, and what is said and not heeded."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recorderd.doctor.finding import Finding
from recorderd.install.runtimes import RUNTIMES, named
from recorderd.install.runtimes.base import SCOPES
from recorderd_format.errors import BadData
from recorderd_hook import choices


def examine() -> Iterator[Finding]:
    try:
        choices.stored(os.environ)
    except BadData as error:
        yield Finding("settings", "problem", f"Your own daemon lacks its settings: {error}.", "Mend that file.")
    for runtime in RUNTIMES:
        for scope in SCOPES:
            with suppress(BadData, OSError):  # the check of the hooks names a bad file
                if (hooks := runtime.installed(scope)) and not hooks.isolated:
                    yield Finding(
                        "settings",
                        "warning",
                        f"The hooks in {hooks.path} are an earlier version's: PYTHONHOME and its like can stop them.",
                        f"Run `recorderd install {runtime.name} --{scope}` again. It keeps their settings.",
                    )
    for path, variables in _set_by_project():
        if ours := sorted(name for name in variables if name.startswith("HIVE_")):
            message = f"{path} sets {', '.join(ours)}, and hooks take no setting from a project."
            yield Finding("settings", "warning", message, "Set it where you start the runtime, or with `install`.")


def _set_by_project() -> Iterator[tuple[Path, list[str]]]:
    if Path.cwd() == Path.home():  # the files here are the user's own
        return
    for path in (Path(".claude/settings.json"), Path(".claude/settings.local.json")):
        with suppress(BadData, OSError):
            if isinstance(block := named("claude").read(path).get("env"), dict):
                yield path.absolute(), list(block)
    for path in (Path(".gemini/.env"), Path(".env")):
        with suppress(OSError):
            yield path.absolute(), list(choices.assignments(choices.contents(str(path))))
