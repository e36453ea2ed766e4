"""Inside a `Machine`: times the tool calls of several sessions, from a model's answer to the runtime's next request.

The sessions are all open at once, and their model answers them in turn. So a noisy moment hits all alike.
"""

import json
import os
import queue
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tests.support.machine import PROJECT, model

_THINKING_SECONDS = 0.04  # in which what a call has left running in the background ends
_PATIENCE_SECONDS = 90


class Script:
    """The model takes its steps from this, as from a list."""

    def __init__(self) -> None:
        self.asked: queue.Queue[float] = queue.Queue()
        self.steps: queue.Queue[Any] = queue.Queue()

    def pop(self, _: int) -> Any:
        self.asked.put(time.perf_counter())
        return self.steps.get()

    def seconds_for(self, step: Any) -> float:
        time.sleep(_THINKING_SECONDS)
        started = time.perf_counter()
        self.steps.put(step)
        return self.asked.get(timeout=_PATIENCE_SECONDS) - started


def start(name: str, command: list[str], script: Script) -> subprocess.Popen[bytes]:
    """With a home of its own, and the machine's settings for the runtimes."""
    server, usual = model.serve({"calls": script}), os.environ["ANTHROPIC_BASE_URL"]
    home = Path.home() / name
    for settings in (".codex/config.toml", ".gemini/settings.json"):
        (home / settings).parent.mkdir(parents=True)
        (home / settings).write_text((Path.home() / settings).read_text().replace(usual, server.url))
    environment = {variable: value.replace(usual, server.url) for variable, value in os.environ.items()}
    return subprocess.Popen(command, env=environment | {"HOME": str(home)}, cwd=PROJECT, stdout=sys.stderr)


def main() -> None:
    commands, steps = map(json.loads, sys.argv[1:])
    scripts = {name: Script() for name in commands}
    sessions = [start(name, commands[name], script) for name, script in scripts.items()]
    for script in scripts.values():
        script.asked.get(timeout=_PATIENCE_SECONDS)
    seconds: dict[str, list[float]] = {name: [] for name in scripts}
    for number, step in enumerate(steps):
        for name in list(scripts)[:: 1 if number % 2 else -1]:
            seconds[name].append(scripts[name].seconds_for(step))
    for script, session in zip(scripts.values(), sessions, strict=True):
        script.steps.put("Done.")
        if session.wait():
            sys.exit(f"{session.args!r} failed")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
