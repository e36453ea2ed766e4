"""Which runtimes have the hook, and whether they will run it."""

import shutil
from collections.abc import Iterator

from recorderd.doctor.finding import Finding
from recorderd.install.runtimes import RUNTIMES
from recorderd.install.runtimes.base import InstalledHooks, Runtime
from recorderd_format.errors import BadData
from recorderd_hook.precedence import in_effect
from recorderd_hook.settings import HookSettings, parse_arguments


def examine(given: HookSettings) -> tuple[list[Finding], list[HookSettings]]:
    """Also the settings of each hook that records."""
    found: list[Finding] = []
    used: list[HookSettings] = []
    for runtime in RUNTIMES:
        try:
            if installed := runtime.all_installed():
                # The plugin has no arguments, and takes those of the managed hook or the user's.
                borrowed = [hooks.arguments for hooks in installed if hooks.scope in ("managed", "user")] or [[]]
                given_to = [hooks.arguments or borrowed[0] for hooks in installed]
                settings = [parse_arguments(arguments)[0] if arguments else given for arguments in given_to]
                found += _all_installed(runtime, installed, settings, given)
                used += [in_effect(one, as_hook=False) for one in settings]
            elif shutil.which(runtime.program):
                fix = f"Run `recorderd install {runtime.name}`."
                found.append(Finding("hooks", "warning", f"{runtime.title} is here, and has no hooks.", fix))
        except (BadData, OSError) as error:
            found.append(Finding("hooks", "problem", f"{error}.", f"Mend the file, or {runtime.title} ignores it."))
    if not used:
        found.append(
            Finding(
                "hooks",
                "problem" if given.on_demand else "warning",
                "No runtime has the hooks, so only `recorderd run` and the Python API record.",
                "Run `recorderd install claude-code`, or the same for codex or gemini.",
            )
        )
    return found, used


def _all_installed(
    runtime: Runtime, installed: list[InstalledHooks], settings: list[HookSettings], given: HookSettings
) -> Iterator[Finding]:
    each = [list(_installed(runtime, *pair, given)) for pair in zip(installed, settings, strict=True)]
    running = [one for one, found in zip(settings, each, strict=True) if found[0].status == "ok"]
    for hooks, found in zip(installed, each, strict=True):
        spare = running and hooks.scope != "managed"  # no other hook is out of the agent's reach
        yield from (one._replace(status="warning") if spare and one.status == "problem" else one for one in found)
    fix = "Uninstall all but one, or install them with the same options."
    if len({one.socket for one in running}) > 1:
        yield Finding("hooks", "warning", f"{runtime.title} runs hooks with different recorders; each records it.", fix)
    elif len({(one.key_file, one.single_key) for one in running}) > 1 or len({o.journal for o in running} - {""}) > 1:
        said = "runs hooks that differ in their fingerprints or journal; the managed one's count, or else the user's."
        yield Finding("hooks", "warning", f"{runtime.title} {said}", fix)


def _installed(
    runtime: Runtime, hooks: InstalledHooks, settings: HookSettings, given: HookSettings
) -> Iterator[Finding]:
    again = f"Run `recorderd install {runtime.name} --{hooks.scope.replace('plugin', 'user')}` again."
    problems = [
        (f"{runtime.title} will not run the hooks: {cause}.", fix) for cause, fix in runtime.blockers(hooks.scope)
    ]
    if not hooks.program_exists:
        problems.append((f"{hooks.path} runs {hooks.program}, which is gone or has lost its Python.", again))
    if hooks.missing_events:
        problems.append((f"{hooks.path} has no hook for {', '.join(hooks.missing_events)}.", again))
    yield from (Finding("hooks", "problem", *problem) for problem in problems)
    if not problems:
        yield Finding("hooks", "ok", f"{runtime.title} has the hooks, in {hooks.path}.")
    if not given.on_demand and settings.socket != given.socket:
        pinned = hooks.scope == "managed"
        said = "They report to {}, and not to {}." if pinned else "They report to {}, but from here to {}."
        yield Finding("hooks", "warning", said.format(settings.socket, given.socket), again)
