"""The runtimes' settings, which `install` edits."""

from pathlib import Path

from recorderd.install import runtimes, settings_file
from recorderd_format.errors import BadData
from tests.fuzz.target import target
from tests.support import ROOT


def install_and_uninstall(data, runtime, path):
    """A file is refused, or gains the hooks and loses nothing."""
    (path := Path(path)).write_bytes(data)

    def fields(text):
        return settings_file.parse(text, path, comments=runtime.allows_comments)

    def edited(text, arguments):
        return settings_file.rewritten(text, runtime.registered(fields(text), "user", arguments), path)

    try:
        installed = edited(old := settings_file.read(path), [])
        removed = edited(installed, None)
    except BadData:
        return
    assert "recorderd-hook" in installed and edited(installed, []) == installed
    assert fields(removed) | {"hooks": 0} == fields(old) | {"hooks": 0}


@target(
    '{\r\n\t// why\r\n\t"theme": "a//b", /* c */'
    ' "hooks": {"BeforeTool": [{"matcher": "*", "hooks": [{"command": "x"}]}]}}',
    {"permissions": {"allow": ["Read"]}, "hooks": {"SessionStart": [], "Other": [1]}},
)
def json_files(data):
    install_and_uninstall(data, runtimes.named("gemini"), "settings.json")


@target(
    *(path.read_bytes() for path in sorted((ROOT / "tests/data/codex-config").glob("before*"))),
    'a = """\n[b]\n""" # c\nhooks.Stop = [{hooks = [{command = "x"}]}]\n',
    '[[hooks.Stop]]\r\n[[hooks.Stop.hooks]]\r\ncommand = "x" # d\r\n[hooks.state]\r\n',
)
def toml_files(data):
    install_and_uninstall(data, runtimes.named("codex"), "config.toml")
