"""Each way to install, as an ordinary user with Debian's python3, far from the checkout, and the real Claude Code."""

import json
import shlex
import shutil

import pytest

from recorderd import __version__
from tests.deployed import base
from tests.deployed.engine import ENGINE
from tests.install.sessions import bash, calls, events, prompt, records
from tests.support import need, run, wait_for
from tests.support.machine import HOME, RUNTIMES, Machine
from tests.support.users import AGENT_UID

GIT_URL = f"git+file://{HOME}/recorderd.git"
HOSTED_GIT_URL = GIT_URL.replace("://", "://localhost")  # Debian's pipx takes no URL without a host
WHEEL = "~/wheel/recorderd-*.whl"
CLAUDE = shlex.join(["claude", "-p", prompt("one"), "--allowedTools", "Bash"])
ACTIVATE = ". ~/.venvs/recorderd/bin/activate"
VENV = f"python3 -m venv ~/.venvs/recorderd && {ACTIVATE}"
CONSOLE = """
coproc { exec recorderd ui --no-open; }
{ read -r title; read -r link; } <&$COPROC
token=$(curl -fsS -H "Authorization: Bearer ${link#*=}" ${link%#*}api/token)
curl -fsS -H "Authorization: Bearer $token" ${link%#*}view/
kill $COPROC_PID
"""
# Reports numbered calls in two sessions through the installed hook, as long as its arguments run.
UNDER_LOAD = """
import json, os, subprocess, sys, threading
with open(os.path.expanduser("~/.claude/settings.json")) as file:
    handler = json.load(file)["hooks"]["PreToolUse"][0]["hooks"][0]
def report(session, count=0):
    while not count or command.poll() is None:
        call = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": f"cat {count}"}}
        payload = json.dumps({"session_id": session, **call})
        subprocess.run([handler["command"], *handler["args"]], input=payload.encode())
        count += 1
    os.write(1, f"{session} {count}\\n".encode())
command = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
for session in ("a", "b"):
    threading.Thread(target=report, args=[session]).start()
sys.exit(command.wait())
"""
# How to install, upgrade and remove.
TOOLS = {
    "pip-wheel": (f"{VENV} && pip install {WHEEL}", f"pip install --upgrade {WHEEL}", "pip uninstall --yes recorderd"),
    "pipx-git": (f"pipx install {HOSTED_GIT_URL}", "pipx upgrade recorderd", "pipx uninstall recorderd"),
    "uv-git": (f"uv tool install {GIT_URL}", "uv tool upgrade recorderd", "uv tool uninstall recorderd"),
}


class Developer:
    """An account with the libraries' wheels in place of a registry."""

    def __init__(self, machine):
        need("curl", "pipx", "useradd", ENGINE / "bin/uv")
        self.machine, self.home = machine, machine.home
        machine.run("useradd", "--uid", AGENT_UID, "--home-dir", HOME, "--no-create-home", "dev")
        machine.write(".config/uv/uv.toml", f'no-index = true\nfind-links = ["{HOME}/libraries"]\n')
        (self.home / ".local/bin").mkdir(parents=True)
        (self.home / ".local/bin/uv").symlink_to(ENGINE / "bin/uv")
        machine.env |= {
            "PATH": f"{HOME}/.local/bin:{RUNTIMES}/node_modules/.bin:/usr/bin",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": f"{HOME}/libraries",
        }

    def publish(self, checkout):
        """Makes it the wheel at WHEEL, and the newest commit at GIT_URL."""
        for name in ("wheel", "source"):
            shutil.rmtree(self.home / name, ignore_errors=True)
        (self.home / "wheel").mkdir()
        shutil.move(base.wheelhouse(self.home / "libraries", checkout), self.home / "wheel")
        shutil.copytree(checkout, self.home / "source", ignore=shutil.ignore_patterns("tests"))
        run("chown", "-hR", f"{AGENT_UID}:{AGENT_UID}", self.home, check=True)
        git = "git --git-dir ~/recorderd.git --work-tree ~/source -c user.name=dev -c user.email=dev@example.test"
        self.type(f"git init -q --bare -b main ~/recorderd.git; {git} add --all; {git} commit -qm next; rm -r ~/source")

    def type(self, script, command="echo hi", **options):
        """In a new shell. The model will ask for `command`."""
        script = f"if [ -d ~/.venvs ]; then {ACTIVATE}; fi\n{script}"
        user = "setpriv", f"--reuid={AGENT_UID}", f"--regid={AGENT_UID}", "--clear-groups"
        return self.machine.run(*user, "bash", "-ec", script, scripts={"one": [[bash(command)], "Done."]}, **options)

    def session(self, script=CLAUDE, **options):
        """The one record that this adds."""
        before = records(self.machine.data)
        self.type(script, **options)
        ended = wait_for(
            lambda: [path for path in set(records(self.machine.data)) - set(before) if "Seal" in events(path)]
        )
        (record,) = ended
        return record


@pytest.fixture
def developer(folder):
    with Machine(folder) as machine:
        yield Developer(machine)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return base.copy_checkout(tmp_path_factory.mktemp("checkout"))


