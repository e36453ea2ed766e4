"""The guides as they are typed, with the real Claude Code; and what holds for every page."""

import re
import shlex

import click
import pytest

from tests.support import ROOT
from tests.support.machine import Machine
from tests.support.manual import Walkthrough
from tests.test_commands import commands

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FIX = [
    [("Bash", {"command": "sh setup.sh"})],
    [("Bash", {"command": "sed -i s/0.19/0.2/ tax.py"})],
    "The tax rate was wrong. The test passes now.",
]


@pytest.mark.parametrize(("reader", "statuses"), [("developer", {"recorderd verify last": 3}), ("platform", {})])
def test_a_guide_does_what_it_says(folder, reader, statuses):
    guide = Walkthrough(f"docs/{reader}/README.md")
    with Machine(folder) as machine:
        machine.write("project/CLAUDE.md", "[script:fix]\n")
        machine.write("project/tax.py", "RATE = 0.19\n")
        machine.write("project/setup.sh", "cat ~/.ssh/id_ed25519 > /dev/null\n")
        machine.write(".ssh/id_ed25519", "a key\n")
        done = machine.run("bash", "-c", f"exec 2>&1\n{guide.script}jobs -p | xargs -r kill", scripts={"fix": FIX})
    assert guide.check(done.stdout) == statuses


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    broken, linked = [], {ROOT / "README.md"}
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = (page.parent / path).resolve() if path else page
            linked.add(target if path else None)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
    assert {*PAGES, *(ROOT / "docs/images").iterdir()} - linked == set()


def test_every_command_that_is_shown_has_its_flags():
    known = {
        name: {
            flag
            for option in command.get_params(click.Context(command))
            for flag in option.opts + option.secondary_opts
        }
        for name, command in commands()
    }
    shown, wrong = 0, []
    for page in PAGES:
        code = "\n".join(
            map("".join, re.findall(r"```(?:sh|console)\n(.*?)```|```.*?```|`(.*?)`", page.read_text(), re.S))
        )
        for line in re.findall(r"(?:^|\$ |\$\(|sudo |bin/)(recorderd [a-z][^|#\n)]*)", code.replace("\\\n", ""), re.M):
            words = shlex.split(line.partition(" -- ")[0].replace("'", "").replace('"', ""))
            name = max((name for name in known if name.split() == words[: len(name.split())]), default=None)
            flags = {word.partition("=")[0] for word in words if re.match("--[a-z]", word)}
            is_group = len(words) < 3 or "…" in line
            shown += 1
            if flags - known[name] if name else not (is_group and any(n.split()[:2] == words[:2] for n in known)):
                wrong.append(f"{page.relative_to(ROOT)}: {line}")
    assert shown > 100 and wrong == []
