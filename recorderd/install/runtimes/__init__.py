"""Register the hook with an agent runtime: for one command (`launch`), or for good (`install.hooks`)."""

import dataclasses
from pathlib import Path

from recorderd.install.runtimes.base import Launch, Runtime
from recorderd.install.runtimes.claude_code import ClaudeCode
from recorderd.install.runtimes.codex import Codex
from recorderd.install.runtimes.gemini import Gemini
from recorderd_format.errors import BadData

RUN_VARIABLE = "HIVE_RUN"  # under it, the Gemini CLI hooks of version 0.1.0 leave out their installed settings
RUNTIMES: tuple[Runtime, ...] = (ClaudeCode(), Codex(), Gemini())


def named(name: str) -> Runtime:
    for runtime in RUNTIMES:
        if name.lower() in (runtime.name, runtime.program):
            return runtime
    raise BadData(f"unknown runtime {name!r}: choose one of {', '.join(runtime.name for runtime in RUNTIMES)}")


def started_by(command: list[str]) -> Runtime | None:
    return next((runtime for runtime in RUNTIMES if runtime.program == Path(command[0]).name), None)


def installed_option(command: list[str], name: str, usual: str) -> str | None:
    """What `install` was given for the runtime that `command` starts."""
    return runtime.installed_option(name, usual) if (runtime := started_by(command)) else None


def launch(command: list[str], hook_arguments: list[str], scratch: Path) -> Launch:
    """How to start `command` so that its hooks get `hook_arguments`. `scratch` is a private folder for that time."""
    if not (runtime := started_by(command)):
        return Launch(command)
    managed = runtime.installed("managed")
    pinned = managed and managed.option("--socket")
    try:  # beside managed hooks too, whose file the runtime may ignore
        planned = runtime.launch(command, hook_arguments, scratch)
    except BadData:
        if not managed or pinned or not managed.program_exists:
            raise
        runtime.require_unblocked("managed")
        planned = Launch(command)  # they take their settings from `run`'s environment
    return dataclasses.replace(
        planned,
        env={RUN_VARIABLE: scratch.name},
        notes=[f"the managed hooks also report this session to {pinned}"] if pinned else [],
    )
