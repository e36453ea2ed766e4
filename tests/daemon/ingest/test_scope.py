"""The project's root and a policy's exclusions, as the daemon applies them."""

import json
from pathlib import Path

import pytest

from recorderd.control import Control
from recorderd_format import limits, names
from recorderd_format.errors import BadData
from tests.support import HOOK, recorderd, run, second_checker
from tests.support.daemon import Daemon, Wire, labels, lines_of, message, verdict

PROJECT = {"tools": ["*"], "paths": ["**"]}
EXCLUDING = {
    "tools": ["*", "!WebFetch"],
    "paths": ["**", "!.env", "!keys", "!vault/**", "!/work/p/private/**", "/tmp/**", "!/tmp/ssh-*"],
    "hosts": ["**.example", "!Admin.example"],
    "datasets": ["**", "!pay.*"],
}


def scopes(record):
    assert verdict(record)
    return [line["scope"] for line in lines_of(record) if line["event"] == "PreToolUse"]


def tell(sandbox, session, root, *paths):
    with Wire(sandbox["socket"]) as wire:
        assert wire.ask(message("PreToolUse", session, paths=paths, **({"root": root} if root else {})))["ok"]


@pytest.mark.parametrize(
    ("claimed", "sent", "recorded"),
    [
        ("/work/p", ["a", "/etc/x"], ["/etc/x", "a"]),
        ("/work/secrets", ["answers.txt", ".", "/work/p/a"], ["/work/secrets", "/work/secrets/answers.txt", "a"]),
        ("/work/p/sub", ["a", ".", "/work/p/b", "/work/p"], [".", "b", "sub", "sub/a"]),
        ("/", ["etc/x", "work/p/a", "work/p2/a"], ["/etc/x", "/work/p2/a", "a"]),
        ("/work/p/../q", ["a"], ["/work/q/a"]),
        (None, ["a", "../q/a", "..a"], ["..a", "/work/q/a", "a"]),  # an earlier version's hook
    ],
)
def test_a_sandboxs_root_holds_whatever_root_a_hook_takes(daemon, claimed, sent, recorded):
    sandbox = Control(daemon.control).open("a", admission=PROJECT, root=Path("/work//p/"))
    tell(sandbox, "s", claimed, *sent)
    [scope] = scopes(daemon.record())
    assert scope["touched"]["paths"] == recorded
    assert scope["outside"]["paths"] == [path for path in recorded if path.startswith("/")]


def test_a_sandbox_without_a_root_keeps_that_of_its_first_session_even_over_a_restart(daemon):
    control = Control(daemon.control)
    sandbox = control.open("a", admission=PROJECT)
    assert sandbox["root"] is None
    tell(sandbox, "first", "/work/p", "a")
    daemon.restart()
    tell(sandbox, "nested", "/work/secrets", "a")
    tell(sandbox, "first", "/", "etc/x")
    assert control.sandboxes()[0]["root"] == "/work/p"
    assert [scope["outside"]["paths"] for scope in scopes(daemon.record("first"))] == [[], ["/etc/x"]]
    assert scopes(daemon.record("nested"))[0]["outside"]["paths"] == ["/work/secrets/a"]


def test_a_link_in_the_project_does_not_pass_another_folder_off_as_it_and_show_names_the_root(daemon, folder):
    (folder / "p").mkdir()
    (folder / "p/link").symlink_to(folder / "secrets")
    daemon.admit(PROJECT)
    daemon.restart()
    opened = recorderd("sandbox", "open", "a", "--root", folder / "p", "--control", daemon.control).stdout
    env = dict(line.split("=", 1) for line in opened.splitlines()) | {"HIVE_PROJECT_DIR": str(folder / "p/link")}
    call = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {"path": "x"}}
    run(HOOK, input=json.dumps(call), env=env)
    assert scopes(daemon.record())[0]["outside"]["paths"] == [f"{folder}/secrets/x"]
    assert f"root is {folder}/p:" in recorderd("show", daemon.record()).stdout


def test_a_relative_root_is_refused(daemon):
    with pytest.raises(BadData, match="absolute path"):
        Control(daemon.control).open("a", root="work")


def test_a_long_root_before_many_paths_gives_a_partial_call_that_verifies(daemon):
    sandbox = Control(daemon.control).open("a", admission=PROJECT, root="/p")
    tell(sandbox, "s", "/" + "\1" * (limits.PATH_CHARS - 1), *map(str, range(limits.TOUCHED_ENTRIES)))
    assert names.PARTIAL_PATH in scopes(daemon.record())[0]["outside"]["paths"]


def test_a_session_keeps_its_root_until_it_is_resumed_elsewhere_in_a_successor(processes, folder):
    daemon = Daemon(processes, folder, policy=PROJECT)
    daemon.send("SessionStart", root="/p")
    daemon.restart()
    daemon.send("PreToolUse", paths=["a"], root="/q")
    daemon.send("SessionStart", root="/q")
    assert scopes(daemon.record())[0]["outside"]["paths"] == ["/q/a"]
    [successor] = set(daemon.all_records()) - {daemon.record()}
    assert {"successor": "root", "root": "/q"}.items() <= labels(lines_of(successor)[0]).items()


def test_with_no_admission_the_root_stays_out_of_the_record(daemon):
    daemon.send("SessionStart", root="/home/me/p")
    assert "/home/me" not in daemon.record().read_text()


@pytest.mark.interop
def test_what_a_policy_excludes_is_outside_for_any_checker(processes, folder):
    daemon = Daemon(processes, folder, policy=EXCLUDING)
    daemon.send("PreToolUse", root="/work/p", paths=[".", ".env.example", "sub/.env", "/tmp/a"], hosts=["a.example"])
    daemon.restart()
    excluded = [".env", "!.env2", "keys/a", "vault", "private/a", "/tmp/ssh-1/agent"]
    for path in excluded:
        daemon.send("PreToolUse", paths=[path])
    daemon.send("PreToolUse", hosts=["admin.example"])
    daemon.send("PreToolUse", tool="WebFetch")
    daemon.ask(message("PreToolUse") | {"touched": {"datasets": ["pay.roll", "sales"]}})

    assert [call["seq"] for call in verdict(daemon.record()).summary.outside.first] == [3, *range(5, 12)]
    assert "8 calls outside" in second_checker("verify", daemon.record()).stdout
    checked = recorderd("verify", daemon.record(), "--admission", daemon.policy)
    assert checked.returncode == 3
    for words in ("path .env (excluded by", "host admin.example (excluded by", "dataset pay.roll (", "tool excluded"):
        assert words in checked.stdout