def follow_the_readme(developer):
    developer.type("recorderd admission init --boundary")
    record = developer.session(f"recorderd run -- {CLAUDE}")
    assert calls(record) == (1, 1, 0)
    assert record.stem[:8] in developer.type("recorderd ls").stdout
    assert "INTACT" in developer.type(f"recorderd verify {record.stem}").stdout
    developer.type(f"recorderd report {record.stem} -o report.html")
    assert record.stem in (developer.home / "project/report.html").read_text()

    assert record.stem[:8] in developer.type(CONSOLE).stdout

    developer.type("echo hush > ~/private.txt; echo 'cat ~/private.txt' > build.sh")
    record = developer.session(f"recorderd run -- {CLAUDE}", command="sh build.sh")
    assert "private.txt" in developer.type(f"recorderd verify {record.stem}", status=3).stdout


@pytest.mark.parametrize("source", [WHEEL, GIT_URL], ids=["wheel", "git"])
def test_the_hook_works_alone_and_then_the_readme_s_steps_do(developer, checkout, source):
    developer.publish(checkout)
    developer.type(f"{VENV} && pip install --no-deps {source}")
    assert "only `recorderd-hook` works" in developer.type("recorderd ls", status=2).stderr
    call = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    hook = "recorderd-hook --socket ~/alone.sock --hook-dir ~/hook"
    done = developer.type(f"echo '{json.dumps(call)}' | {hook} --journal ~/journal")
    assert (done.stdout, len(list(developer.home.glob("journal/**/*.jsonl")))) == ("", 1)

    developer.type(f"cp -a ~/.venvs/recorderd ~/bare; pip install {source}; recorderd demo")
    developer.type(
        "recorderd serve --dir ~/data --socket ~/alone.sock & until [ -S ~/alone.sock ]; do sleep 0.1; done; "
        f"~/bare/bin/python ~/bare/bin/{hook} --flush; kill $!; wait"
    )
    assert '"PreToolUse"' in (developer.home / "data/records/s.jsonl").read_text()
    follow_the_readme(developer)


def test_the_readme_s_steps_and_installed_hooks_work_from_a_tool_s_own_environment(developer, checkout):
    developer.publish(checkout)
    developer.type(f"uv tool install {WHEEL}")
    follow_the_readme(developer)
    developer.type("recorderd install claude-code --journal")
    compiled = set(developer.home.glob(".local/share/uv/tools/**/recorderd_*/**/*.pyc"))
    assert calls(developer.session()) == (1, 1, 0)
    written = set(developer.home.glob(".local/share/uv/tools/**/recorderd_*/**/*.pyc")) - compiled
    assert compiled and not written  # or `uv tool install --force` could fail to remove their folders


@pytest.mark.parametrize("tool", TOOLS)
def test_installed_hooks_record_across_an_upgrade_from_the_release_and_go_without_a_trace(developer, checkout, tool):
    install, upgrade, remove = TOOLS[tool]
    settings = developer.home / ".claude/settings.json"
    developer.machine.write(".claude/settings.json", mine := {"env": {"MINE": "1"}})
    developer.publish(base.released_checkout())
    developer.type(install)
    developer.type("recorderd install claude-code", status=None)  # the release's took a slow first start for a failure
    made = [developer.session()]

    developer.publish(checkout)
    developer.type(upgrade)
    assert developer.type("recorderd --version; recorderd ui --help").stdout.startswith(f"recorderd {__version__}\n")
    made.append(developer.session())  # with the release's entries, and its daemon, which still runs
    developer.type("recorderd install claude-code; recorderd doctor")
    made.append(developer.session(f"recorderd run -- {CLAUDE}"))
    for record in made:
        assert calls(record) == (1, 1, 0)
        developer.type(f"recorderd verify {record.stem}")

    hooked = settings.read_text()
    developer.type(f"recorderd uninstall claude-code; {remove}")
    assert json.loads(settings.read_text()) == mine
    developer.type("command -v recorderd || command -v recorderd-hook", status=1)
    settings.write_text(hooked)  # as for someone who removed the package first
    developer.type(CLAUDE, command="touch not-blocked")
    assert (developer.home / "project/not-blocked").exists()


@pytest.mark.parametrize(
    ("install", "again"),
    [
        (f"{VENV} && pip install", "pip install --force-reinstall --no-deps"),
        ("pipx install", "pipx install --force --pip-args=--force-reinstall"),  # Debian's would keep the same version
        ("uv tool install", "uv tool install --reinstall"),
    ],
    ids=["pip", "pipx", "uv"],
)
def test_installed_hooks_lose_no_event_while_their_files_are_replaced(developer, checkout, install, again):
    developer.publish(checkout)
    developer.type(f"{install} {WHEEL}; recorderd install claude-code")
    done = developer.type(f"/usr/bin/python3 -c {shlex.quote(UNDER_LOAD)} {again} {WHEEL}; recorderd-hook --flush")
    counts = dict(map(str.split, done.stdout.splitlines()))
    for session in ("a", "b"):
        record = developer.machine.data / f"records/{session}.jsonl"
        assert calls(record)[0] == int(counts[session]) > 1, done.stderr
        developer.type(f"recorderd verify {record.stem}")
