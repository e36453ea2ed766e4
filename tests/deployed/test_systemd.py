"""The manual's steps for systemd, on one machine that really boots. Each test leaves the service as it found it."""

import json
import re
import shlex

import pytest

from recorderd_format.signing import SigningKey
from tests.daemon.test_boundary_record import recorded
from tests.deployed import vm_image
from tests.deployed.vm import Guest
from tests.sandbox.support import POLICY, SECRET, job
from tests.support import ROOT, recorderd
from tests.support.daemon import lines_of
from tests.support.processes import Processes
from tests.support.relays import QUESTION, STREAM

pytestmark = pytest.mark.timeout(1800)

BIN = "/opt/recorderd/bin"
DATA = "/var/lib/recorderd"
INSTALL = f"sudo {BIN}/recorderd install --service"
SOCKET = "/run/recorderd/recorderd.sock"
TO_SERVICE = f"export HIVE_RECORDER_SOCKET={SOCKET}"
OWN_HOOK_DIR = "/home/agent/own-hook"
GROUPS = {"agent": "recorderd-agents", "reader": "recorderd-readers", "orchestrator": "recorderd-control"}
MODEL = f"""
from http.server import BaseHTTPRequestHandler, HTTPServer
class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Type: text/event-stream\\r\\n\\r\\n" + {STREAM!r})
HTTPServer(("127.0.0.1", 9000), Model).serve_forever()
"""


def documented(command):
    assert any(command in page.read_text() for page in ROOT.glob("docs/**/*.md")), f"the manual lacks `{command}`"
    return command


class Host(Guest):
    def install(self):
        said = self.run(documented(INSTALL))
        for user, group in GROUPS.items():
            self.run(f"id {user} || useradd --create-home --shell /bin/bash {user}; usermod -aG {group} {user}")
        return said

    def purge(self):
        self.run(f"{BIN}/recorderd uninstall --service; rm -rf {DATA}* /etc/recorderd /run/recorderd")

    def write(self, path, text):
        self.run(f"printf %s {shlex.quote(text)} > {path}")

    def shown(self, name, unit="recorderd"):
        return self.run(f"systemctl show --value --property={name} {unit}")

    def report(self, session, *events):
        """Through the real hook. Under emulation it may give up waiting, and then it has spooled."""
        payloads = (json.dumps({"session_id": session, "hook_event_name": event}) for event in events)
        hooks = [f"echo {shlex.quote(payload)} | {BIN}/recorderd-hook" for payload in payloads]
        self.run("; ".join([TO_SERVICE, *hooks]), "agent")
        self.flush()

    def flush(self):
        self.run(f"{TO_SERVICE}; {BIN}/recorderd-hook --flush", "agent")

    def copy(self, to, names="records"):
        """For the checker, which is quicker out here."""
        return self.fetch(DATA, f"keys/key.json {names}", to)

    def start_load(self, name, python=f"{BIN}/python", hook_dir=""):
        load = f"{python} /usr/local/lib/vm_load.py {name} {hook_dir} > {name}.status 2>&1; echo $? >> {name}.status"
        self.run(f"{TO_SERVICE}; set +e; ({load}) &", "agent")
        self.await_load(name)

    def await_load(self, name):
        """Until each session has had another call written."""
        counts = [f"$(grep -sc PreToolUse {DATA}/records/{name}-{number}.jsonl)" for number in range(4)]
        for count, before in [(count, int(self.run(f"echo {count}") or 0)) for count in counts]:
            self.wait_for(f"(( {count} + 0 > {before} ))")

    def end_load(self, name):
        self.run(f"touch {name}.stop", "agent")
        self.wait_for(f"grep -xE '[0-9]+' ~agent/{name}.status")
        said = self.run(f"cat ~agent/{name}.status")
        assert said.splitlines()[-1] == "0", said
        self.flush()
        self.run(
            f"{TO_SERVICE}; [ ! -d {OWN_HOOK_DIR} ] || HIVE_HOOK_DIR={OWN_HOOK_DIR} {BIN}/recorderd-hook --flush",
            "agent",
        )
        return self.returned(name)

    def returned(self, name):
        """How many calls each session has reported."""
        return {f"{name}-{n}": int(self.run(f"wc -l < ~agent/{name}-{n}.done")) for n in range(4)}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    system, disk = vm_image.build(tmp_path_factory.mktemp("vm"))
    with Processes() as processes:
        host = Host(processes, system, disk)
        assert host.run("ls /sys/class/net") == "lo"
        assert "The service is running." in host.install()
        show = "printenv HIVE_TSA_URL"
        assert host.run(show) == host.run(f"sudo {show}") == host.run(show, "agent") == "off"
        yield host
        host.close()
    disk.unlink()


