import json

import pytest

from recorderd.install import first_policy, machine_section
from recorderd_format.admission import Admission
from recorderd_format.observations import Observation, Surroundings
from tests.support.daemon import Daemon
from tests.support.forger import BoundaryForger

POLICY = ".claude/hive-admission.json"


@pytest.fixture
def record(daemon):
    daemon.send("PreToolUse", tool="Read", paths=["a.py", "/etc/hosts", "/tmp/**"])
    daemon.send("PreToolUse", tool="Bash", hosts=["pkg.example"])
    return daemon.record()


def test_init_writes_a_sound_policy_where_hooks_look_and_never_overwrites_one(cli, home):
    cli("admission", "init")
    assert "is sound" in cli("admission", "check", POLICY)
    (home / "project" / POLICY).write_text("mine")
    assert "exists" in cli("admission", "init", status=2)
    assert (home / "project" / POLICY).read_text() == "mine"


def test_a_policy_from_a_record_admits_its_calls_and_no_wildcard_of_the_agents(cli, home, record):
    cli("admission", "init", "--from", record)
    policy = json.loads((home / "project" / POLICY).read_text())
    assert (policy["tools"], policy["hosts"]) == (["Bash", "Read"], ["pkg.example"])
    assert policy["paths"] == ["**", "/etc/hosts", "/tmp/??"]
    assert "0 of 2 calls" in cli("admission", "check", POLICY, record)


def test_check_lists_what_a_policy_would_flag(cli, home, record):
    (home / "p.json").write_bytes(b'\xef\xbb\xbf{"tools": ["Read"],\r\n"paths": ["**", "/tmp/**"]}')
    assert "/etc/hosts" in cli("admission", "check", home / "p.json", record, status=3)
    flagged = json.loads(cli("admission", "check", home / "p.json", record, "--json", status=3))["outside_admission"]
    assert flagged == [
        {"seq": 2, "tool": "Read", "outside": {"tool": False, "paths": ["/etc/hosts"], "hosts": []}},
        {"seq": 3, "tool": "Bash", "outside": {"tool": True, "paths": [], "hosts": ["pkg.example"]}},
    ]


def test_a_partial_call_stays_outside_a_policy_made_from_its_record(cli, home, daemon):
    daemon.send("PreToolUse", partial=True, hosts=["no host"])
    cli("admission", "init", "--from", daemon.record())
    assert "1 of 1 call" in cli("admission", "check", POLICY, daemon.record(), status=3)


def test_check_names_a_slip(cli, home):
    (home / "p.json").write_text('{"host": ["a"]}')
    assert 'did you mean "hosts"' in cli("admission", "check", home / "p.json", status=1)


def test_a_record_without_an_admission_is_said_to_name_only_tools(cli, processes, folder):
    plain = Daemon(processes, folder)
    plain.send("PreToolUse", paths=["/etc/hosts"])
    assert "only tools" in cli("admission", "init", "--from", plain.record(), "-o", "-")


def test_no_policy_is_made_from_a_record_that_fails(cli, home, record):
    (home / "forged.jsonl").write_text(record.read_text().replace("pkg.example", "bad.example"))
    assert "fails the check" in cli("admission", "init", "--from", home / "forged.jsonl", status=2)


def test_check_explains_an_exclusion_and_tries_it_on_a_record(cli, home, record):
    policy = {"tools": ["*"], "paths": ["**", "/**", "!*.py"], "hosts": ["!a.example"]}
    (home / "p.json").write_text(json.dumps(policy))
    said = cli("admission", "check", home / "p.json", record, status=3)
    assert "paths: **, /**; but never *.py" in said
    assert "only takes from what other patterns admit" in said
    assert "path a.py (excluded by the policy)" in said


def test_plain_init_points_to_the_boundary_and_that_says_what_happens_to_sudo(cli, home):
    assert "--boundary" in cli("admission", "init", "-o", "plain.json")
    assert "sudo" in cli("admission", "init", "--boundary")
    assert "boundary.read: /, " in cli("admission", "check", POLICY)


