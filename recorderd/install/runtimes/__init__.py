"""Register the hook with an agent runtime: for one command (`launch`), or for good (`install.hooks`)."""

import dataclasses
from pathlib import Path

from recorderd.install.runtimes.base import Launch, Runtime
from recorderd.install.runtimes.claude_code import ClaudeCode
from recorderd.install.runtimes.codex import Codex
from recorderd.install.runtimes.gemini import Gemini
from recorderd_durable.paths import POLICY_IN_PROJECT
from recorderd_format.errors import BadData
from recorderd_hook.precedence import RUN_VARIABLE
from recorderd_hook.settings import parse_arguments

RUNTIMES: tuple[Runtime, ...] = (ClaudeCode(), Codex(), Gemini())


def named(name: str) -> Runtime:
    for runtime in RUNTIMES:
        if name.lower() in (runtime.name, runtime.program):
            return runtime
    raise BadData(f"unknown runtime {name!r}: choose one of {', '.join(runtime.name for runtime in RUNTIMES)}")


def launch(command: list[str], hook_arguments: list[str], scratch: Path) -> Launch:
    """How to start `command` so that its hooks get `hook_arguments`. `scratch` is a private folder for that time."""
    runtime = next((runtime for runtime in RUNTIMES if runtime.program == Path(command[0]).name), None)
    settings = parse_arguments(hook_arguments)[0]
    in_project = Path(settings.project_dir, POLICY_IN_PROJECT).absolute()
    policy = in_project if in_project.exists() or in_project.is_symlink() else None
    if runtime is None:
        return Launch(command, policy=policy)
    managed = runtime.installed("managed")
    pinned = managed and managed.option("--socket")
    if managed and not pinned and managed.program_exists:  # it takes its settings from `run`'s environment
        planned = Launch(command)
    else:  # a later argument wins; these keep a project's `env` from setting what `run` has not
        planned = runtime.launch(command, ["--journal=", "--fingerprint=", *hook_arguments], scratch)
    return dataclasses.replace(
        planned,
        env={RUN_VARIABLE: scratch.name, "HIVE_JOURNAL": settings.journal},  # set, so that no `.env` file can set it
        policy=policy,
        notes=[f"the managed hooks also report this session to {pinned}"] if pinned else [],
    )
