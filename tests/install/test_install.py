import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd.install import settings_file
from recorderd.install.runtimes import launch, named
from recorderd.install.runtimes.base import hook_command
from recorderd_format.errors import BadData
from tests.support import HOOK, ROOT, run
from tests.support.daemon import verdict

THEIRS = {"hooks": [{"type": "command", "command": "./lint"}]}
FILES = {
    "claude-code": {".claude/settings.json": '{\r\n\t"model": "é",\r\n\t"hooks": {"Stop": [%s]}, "n": 1.50\r\n}'},
    "codex": {
        ".codex/hooks.json": '{"hooks": {"Stop": [%s]}}\n',
        ".codex/config.toml": "# mine\nmodel = 'm'  # why\n\n[tui]\nx = 1\n",
    },
    "gemini": {".gemini/settings.json": '// top\n{\n  /* a */ "url": "http://x", // b\n  "hooks": {"Stop": [%s]}\n}\n'},
}


def write(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_bytes(text.replace("%s", json.dumps(THEIRS)).encode())


def everything(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("runtime", FILES)
def test_install_records_a_test_event_changes_nothing_twice_and_uninstall_restores_each_byte(
    cli, home, daemon, runtime
):
    write(home, FILES[runtime])
    before = everything(home)
    assert "recorderd-hook" in cli("install", runtime, "--dry-run")
    assert everything(home) == before
    assert not daemon.all_records()

    assert "Recorded a test event" in cli("install", runtime)
    assert verdict(daemon.record("recorderd-install-test")).summary.closed
    installed = everything(home)
    assert named(runtime).installed("user").option("--socket") == str(daemon.socket)
    assert "already" in cli("install", runtime)
    assert everything(home) == installed

    cli("install", runtime, "--journal")
    assert named(runtime).installed("user").option("--journal").endswith("recorderd/journal")
    assert "already" in cli("install", "--journal", runtime)
    cli("uninstall", runtime)
    assert {path: data.rstrip() for path, data in everything(home).items()} == {
        p: d.rstrip() for p, d in before.items()
    }
    assert "no hooks" in cli("uninstall", runtime)


def test_a_linked_settings_file_keeps_its_link_and_its_mode(cli, home, daemon):
    write(home, {"dotfiles/claude.json": "\ufeff{}"})
    (home / "dotfiles/claude.json").chmod(0o640)
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").symlink_to("../dotfiles/claude.json")
    cli("install", "claude")
    assert (home / ".claude/settings.json").is_symlink()
    assert (home / "dotfiles/claude.json").stat().st_mode & 0o777 == 0o640
    assert "WorktreeCreate" not in json.loads((home / "dotfiles/claude.json").read_bytes())["hooks"]


@pytest.mark.parametrize("text", ['{"a": 1,}', "// note\n{}", "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}'])
def test_settings_that_the_runtime_would_not_read_are_named_and_left_alone(cli, home, daemon, text):
    write(home, {".claude/settings.json": text})
    assert ".claude/settings.json" in cli("install", "claude-code", status=2)
    assert (home / ".claude/settings.json").read_text() == text


def test_install_without_a_daemon_says_so_and_spools_nothing(cli, home, folder):
    assert "No test event" in cli("install", "gemini", "--socket", folder / "none", "--hook-dir", folder / "hook")
    assert not (folder / "hook").exists()


def test_install_says_what_will_keep_the_hooks_from_running(cli, home, daemon):
    write(home, {"project/.claude/settings.json": '{"disableAllHooks": true}'})
    assert "disableAllHooks" in cli("install", "claude-code", "--project")


def test_codex_keeps_trusting_another_hook_that_uninstall_moves_and_is_told_to_trust_no_other(cli, home, daemon):
    cli("install", "codex")
    hooks, config = home / ".codex/hooks.json", home / ".codex/config.toml"
    fields = json.loads(hooks.read_text())
    fields["hooks"]["Stop"] += [THEIRS, THEIRS]
    hooks.write_text(json.dumps(fields))
    config.write_text(config.read_text() + f'\n[hooks.state."{hooks}:stop:1:0"]\ntrusted_hash = "theirs"\n')
    cli("install", "codex")
    cli("uninstall", "codex")
    assert tomllib.loads(config.read_text()) == {"hooks": {"state": {f"{hooks}:stop:0:0": {"trusted_hash": "theirs"}}}}


@pytest.mark.parametrize(
    "text",
    [
        '# policy\n[features]\nx = true\n\n[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ncommand = "a"  # why\n[other]\n',
        'features.x = true  # why\n[hooks]\nmanaged_dir = "/a"\nStop = [{hooks = [{command = "a"}]}]\n',
        'hooks = {Stop = [{hooks = [{command = "a"}]}]}  # why\n',
    ],
)
def test_managed_hooks_go_into_codexs_requirements_however_those_are_written(text):
    path, codex = Path("requirements.toml"), named("codex")
    fields = codex.registered(tomllib.loads(text), "managed", [])
    written = settings_file.rewritten(text, fields, path)
    assert "# why" in written
    assert len(tomllib.loads(written)["hooks"]["Stop"]) == 2
    removed = settings_file.rewritten(written, codex.registered(fields, "managed", None), path)
    assert tomllib.loads(removed)["hooks"] == tomllib.loads(text)["hooks"]


OTHERS = st.recursive(
    st.sampled_from([1, "//", '"/*', None]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from("abc"), OTHERS), st.sampled_from([None, 2]), st.booleans())
def test_any_settings_keep_their_values_and_comments_through_install_and_uninstall(others, indent, has_hooks):
    path, gemini = Path("settings.json"), named("gemini")
    fields = {**({"hooks": {"BeforeTool": [THEIRS], "x": others}} if has_hooks else {}), **others}
    text = json.dumps(fields, indent=indent).replace(",", " /*a*/ , //b\n").replace("{", "{/*c*/")
    installed = gemini.registered(fields, "user", [])
    written = settings_file.rewritten(text, installed, path)
    removed = settings_file.rewritten(written, gemini.registered(installed, "user", None), path)
    assert settings_file.parse(written, path, comments=True) == installed
    assert removed.split() == text.split()


def test_geminis_tools_are_not_blocked_when_the_hook_is_gone():
    command = named("gemini").handler("BeforeTool", "user", ["--socket=/a b"])["command"]
    assert subprocess.run(["bash", "-c", command.replace(str(HOOK), "/gone")], capture_output=True).returncode == 0


def test_the_plugin_has_the_events_that_install_registers():
    assert tuple(json.loads((ROOT / ".claude-plugin/hooks.json").read_text())["hooks"]) == named("claude").events


def test_the_plugin_records_with_only_python_when_recorderd_is_not_installed(home, daemon, folder):
    for part in (".claude-plugin", "hook", "format", "durable"):
        shutil.copytree(ROOT / part, folder / "plugin" / part)
    env = {"PATH": "/usr/bin:/bin", "HOME": str(home), **daemon.hook_env}
    payload = b'{"session_id": "s", "hook_event_name": "Stop"}'
    subprocess.run([folder / "plugin/.claude-plugin/hook"], input=payload, env=env, check=True)
    assert "Stop" in daemon.events()


def test_no_hook_stands_down_because_a_file_names_another(cli, daemon):
    cli("install", "claude-code")
    for via in ("managed", "run", "user", "project", "plugin"):
        daemon.hook({"session_id": via, "hook_event_name": "Notification"}, f"--via={via}", env={"HIVE_RUN": "py"})
        assert daemon.events(via)[-1] == "Notification"


def test_run_merges_the_users_settings_and_keeps_them_off_the_command_line(home, folder):
    write(home, {"mine.json": '{"env": {"KEY": "secret"}, "disableAllHooks": true, "hooks": {"Stop": [%s]}}'})
    command = ["/bin/claude", "--settings", "{}", f"--settings={home}/mine.json", "-p", "--", "--settings"]
    planned = launch(command, ["--socket", "/s"], folder)
    assert planned.argv[3:] == ["-p", "--", "--settings"]
    merged = json.loads(Path(planned.argv[2]).read_text())
    assert (merged["env"], merged["disableAllHooks"]) == ({"KEY": "secret"}, False)
    assert merged["hooks"]["Stop"][0] == THEIRS
    assert merged["hooks"]["Stop"][1]["hooks"][0]["args"][-2:] == ["--socket", "/s"]


@pytest.mark.parametrize("words", [["--bare"], ["--settings", "missing.json"], ["--settings", "{a"]])
def test_run_refuses_a_claude_that_would_not_be_recorded(home, folder, words):
    with pytest.raises(BadData, match=words[0].strip("-")):
        launch(["claude", *words], [], folder)


def test_run_leaves_any_other_command_as_it_is(folder):
    planned = launch(["python", "claude"], [], folder)
    assert (planned.argv, planned.env) == (["python", "claude"], {})


@pytest.fixture
def spaced_hook(folder, monkeypatch):
    """The script as pip writes it into an environment whose path holds a space."""
    (folder / "my env").symlink_to(sys.prefix)
    (folder / "my bin").mkdir()
    script = folder / "my bin/recorderd-hook"
    script.write_text(f"#!{folder}/my env/bin/python3\n" + HOOK.read_text().partition("\n")[2])
    script.chmod(0o755)
    monkeypatch.setattr(sys, "argv", [str(script.with_name("recorderd"))])
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    return script


@pytest.mark.parametrize("runtime", FILES)
def test_hooks_work_from_an_environment_whose_path_holds_a_space(cli, home, daemon, spaced_hook, runtime):
    cli("install", runtime)
    assert "already" in cli("install", runtime)
    assert named(runtime).installed("user").program == str(spaced_hook)
    handler = named(runtime).read(named(runtime).path("user"))["hooks"]["SessionStart"][0]["hooks"][0]
    command = [handler["command"], *handler["args"]] if "args" in handler else ["sh", "-c", handler["command"]]
    payload = json.dumps({"session_id": "s", "hook_event_name": "SessionStart"}).encode()

    assert subprocess.run(command, input=payload, capture_output=True, check=True).stderr == b""
    subprocess.run([ROOT / ".claude-plugin/hook"], input=payload, check=True)

    assert daemon.record("s").read_text().count('"SessionStart"') == 1
    cli("uninstall", runtime)
    assert not named(runtime).installed("user")


def test_a_hook_whose_python_is_gone_is_a_problem(cli, home, folder, daemon, spaced_hook):
    cli("install", "claude-code")
    (folder / "my env").unlink()
    assert "lost its Python" in cli("doctor", status=1)


@pytest.mark.parametrize(
    "change", [(str(ROOT), "/gone"), (str(sys.version_info[:2]), "(3, 0)")], ids=["folder", "python"]
)
def test_an_installed_hook_skips_site_until_an_upgrade_has_moved_its_code(change):
    *start, code, program = hook_command()
    code = code.removesuffix("main()") + "print('site' in sys.modules)"
    assert run(*start, code, program).stdout == "False\n"
    assert run(*start, code.replace(*change), program).stdout == "True\n"