@pytest.fixture
def judge(home, monkeypatch):
    """Of the policy that `init --boundary` writes for a user with programs and links in awkward places."""
    for name in ("bin/git", ".local/bin/uv", "claude", "tools/bin/cmake"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch(0o755)
    (home / ".nvm").symlink_to(home)
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "HIVE_RECORDER_DIR", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{home}/bin:{home}/.local/bin:{home}:{home}/tools/bin:/usr/bin")
    monkeypatch.chdir(home / "project")
    text, _ = first_policy.starter(boundary=True)
    found = Admission.parse(text).judge(Surroundings(root=str(home / "project")))
    return lambda kind, path, by="tool": found.judge(Observation(kind, path.replace("~", str(home)), by=by)).value


def test_the_section_for_this_machine_covers_its_programs_and_no_credentials(judge):
    for path in ("/usr/bin/git", "~/bin/git", "~/claude", "~/tools/bin/cmake", "~/.gitconfig", "/etc/passwd", "~"):
        assert judge("read", path) == "unrecorded", path
        assert judge("write", path) == "outside", path
    secrets = ".ssh/id_rsa .aws/credentials .npmrc .netrc .git-credentials .config/git/credentials notes.txt"
    secrets += " .local/share/keyrings/login .claude/.credentials.json .claude.json .cache/huggingface/token tools/key"
    for path in [*(f"~/{name}" for name in secrets.split()), "/etc/shadow", "/etc/ssl/private/a", "/proc/1/environ"]:
        assert judge("read", path) == "outside", path
    assert judge("read", "~/.claude/.credentials.json", "runtime") == "unrecorded"
    assert judge("read", "~/.ssh/id_rsa", "runtime") == judge("read", "~/.ssh/id_rsa", "helper") == "outside"


def test_what_claude_code_registers_as_it_starts_stays_on_record_and_its_neighbours_are_outside(judge):
    for path in ("~/.local/share/applications/claude-code-url-handler.desktop", "~/.config/mimeapps.list"):
        assert judge("write", path) == "inside", path
    for path in ("~/.local/share/applications/a.desktop", "~/.config/autostart/a.desktop", "~/.config/dconf/user"):
        assert judge("write", path) == "outside", path
    assert judge("read", "~/.local/state/recorderd") == "unrecorded"
    assert judge("read", "~/.local/state/recorderd/records/a.jsonl") == "outside"


@pytest.mark.parametrize(
    ("line", "reading"),
    [
        ("PasswordAuthentication no\nIdentityFile ~/.ssh/work_key", "unrecorded"),
        ("SetEnv A=hush", "outside"),
        ("ProxyCommand sshpass -p hush ssh jump", "outside"),
    ],
)
def test_sshs_settings_may_be_read_unless_they_hold_a_secret_and_never_changed(home, request, line, reading):
    (home / ".ssh").mkdir()
    (home / ".ssh/config").write_text(f"Host a\n{line}\n")
    judge = request.getfixturevalue("judge")
    assert (judge("read", "~/.ssh/config"), judge("write", "~/.ssh/config")) == (reading, "outside")


def test_hook_settings_may_be_read_and_not_changed(judge):
    for path in (POLICY, ".claude/settings.local.json", "~/.claude/skills/a/SKILL.md"):
        assert (judge("read", path), judge("write", path, "runtime")) == ("unrecorded", "outside")


@pytest.fixture
def observed(home):
    agent = (boundary := BoundaryForger()).begin().ask("Bash")
    boundary.saw("read", "a.py", "/srv/data/*", *(f"/srv/many/{n}" for n in range(30)), at=agent)
    boundary.saw("connect", host="pkg.example", address="192.0.2.1", port=443).saw("write", "/var/tmp/cc1a2b")
    boundary.saw("read", "/home/dev/.codex/auth.json").end(agent.answer().close()).save(home / "records")
    return agent.save(home / "records")


def test_a_policy_from_an_observed_record_admits_what_was_seen_but_nothing_protected(cli, home, observed):
    cli("admission", "init", "--from", observed)
    policy = json.loads((home / "project" / POLICY).read_text())
    assert policy["paths"] == ["**", "/srv/data/?", "/srv/many/*", "/var/tmp/**"]
    assert (policy["tools"], policy["hosts"], policy["boundary"]["read"]) == (["Bash"], ["pkg.example"], ["/usr/**"])
    said = cli("admission", "check", POLICY, observed, status=3)
    assert "1 of 35 observations would fall outside" in said and "auth.json (a runtime's credentials)" in said


def test_check_judges_observations_under_the_other_policy(cli, home, observed):
    (home / "p.json").write_text('{"tools": ["*"], "paths": [], "boundary": {"write": ["/**"]}}')
    found = json.loads(cli("admission", "check", home / "p.json", observed, "--json", status=3))["observed_outside"]
    assert {one.get("path") or one["host"] for one in found} == {"a.py", "pkg.example", "/home/dev/.codex/auth.json"}
    (home / "p.json").write_text('{"tools": ["*"]}')
    assert "35 observations would not have been made" in cli("admission", "check", home / "p.json", observed)


def test_a_downloaders_settings_are_listed_unless_they_hold_a_login(home):
    (home / "pip.conf").write_text("[global]\n# no password here\nindex-url = https://mirror.example/simple\n")
    (home / "npmrc").write_text("//mirror.example/:_authToken=abc\n")
    (home / "wgetrc").write_text("http_proxy = http://me:abc@proxy.example\n")
    assert [*machine_section._without_login(str(home), "pip.conf npmrc wgetrc")] == [str(home / "pip.conf")]