def verify(data, *flags, status=0):
    done = recorderd("verify", data, "--key", data / "keys/key.json", *flags)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def events(data, session):
    return [line["event"] for line in lines_of(data / f"records/{session}.jsonl")]


def outside(data):
    (boundary,) = data.glob("records/boundary~*.jsonl")
    return [name for name, is_outside in recorded(boundary) if is_outside]


def calls(data, session):
    lines = lines_of(data / f"records/{session}.jsonl")
    return sorted(int(line["tool"]["name"][1:]) for line in lines if line["event"] == "PreToolUse")


def assert_each_call_once(host, name, folder):
    reported = host.end_load(name)
    for session in reported:  # a record that got late events is closed again after a pause
        host.wait_for(f"tail -n 2 {DATA}/records/{session}.jsonl | grep -q SessionEnd")
    data = host.copy(folder / name, f"records/{name}-*")
    assert {path.stem: calls(data, path.stem) for path in data.glob("records/*.jsonl")} == {
        session: list(range(count)) for session, count in reported.items()
    }
    verify(data, "--require-end")


def test_another_user_records_and_each_group_gets_only_its_part(host):
    host.report("first", "SessionStart", "SessionEnd")
    record = f"{DATA}/records/first.jsonl"
    host.run(f"{BIN}/recorderd verify --require-end --key {DATA}/keys/key.json {record}", "reader")
    assert host.run(f"{BIN}/recorderd health", "orchestrator") == "healthy"

    def connect(path):
        return f"python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""

    secrets = host.run(f"find {DATA}/keys -type f -size +0 ! -name key.json").split()
    assert secrets
    refused = [("reader", f"cat {path}") for path in secrets]
    refused += [("reader", connect(SOCKET)), ("agent", connect("/run/recorderd/control.sock"))]
    for user, command in [*refused, ("agent", f"cat {record}"), ("orchestrator", f"cat {record}")]:
        assert "Permission denied" in host.attempt(command, user).stderr, (user, command)


def test_under_load_a_restart_a_crash_and_a_hang_lose_and_repeat_no_event(host, folder):
    host.start_load("load")
    socket = host.run(f"stat -c %i {SOCKET}")
    host.run(documented("systemctl restart recorderd"))
    host.await_load("load")
    host.run("systemctl kill --signal=KILL recorderd")
    host.wait_for("journalctl -u recorderd | grep \"result 'signal'\"")
    host.await_load("load")
    assert "Watchdog timeout" not in host.run(documented("journalctl -u recorderd"))
    host.run("systemctl kill --signal=STOP recorderd")
    host.wait_for("journalctl -u recorderd | grep \"result 'watchdog'\"")
    host.await_load("load")
    assert (host.shown("NRestarts"), host.run(f"stat -c %i {SOCKET}")) == ("2", socket)
    assert_each_call_once(host, "load", folder)


