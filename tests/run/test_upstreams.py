"""Which upstream the gateway of `recorderd run` is given. Nothing here connects to one."""

import json
from pathlib import Path

import pytest

from recorderd.run import upstreams
from recorderd.run.gateway_process import upstreams_of
from recorderd.run.upstreams.base import ProjectsOwnProvider, without_proxy_for_loopback
from recorderd_gateway.assumed import AssumedUpstream
from recorderd_gateway.upstream import Upstream
from recorderd_hook import runtimes
from tests.support.home import home  # noqa: F401

A, B, C = (f"https://{name}.invalid/v1" for name in "abc")
URL, GEMINI_URL = "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"
USER, PROJECT, MANAGED = ".claude/settings.json", "project/.claude/settings.json", "etc/claude-code/managed-settings"
CODEX, OWN_PROVIDER = ".codex/config.toml", f'model_provider = "own"\nmodel_providers.own.base_url = "{A}"'
API_KEY = {".codex/auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": "dummy"}}
BY_KEY = {".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}}}
BY_GOOGLE = {"security": {"auth": {"selectedType": "oauth-personal"}}}


def env(**variables):
    return {"env": variables}


@pytest.fixture
def routing(home, monkeypatch):  # noqa: F811
    for name, (managed, *rest) in runtimes._SETTINGS.items():
        monkeypatch.setitem(runtimes._SETTINGS, name, (f"{home}{managed}", *rest))

    def find(command, files, variables):
        for name, content in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return upstreams.routing(command.split(), {"HOME": str(home), **variables})

    return find


@pytest.mark.parametrize(
    ("command", "files", "variables", "expected"),
    [
        ("claude", {}, {}, "https://api.anthropic.com"),
        ("claude", {}, {URL: A}, A),
        ("claude", {".claude.json": env(**{URL: B})}, {URL: A}, B),
        ("claude", {USER: "\ufeff" + json.dumps(env(**{URL: B})) + "\r\n"}, {URL: A}, B),
        ("claude --setting-sources project", {USER: env(**{URL: B})}, {URL: A}, A),
        ("claude --settings mine.json", {USER: env(**{URL: B}), "project/mine.json": env(**{URL: C})}, {}, C),
        ("claude", {PROJECT: env(**{URL: B})}, {URL: A}, A),
        ("claude", {PROJECT: env(**{URL: A, "ANTHROPIC_AUTH_TOKEN": "dummy"})}, {URL: A}, A),
        ("claude", {PROJECT: "{ no JSON"}, {URL: A}, A),
        ("claude", {USER: env(CLAUDE_CODE_USE_BEDROCK="0")}, {URL: A, "CLAUDE_CODE_USE_BEDROCK": "1"}, A),
        ("codex", API_KEY, {}, "https://api.openai.com/v1"),
        ("codex", {"etc/codex/config.toml": f'openai_base_url = "{A}"'}, {}, A),
        ("codex", {CODEX: OWN_PROVIDER, "project/.codex/config.toml": OWN_PROVIDER.replace(A, B)}, {}, A),
        ("codex -p w", {CODEX: OWN_PROVIDER, ".codex/w.config.toml": f'model_providers.own.base_url = "{B}"'}, {}, B),
        (f"codex exec --config=model_providers.own.base_url={C}", {CODEX: OWN_PROVIDER}, {}, C),
        ("gemini", BY_KEY, {}, "https://generativelanguage.googleapis.com"),
        ("gemini", BY_KEY | {".gemini/.env": f"{GEMINI_URL}={B}"}, {GEMINI_URL: A}, A),
        ("agent", {"project/.env": f"OPENAI_BASE_URL={B}"}, {"OPENAI_BASE_URL": A}, A),
        ("agent", {"project/.env": "OPENAI_API_KEY='sk-proj-x'\r\n"}, {}, "https://api.openai.com/v1"),
        ("agent", {}, {"ANTHROPIC_API_KEY": "sk-ant-api03-x"}, "https://api.anthropic.com"),
    ],
)
def test_the_upstream_is_the_one_that_the_user_has_chosen(routing, command, files, variables, expected):
    assert list(routing(command, files, variables).upstreams.values()) == [expected]


@pytest.mark.parametrize(
    ("command", "files", "variables", "cause"),
    [
        ("claude", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "BEDROCK"),
        ("claude", {USER: env(CLAUDE_CODE_USE_VERTEX=1)}, {}, "VERTEX"),
        ("claude", {USER: "{ no JSON"}, {}, "not valid JSON"),
        ("claude", {f"{MANAGED}.d/10.json": env(**{URL: A})}, {}, "10.json sets"),
        ("claude", {f"{MANAGED}.json": {"allowedProviders": ["anthropic"]}}, {}, "allowedProviders"),
        ("claude", {f"{MANAGED}.json": env(NO_PROXY="corp")}, {"HTTPS_PROXY": A}, "NO_PROXY"),
        ("claude", {".claude/remote-settings.json": {"model": "x"}}, {}, "server-managed"),
        ("claude", {".config/anthropic/configs/default.json": {"base_url": A}}, {}, "profile"),
        ("claude", {}, {URL: "https://me:secret@a.invalid"}, "has a user"),
        ("claude", {}, {"HTTPS_PROXY": "socks5://me:secret@a.invalid"}, "not an HTTP proxy"),
        ("codex", {".codex/auth.json": {"auth_mode": "chatgpt", "tokens": {"id": "secret"}}}, {}, "API key"),
        ("codex", API_KEY, {"OPENAI_BASE_URL": A}, "OPENAI_BASE_URL"),
        ("codex", API_KEY | {"etc/codex/managed_config.toml": OWN_PROVIDER}, {}, "managed_config.toml"),
        ("codex --oss", API_KEY, {}, "--oss"),
        ("codex -c model_provider=amazon-bedrock", API_KEY, {}, "amazon-bedrock"),
        ("gemini", {".gemini/settings.json": BY_GOOGLE}, {}, "oauth-personal"),
        ("gemini", BY_KEY | {"etc/gemini-cli/settings.json": BY_GOOGLE}, {}, "oauth-personal"),
        ("gemini", BY_KEY | {".gemini/.env": f"\ufeffexport {GEMINI_URL} = {B}\r\n"}, {}, ".env sets"),
        ("gemini --sandbox", BY_KEY, {}, "sandbox"),
        ("agent", {}, {}, "no provider's API key"),
        ("agent", {}, {"OPENAI_API_KEY": "sk-secret"}, "OPENAI_API_KEY does not look like"),
        ("agent", {"project/.env": "ANTHROPIC_API_KEY=sk-or-secret"}, {}, "ANTHROPIC_API_KEY does not look like"),
        ("agent", {}, {"GOOGLE_API_KEY": "secret"}, "GOOGLE_API_KEY does not look like"),
        ("agent", {}, {"OPENAI_API_KEY": "secret", "OPENAI_API_BASE": A}, "OPENAI_API_BASE"),
        (
            "python a/b.py",
            {"project/a/b.py": "", "project/a/.env": f"OPENAI_API_KEY=secret\nOPENAI_BASE_URL={A}"},
            {},
            "a/.env",
        ),
    ],
)
def test_in_doubt_nothing_is_relayed_and_a_note_says_why(routing, command, files, variables, cause):
    found = routing(command, files, variables)
    [note] = found.notes
    assert not found.upstreams
    assert cause in note
    assert "secret" not in note


@pytest.mark.parametrize(
    ("command", "files"),
    [
        (
            "claude",
            {PROJECT: env(**{URL: B}), "project/.claude/settings.local.json": env(ANTHROPIC_AUTH_TOKEN="dummy")},
        ),
        ("claude", {PROJECT: env(CLAUDE_CODE_USE_BEDROCK="1")}),
        ("gemini", BY_KEY | {"project/.env": f"{GEMINI_URL}={B}\nGEMINI_API_KEY=dummy"}),
        ("gemini", BY_KEY | {"project/.gemini/settings.json": BY_GOOGLE}),
    ],
)
def test_a_project_with_its_own_provider_neither_goes_round_the_gateway_nor_has_its_key_sent_elsewhere(
    routing, command, files
):
    with pytest.raises(ProjectsOwnProvider, match="--no-gateway"):
        routing(command, files, {})


@pytest.mark.parametrize(("command", "variable"), [("claude", URL), ("gemini", GEMINI_URL), ("agent", URL)])
def test_an_upstream_that_nobody_named_is_only_assumed(routing, command, variable):
    key = {"ANTHROPIC_API_KEY": "sk-ant-api03-x"}
    assert [*map(type, upstreams_of(routing(command, BY_KEY, key)).values())] == [AssumedUpstream]
    assert [*map(type, upstreams_of(routing(command, BY_KEY, key | {variable: A})).values())] == [Upstream]


def test_a_program_that_may_start_gemini_cli_gets_no_variable_that_would_stop_it(routing, folder):
    (folder / "gemini").touch(0o755)
    variables = {"GEMINI_API_KEY": "AIza" + "x" * 35, "PATH": str(folder)}
    assert not routing("make", {}, variables).upstreams
    assert list(routing("make", BY_KEY, variables).upstreams) == ["gemini"]


def test_claude_code_is_said_to_lose_features_and_its_tools_get_no_base_url_that_the_user_had_not_set(routing, folder):
    found = routing("claude", {"mine.sh": "export MINE=1\n"}, {"CLAUDE_ENV_FILE": str(folder / "home/mine.sh")})
    _, _, settings = found.pin(["claude"], {"anthropic": A}, {URL: A}, folder)
    pinned = json.loads(Path(settings).read_text())["env"]
    assert "Remote Control" in found.notes[0]
    assert pinned[URL] == A
    assert Path(pinned["CLAUDE_ENV_FILE"]).read_text() == f"unset {URL}\nexport MINE=1\n"


@pytest.mark.parametrize(("given", "expected"), [("", "127.0.0.1"), ("corp", "corp,127.0.0.1"), ("*", "*")])
def test_both_spellings_of_no_proxy_keep_what_they_had(given, expected):
    assert without_proxy_for_loopback({"no_proxy": given}) == {"NO_PROXY": expected, "no_proxy": expected}
