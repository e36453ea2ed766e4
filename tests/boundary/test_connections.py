import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd_boundary import dns
from recorderd_boundary.names import Names, proxies
from tests.support import need, network, run
from tests.support.observed import PYTHON

URL = "http://files.test:8080/"
LOOKUP, CONNECTION = ("files.test", None, None, None), ("files.test", "127.0.7.1", 8080, None)


@pytest.fixture
def connections(watcher):
    """Runs a command where there is only loopback, and gives what it reached."""
    need("unshare", "ip", "curl", "node", root=True)

    def connections(*argv):
        command = ["env", "-i", "PATH=/usr/bin:/bin", *argv]
        watcher.done = run("unshare", "-nm", sys.executable, "-P", network.__file__, *watcher.command(*command))
        assert watcher.done.returncode == 0, watcher.done.stderr
        seen = [each for each in watcher.observations() if each.kind == "connect" and not each.path]
        return {(each.host, each.address, each.port, each.unseen) for each in seen}

    return connections


@pytest.mark.parametrize(
    "command",
    [
        ["curl", "-s", URL],
        [*PYTHON, f"import urllib.request; print(urllib.request.urlopen({URL!r}).read())"],
        ["node", "-e", f"fetch({URL!r}).then(r => r.text()).then(console.log)"],
        [
            "node",
            "-e",
            "dns.resolve4('files.test', (_, [a]) => http.get(`http://${a}:8080`, r => r.pipe(process.stdout)))",
        ],
    ],
    ids=["curl", "python", "fetch", "c-ares"],
)
def test_a_download_has_its_address_and_the_name_that_the_resolver_gave(connections, watcher, command):
    assert connections(*command) == {LOOKUP, CONNECTION}
    assert "downloaded" in watcher.done.stdout


def test_a_resolver_that_does_not_connect_its_socket_is_understood(connections):
    """As musl's."""
    code = f"""
import select, socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b"ab\\1\\0\\0\\1" + bytes(6) + b"\\5files\\4test\\0\\0\\1\\0\\1", ("{network.RESOLVER}", 53))
select.select([s], [], [])
socket.create_connection((socket.inet_ntoa(s.recvmsg(512)[0][-4:]), 8080))
"""
    assert connections(*PYTHON, code) == {LOOKUP, CONNECTION}


def test_of_two_names_for_one_address_each_connection_gets_its_own(connections):
    seen = connections("curl", "-s", URL, "http://twin.test:8080/")
    assert {each[0] for each in seen if each[1]} == {"files.test", "twin.test"}


def test_a_name_that_is_only_looked_up_is_seen_once_for_all_search_domains(connections, watcher):
    assert connections("sh", "-c", "getent hosts leak.example.test; true") == {("leak.example.test", None, None, None)}
    assert "asked leak.example.test.corp.test" in watcher.done.stderr


def test_a_short_name_is_recorded_as_the_search_domain_completed_it(connections):
    assert ("db.corp.test", "127.0.7.2", 8080, None) in connections("curl", "-s", "http://db:8080/")


def test_addresses_and_datagrams_are_seen_without_their_content(connections, watcher):
    code = """
import socket
socket.create_connection(("127.0.7.1", 8080))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"hush", ("127.0.7.2", 53))
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendmsg([b"hush"], [], 0, ("::ffff:127.0.7.3", 9))
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(b"hush", ("::1", 9))
"""
    expected = {("127.0.7.1", 8080), ("127.0.7.2", 53), ("127.0.7.3", 9), ("[::1]", 9)}
    assert {each[1:3] for each in connections(*PYTHON, code)} == expected
    assert b"hush" not in watcher.spool.read_bytes()


def test_a_connection_to_a_proxy_says_that_its_destination_was_not_seen(connections):
    seen = connections("http_proxy=proxy.test:8080", "curl", "-s", URL)
    assert seen == {("proxy.test", None, None, None), ("proxy.test", "127.0.7.3", 8080, "proxy")}


def test_a_question_that_was_not_seen_leaves_a_connection_to_the_resolver(connections):
    script = rf"printf 'ab\1\0\0\1\0\0\0\0\0\0\4leak\0\0\1\0\1' > /dev/udp/{network.RESOLVER}/53"
    assert connections("bash", "-c", script) == {(None, network.RESOLVER, 53, None)}


def test_a_cluster_that_tries_its_search_domains_first_gives_the_name_that_was_asked_for():
    names = Names("search ns.svc.local svc.local\noptions ndots:5", "")
    assert {names.asked(f"packages.example{domain}") for domain in (".ns.svc.local", ".svc.local", "")} == {
        "packages.example"
    }


def test_proxies_are_read_as_people_write_them():
    given = [b"HTTPS_PROXY=http://me:pw@Proxy.test:3128/", b"all_proxy=[::1]:9", b"no_proxy=a:1", b"http_proxy=a:b"]
    assert proxies(given) == {("proxy.test", 3128), ("::1", 9)}


@given(st.binary(max_size=80))
def test_no_message_makes_the_reader_fail_or_gives_a_name_that_is_not_plain(rest):
    message = b"ab\x81\x80\0\1\0\2\0\0\0\0" + rest
    assert set(dns.question(message) or "") <= set("abcdefghijklmnopqrstuvwxyz0123456789-_.%")
    assert len(dns.answers(message)) <= 2