def test_a_sandbox_is_observed_and_its_model_calls_pass_the_gateway(host, folder):
    host.run(f"systemd-run --unit=model python3 -c {shlex.quote(MODEL)}")
    host.write("/etc/recorderd/gateway.env", "HIVE_GATEWAY_UPSTREAMS=anthropic=http://127.0.0.1:9000\n")
    host.run(documented("sudo systemctl enable --now recorderd-gateway"))
    host.wait_for("curl -s http://127.0.0.1:8789")
    host.run(f"install -d -o agent /work /vault; echo hush > {SECRET}")
    policy = {**POLICY, "boundary": {**POLICY["boundary"], "read": [*POLICY["boundary"]["read"], "/opt/**"]}}
    host.write("/etc/policy.json", json.dumps(policy))
    flags = "--admission /etc/policy.json --root /work --uid $(id -u agent) --journal --json"
    box = json.loads(host.run(f"{BIN}/recorderd sandbox open job-7 {flags}", "orchestrator"))

    ask = f"curl -sS -d {shlex.quote(json.dumps(QUESTION))} {box['gateway']['urls']['anthropic']}/v1/messages"
    assert host.run(ask, "agent") == STREAM.decode().strip()
    host.run("systemctl restart recorderd; systemctl restart --no-block recorderd-gateway")
    assert host.run(f"{ask} --unix-socket {box['gateway']['socket']}", "agent") == STREAM.decode().strip()

    launcher = f"""setpriv --reuid agent --regid agent --clear-groups bwrap --unshare-net --dev /dev --clearenv
        --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind /lib64 /lib64 --ro-bind /opt /opt --ro-bind /vault /vault
        --bind /work /work --chdir /work --bind {box["hook_dir"]} /run/hook --setenv PATH {BIN}:/usr/bin
        --setenv HIVE_TSA_URL off --setenv HIVE_HOOK_DIR /run/hook
        --setenv HIVE_RECORDER_SOCKET /run/hook/recorderd.sock"""
    inside = shlex.join([*launcher.split(), "sh", "-c", job(f"cat {SECRET}")])
    assert host.run(f"{BIN}/recorderd sandbox exec job-7 --starts-at sh -- {inside}") == "hush"
    closed = json.loads(host.run(f"{BIN}/recorderd sandbox close job-7 --json", "orchestrator"))

    data = host.copy(folder, f"records/job.* records/{box['boundary']}.*")
    verify(data, "--require-end", status=3)
    assert outside(data) == [SECRET]
    assert events(data, "job")[2:5] == ["SessionStart", "PreToolUse", "PostToolUse"]
    assert events(data, box["boundary"]).count("recorderd.ModelCall") == 2
    host.run(f"grep -r Hello {closed['gateway_journal']}")
    assert host.run("find /run/recorderd/mounts -mindepth 1") == ""
    gateways_view = f"nsenter --mount --target {host.shown('MainPID', 'recorderd-gateway')}"
    assert host.run(f"{gateways_view} ls -A {DATA}") == ""
    host.run("systemctl disable --now recorderd-gateway; systemctl stop model")
    assert host.shown("Result", "recorderd-gateway") == "success"


def test_keys_come_from_credentials_and_a_witnessed_record_finishes_across_a_rotation(host, folder):
    host.run(f"systemd-run --unit=authority {BIN}/recorderd tsa serve --dir /var/lib/authority")
    host.run(f"mkdir -p -m 700 /etc/credstore; echo {'00' * 32} > /etc/credstore/witness.seed")
    host.run(documented("sudo systemctl enable --now recorderd-witness"))
    host.wait_for("journalctl -u recorderd-witness -o cat | grep ^key && journalctl -u authority -o cat | grep ^root")
    pin = re.search(r"^key +(\S+)", host.run("journalctl -u recorderd-witness -o cat"), re.M)[1]
    assert pin == SigningKey(bytes(32)).public_key

    host.run(f"cp {DATA}/keys/key.json /root/own-key.json")
    keys = f"sudo {BIN}/recorderd keys {{}} --dir /etc/credstore/recorderd"
    old = json.loads(host.run(keys.format("init") + " --pq --json"))
    settings = "HIVE_WITNESS_URL=http://localhost:8787/v1/witness", "HIVE_TSA_URL=http://127.0.0.1:8788/"
    host.write("/etc/recorderd/recorderd.env", "\n".join([*settings, "HIVE_RECORDER_METRICS=9464"]))
    host.run("systemctl restart recorderd")
    host.report("rotated-open", "SessionStart")
    pinned = host.copy(folder / "before", "") / "keys/key.json"
    new = json.loads(host.run(keys.format("rotate") + " --json"))
    host.run("systemctl restart recorderd")
    host.report("rotated-open", "SessionEnd")
    host.report("rotated-new", "SessionStart", "SessionEnd")
    assert "recorderd_events_total" in host.run("curl -sS http://127.0.0.1:9464/metrics")
    host.wait_for(f'[ -z "$(find {DATA}/unvouched -name "rotated-*")" ]')

    data = host.copy(folder / "after", "records/rotated-*")
    assert events(data, "rotated-open") == ["RecorderKey", "SessionStart", "SessionEnd", "Seal"]
    signers = [lines_of(data / f"records/rotated-{name}.jsonl")[0]["public_key"] for name in ("open", "new")]
    assert signers == [old["public_key"], new["public_key"]]
    root = host.fetch("/var/lib/authority", "root.pem", folder) / "root.pem"
    pins = "--key", pinned, "--follow-successions", data / "keys/key.json", "--witness-key", pin, "--ca-file", root
    checked = recorderd("verify", data, "--strict", "--require-pq", *pins)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert host.run(f"find {DATA}/keys/by-id -name '*.pem'") == ""

    # One key alone, as a file. It is the daemon's own, so that the service goes on under it afterwards.
    host.run(f"cd /etc/credstore; rm -r recorderd; mv {DATA}/keys/recorder-ed25519.pem .")
    host.run(
        f"cp /root/own-key.json /etc/credstore/{documented('recorder-key.json')}; : > /etc/recorderd/recorderd.env"
    )
    host.run(f"systemctl restart recorderd; cmp /root/own-key.json {DATA}/keys/key.json")
    host.run(f"mv /etc/credstore/recorder-ed25519.pem {DATA}/keys; rm -r /etc/credstore")
    host.run("systemctl disable --now recorderd-witness; systemctl stop authority")
    assert host.shown("Result", "recorderd-witness") == "success"


