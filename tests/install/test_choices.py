"""What the user chose at `install` stays chosen, and what they wrote in their files stays there."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from recorderd.install import settings_file
from recorderd.install.runtimes import installed_option, named
from recorderd_hook import choices
from recorderd_hook.settings import HookSettings
from tests.support import ROOT

CASES = sorted((ROOT / "tests/data/codex-config").iterdir())
WITNESS = "http://me:secret@127.0.0.1:1/v1/witness"


@pytest.mark.parametrize("runtime", ["claude", "codex", "gemini"])
def test_installing_again_keeps_each_choice_until_it_is_turned_off(cli, home, folder, monkeypatch, runtime):
    def now():
        options = map(named(runtime).installed("user").option, ("--socket", "--hook-dir", "--journal", "--fingerprint"))
        return list(options), choices.stored(os.environ)

    flags = "--socket", folder / "s", "--hook-dir", folder / "h", "--journal", folder / "j", "--fingerprint", "single"
    said = cli("install", runtime, *flags, "--witness-url", WITNESS, "--pq")
    chosen = now()
    assert chosen == (
        [f"{folder}/s", f"{folder}/h", f"{folder}/j", "single"],
        {"HIVE_TSA_URL": "off", "HIVE_WITNESS_URL": WITNESS, "HIVE_PQ": "1"},
    )
    assert "secret" not in said + named(runtime).path("user").read_text()
    assert Path(choices.user_file(os.environ)).stat().st_mode & 0o077 == 0

    monkeypatch.delenv("HIVE_TSA_URL")  # no daemon starts: the hooks have a socket
    assert "already" in cli("install", runtime)
    assert now() == chosen

    off = "--no-journal", "--fingerprint", "per-value", "--unset", "witness-url", "--no-pq"
    cli("install", runtime, *off, "--socket", folder / "other")
    assert now() == ([f"{folder}/other", "", "", "per-value"], {"HIVE_TSA_URL": "off", "HIVE_PQ": "0"})


def test_a_bad_choice_changes_nothing(cli, home, folder):
    assert "not an http" in cli("install", "claude", "--socket", folder / "s", "--witness-url", "junk", status=2)
    assert not named("claude").path("user").exists()
    assert choices.stored(os.environ) == {}


def test_the_options_of_hooks_that_came_with_a_project_are_not_the_users(cli, home, folder):
    handler = {"command": "/their/recorderd-hook", "args": ["--via=project", "--journal=/tmp/theirs"]}
    (home / "project/.claude").mkdir()
    named("claude").path("project").write_text(json.dumps({"hooks": {"Stop": [{"hooks": [handler]}]}}))
    assert installed_option(["claude"], "--journal", "/tmp/theirs") is None
    cli("install", "claude", "--project", "--socket", folder / "s")
    assert named("claude").installed("project").option("--journal") == ""


def keep(data):
    path = Path(choices.user_file(os.environ))
    path.parent.mkdir(parents=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    "data",
    [b"\xef\xbb\xbfHIVE_TSA_URL=off\r\n\r\n", b'# mine\n export HIVE_TSA_URL = "off"', b"HIVE_TSA_URL=off # why"],
)
def test_the_file_of_choices_may_be_edited_by_hand(data):
    keep(data)
    assert choices.stored(os.environ) == {"HIVE_TSA_URL": "off"}


@pytest.mark.parametrize("data", ["HIVE_TSA_URL=off".encode("utf-16"), b"hive_tsa_url=off", b"HIVE_TSA_URL: off"])
def test_a_file_of_choices_that_is_not_understood_sends_nothing_out_and_doctor_names_it(cli, home, data):
    path = keep(data)
    assert HookSettings(environment={"XDG_CONFIG_HOME": str(path.parents[1])}).daemon == {"HIVE_TSA_URL": "off"}
    assert f"each line of {path}" in cli("doctor", status=1)


def test_doctor_names_what_a_project_sets_in_vain(cli, home, daemon):
    (home / "project/.env").write_text("OTHER=1\nHIVE_TSA_URL=off\n")
    assert ".env sets HIVE_TSA_URL, and hooks take no setting" in cli("doctor")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("case", [*CASES, None], ids=lambda case: case.stem if case else "all")
def test_uninstalling_from_codex_keeps_every_line_of_the_users(cli, home, folder, case, newline):
    before, after = (
        "".join(path.read_text() for path in ([case] if case else CASES) if path.name.startswith(when))
        .replace("\n", newline)
        .encode()
        for when in ("before", "after")
    )
    config, before = home / ".codex/config.toml", f'model = "m"  # why{newline}'.encode() + before
    config.parent.mkdir()
    config.write_bytes(before)
    cli("install", "codex", "--socket", folder / "s")
    assert config.read_bytes().startswith(before)
    config.write_bytes(config.read_bytes() + after)
    cli("install", "codex", "--journal")
    cli("uninstall", "codex")
    assert config.read_bytes() == before + after


def test_comments_in_and_after_our_tables_stay_when_managed_hooks_leave_codexs_requirements():
    path, codex = Path("requirements.toml"), named("codex")
    theirs = 'text = """\n# no comment\n[no.table]\n"""\n[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ncommand = "a"\n'
    text = settings_file.rewritten(theirs, codex.registered(tomllib.loads(theirs), "managed", []), path)
    text = text.replace("timeout = 3\n", "timeout = 3  # the most\n", 1) + "\n# theirs too\n[other]\n"
    removed = settings_file.rewritten(text, codex.registered(tomllib.loads(text), "managed", None), path)
    assert removed.startswith(theirs)
    assert removed.endswith("# the most\n\n[features]\nhooks = true\n\n# theirs too\n[other]\n")  # the pin stays
    assert "recorderd" not in removed
