"""The recipe in examples/squid, with Debian's Squid in a namespace that has only loopback."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recorderd_format import names
from tests.daemon.test_boundary_record import Sandbox, recorded
from tests.support import ROOT, need, run, wait_for
from tests.support.daemon import Daemon

POLICY = {"hosts": ["good.test"], "boundary": {"hosts": ["model.test"], "kinds": ["connections"]}}


class Proxied:
    def __init__(self, processes, folder, python):
        socket = folder / "control.sock"
        self.daemon = Daemon(processes, folder, "--control", socket, "--control-group", "proxy")
        self.daemon.control = socket
        self.box = Sandbox(self.daemon, POLICY, "job-1")
        (home := folder / "squid").mkdir()
        shutil.chown(home, "proxy")
        sensor = Path(shutil.copy(ROOT / "examples/squid/sensor.py", home))
        sensor.write_text(sensor.read_text().replace("/opt/recorderd/bin/python", str(python)))
        (home / "hosts").write_text("127.0.0.1 good.test model.test bad.test\n")
        (home / "page").write_text("served")
        config = (ROOT / "examples/squid/squid.conf").read_text()
        places = {"/etc/squid": home, "/var/log/squid": home, "/run/recorderd/control.sock": socket}
        for theirs, ours in places.items():
            config = config.replace(theirs, str(ours))
        local = f"hosts_file {home}/hosts\ndns_nameservers 127.0.0.1\nudp_incoming_address 127.0.0.1\n"
        (home / "squid.conf").write_text(config + local + "visible_hostname squid.test\n")

        serve = f"ip link set lo up && exec {sys.executable} -u -m http.server -b 127.0.0.1 -d {home} 80"
        server = processes.start("unshare", "-n", "sh", "-c", serve, stdout=subprocess.PIPE)
        assert server.stdout.readline()
        self._inside = "nsenter", "-n", "-t", str(server.pid)
        processes.start(*self._inside, "squid", "-N", "-n", f"rd{server.pid}", "-f", home / "squid.conf", cwd=home)
        wait_for(lambda: names.SENSOR_STARTED in self.daemon.events(self.box.session))
        wait_for(lambda: self.fetch("model.test") == "served")

    def fetch(self, host, *flags):
        curl = "curl", "-sfg", "--noproxy", "", "-x", "127.0.0.1:3128", *flags, f"http://{host}/page"
        return run(*self._inside, *curl).stdout


@pytest.fixture
def proxied(processes, folder, public_bin):
    need("squid", "unshare", "nsenter", "ip", "curl", root=True)
    return Proxied(processes, folder, public_bin / "python")


def test_each_request_and_tunnel_is_on_record_and_none_passes_once_it_cannot_be(proxied):
    assert [proxied.fetch(host) for host in ("good.test", "GOOD.test", "127.0.0.1")] == ["served"] * 3
    assert proxied.fetch("bad.test", "--proxytunnel") == "served"
    proxied.fetch("[::1]:9")
    seen = [("good.test", False), ("good.test", False), (None, True), ("bad.test", True), (None, True)]
    assert recorded(proxied.box.path) == seen
    assert proxied.box.close() == seen
    assert '",[::1],9"' in proxied.box.path.read_text()
    assert proxied.fetch("good.test") == ""


def test_a_request_waits_for_a_daemon_that_is_being_restarted(proxied):
    proxied.daemon.stop()
    with ThreadPoolExecutor() as threads:
        fetched = threads.submit(proxied.fetch, "good.test")
        proxied.daemon.start()
        assert fetched.result() == "served"
    assert proxied.box.close() == [("good.test", False)]