def test_the_timer_archives_to_a_folder_that_readers_can_check(host, folder):
    host.report("archived", "SessionStart", "SessionEnd")
    host.run(documented("sudo install -d -o recorderd -g recorderd-readers -m 2750 /srv/archive"))
    host.write("/etc/recorderd/archive.env", "HIVE_ARCHIVE=/srv/archive\n")
    units = "/etc/systemd/system/recorderd-archive"
    host.run(f"mkdir {units}.service.d {units}.timer.d; touch -d '-1 hour' {DATA}/records/archived.*")
    host.write(f"{units}.service.d/override.conf", f"[Service]\n{documented('ReadWritePaths=/srv/archive')}\n")
    host.write(f"{units}.timer.d/now.conf", "[Timer]\nOnActiveSec=1\nRandomizedDelaySec=0\nAccuracySec=1\n")
    host.run(documented("sudo systemctl enable --now recorderd-archive.timer"))
    host.wait_for("journalctl -u recorderd-archive | grep -E 'Finished|Failed to start'")
    assert host.shown("Result", "recorderd-archive") == "success", host.log()
    host.run("cat /srv/archive/*/*.zip > /dev/null", "reader")
    packs = host.fetch("/srv", "archive", folder) / "archive"
    assert recorderd("verify", "archived", "--dir", packs, "--require-end").returncode == 0
    host.run(f"systemctl disable --now recorderd-archive.timer; rm -r {units}.*.d")


def test_an_ordinary_user_is_observed_under_yama(host, folder):
    host.run("echo 1 > /proc/sys/kernel/yama/ptrace_scope; install -d -o agent /vault; echo hush > /vault/orphans")
    host.run(f"mkdir project; cd project; {BIN}/recorderd admission init --boundary", "agent")
    # Yama lets the observer read its descendants alone, and this reader's parent has gone.
    orphan = "(setsid sh -c 'sleep 1; cat /vault/orphans > seen' &); until [ -s seen ]; do sleep 1; done; cat seen"
    observed = f"cd project; {BIN}/recorderd run --dir ~/observed -- sh -c {shlex.quote(orphan)}"
    done = host.attempt(observed, "agent")
    assert (done.returncode, done.stdout) == (0, "hush\n"), done.stderr
    data = host.fetch("~agent/observed", "keys/key.json records", folder)
    verify(data, "--require-end", status=3)
    assert outside(data) == ["/vault/orphans"]

    host.run("echo 2 > /proc/sys/kernel/yama/ptrace_scope")
    refused = host.attempt(observed, "agent")
    host.run("echo 0 > /proc/sys/kernel/yama/ptrace_scope")
    assert refused.returncode and not refused.stdout and "kernel.yama.ptrace_scope" in refused.stderr


def test_sessions_and_sandboxes_go_on_after_a_reboot(host, folder):
    host.report("rebooted", "SessionStart")
    box = json.loads(host.run(f"{BIN}/recorderd sandbox open job-8 --uid $(id -u agent) --json"))
    host.reboot()
    assert host.run("systemctl is-system-running --wait") == "running"
    host.report("rebooted", "SessionEnd")
    payload = shlex.quote(json.dumps({"session_id": "rebooted-box", "hook_event_name": "SessionStart"}))
    inside = f"HIVE_HOOK_DIR={box['hook_dir']} HIVE_RECORDER_SOCKET={box['socket']}"
    host.run(f"echo {payload} | {inside} {BIN}/recorderd-hook", "agent")
    host.run(f"{BIN}/recorderd sandbox close job-8")
    data = host.copy(folder, "records/rebooted*")
    for session in ("rebooted", "rebooted-box"):
        assert events(data, session) == ["RecorderKey", "SessionStart", "SessionEnd", "Seal"]
    verify(data, "--require-end")


