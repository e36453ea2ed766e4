"""Types a page's `console` blocks into a shell, and holds what is printed against what the page shows."""

import re

from tests.support import ROOT

_NEXT = "=== next ==="


def _squeezed(text):
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


class Walkthrough:
    def __init__(self, page):
        blocks = re.findall("```console\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        self._steps = [step.partition("\n")[::2] for step in re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]]
        self.script = "".join(f'{command}\necho "{_NEXT} $?"\n' for command, _ in self._steps)

    def check(self, stdout, *, ellipsis=".*?", rest=""):
        """Returns the status of each command that did not exit 0. `rest` matches what a page leaves out at the end."""
        *parts, _ = re.split(rf"{_NEXT} (\d+)\n", stdout)
        for (command, shown), printed in zip(self._steps, parts[::2], strict=True):
            pattern = re.escape(_squeezed(shown)).replace("…", ellipsis) + rest
            assert re.fullmatch(pattern, _squeezed(printed), re.DOTALL), f"{command}\n{printed}"
        statuses = zip(self._steps, map(int, parts[1::2]), strict=True)
        return {command: status for (command, _), status in statuses if status}