def test_no_call_that_returned_is_lost_with_the_power(host, folder):
    host.start_load("cut")
    returned = host.returned("cut")
    host.cut_power()
    assert host.run("systemctl is-system-running --wait") == "running"
    for session in returned:
        host.report(session, "SessionEnd")
    data = host.copy(folder, "records/cut-*")
    for session, count in returned.items():
        written = calls(data, session)
        assert written == list(range(len(written))) and len(written) >= count > 0
    verify(data, "--require-end")


def test_installing_again_starts_no_recorder_on_the_machine_of_a_witness(host):
    host.run(documented("sudo systemctl disable --now recorderd.service recorderd.socket recorderd-control.socket"))
    host.run(documented("sudo systemctl enable --now recorderd-witness"))
    said = host.run(INSTALL)
    states = [host.shown(name) for name in ("UnitFileState", "ActiveState")]
    host.run("systemctl disable --now recorderd-witness; systemctl enable --now recorderd")
    assert states == ["disabled", "inactive"] and "The service is running." not in said


def test_an_upgrade_from_the_release_keeps_its_key_and_open_records(host, folder):
    host.purge()
    host.run("mv /opt/recorderd /opt/upgraded; cp -al /opt/released /opt/recorderd")
    host.install()
    assert host.shown("LoadState", "recorderd-gateway") == "not-found"
    host.write("/etc/recorderd/recorderd.env", "HIVE_RECORDER_METRICS=9464\n")
    host.report("upgrade-closed", "SessionStart", "SessionEnd")
    host.report("upgrade-open", "SessionStart")
    host.run(f"{BIN}/recorderd sandbox open job-9")
    before = host.copy(folder / "before")
    # The hook is upgraded with the service. Python agents keep an installation of their own, and stay on the release.
    host.start_load("upgraded", "/opt/released/bin/python", OWN_HOOK_DIR)
    released = host.shown("MainPID")

    assert "Keep agents idle" in (ROOT / "CHANGELOG.md").read_text()  # the release's hook cannot wait for its files
    as_pip_did = "mv /opt/recorderd /opt/replaced; mv /opt/upgraded /opt/recorderd"
    host.run(f"flock /usr/local/lib/vm_load.py sh -ec '{as_pip_did}'")
    assert "The service is running." in host.run(INSTALL)
    assert host.shown("MainPID") != released and host.shown("NRestarts") == "0"
    host.await_load("upgraded")
    assert_each_call_once(host, "upgraded", folder)
    host.report("upgrade-open", "SessionEnd")
    host.run(f"{BIN}/recorderd sandbox close job-9; curl -sS http://127.0.0.1:9464/health")
    after = host.copy(folder / "after")
    for path in (path for path in before.rglob("*") if path.is_file()):
        assert (after / path.relative_to(before)).read_bytes().startswith(path.read_bytes())
    assert events(after, "upgrade-open") == ["RecorderKey", "SessionStart", "SessionEnd", "Seal"]
    verify(after, "--require-end")
    assert "Traceback" not in host.run("journalctl -u 'recorderd*'")


def test_uninstalling_stops_every_unit_and_keeps_keys_records_and_settings(host):
    host.report("kept", "SessionStart", "SessionEnd")
    host.run("systemctl enable --now recorderd-gateway.socket recorderd-archive.timer")
    kept = f"sha256sum {DATA}/keys/key.json {DATA}/records/kept.jsonl /etc/recorderd/*"
    before = host.run(kept)
    host.run(f"sudo {BIN}/{documented('recorderd uninstall --service')}")
    assert host.run("systemctl list-units --all --no-legend 'recorderd*'") == ""
    assert host.run("find /etc -name 'recorderd*' ! -path '/etc/recorderd*' ! -path '/etc/credstore/*'") == ""
    assert host.run("ss --no-header --listening --all | grep -E 'recorderd|:8789' || true") == ""
    assert host.run(kept) == before
    host.install()
    assert host.run(kept) == before
