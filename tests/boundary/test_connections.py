import shlex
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

    def connections(*argv, before="true"):
        command = [
            "sh",
            "-ec",
            f'{before}; exec "$@"',
            "sh",
            *watcher.command("env", "-i", "PATH=/usr/bin:/bin", *argv),
        ]
        watcher.done = run("unshare", "-nmpf", "--mount-proc", sys.executable, "-P", network.__file__, *command)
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


QUESTION = b"ab\1\0\0\1" + bytes(6) + b"\5files\4test\0\0\1\0\1"
AS_GO = f"""
import os, select, socket
def read(s, size):
    while True:
        try:
            return os.read(s.fileno(), size)
        except BlockingIOError:
            select.select([s], [], [])
def ask(kind, question):
    s = socket.socket(type=kind)
    s.connect(("{network.RESOLVER}", 53))
    s.setblocking(False)
    os.write(s.fileno(), question)
    return s
question = {QUESTION}
"""
BY_UDP = "answer = read(ask(socket.SOCK_DGRAM, question), 1232)"
BY_TCP = "s = ask(socket.SOCK_STREAM, bytes([0, len(question)]) + question); answer = read(s, read(s, 2)[1])"


@pytest.mark.parametrize(("lookup", "times"), [(BY_UDP, 5000), (BY_TCP, 20)], ids=["udp", "tcp"])
def test_a_resolver_that_writes_and_reads_as_gos_does_is_understood_every_time(connections, lookup, times):
    """So many that some answer comes just as the observer looks for it."""
    code = f"{AS_GO}\nfor _ in range({times}): {lookup}\n"
    code += "socket.create_connection((socket.inet_ntoa(answer[-4:]), 8080))"
    assert connections(*PYTHON, code) == {LOOKUP, CONNECTION}


UNUSUAL_READS = {
    "below the low-water mark": """
s = ask(socket.SOCK_STREAM, b"")
s.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1000)
os.write(s.fileno(), bytes([0, len(question)]) + question)
while not any(fcntl.ioctl(s, termios.FIONREAD, bytes(4))): time.sleep(0.01)
assert len(os.read(s.fileno(), 2)) == 2
""",
    "a thread's own descriptor": """
s = ask(socket.SOCK_STREAM, b"")
def own():
    assert ctypes.CDLL(None).unshare(0x400) == 0
    os.dup2(os.open("/dev/zero", os.O_RDONLY), s.fileno())
    return os.read(s.fileno(), 2)
assert concurrent.futures.ThreadPoolExecutor().submit(own).result() == bytes(2)
""",
    "a peek with an offset": """
s = ask(socket.SOCK_DGRAM, question)
s.setsockopt(socket.SOL_SOCKET, 42, 0)
select.select([s], [], [])
assert s.recvfrom(512, socket.MSG_PEEK)[0].startswith(b"ab")
""",
    "no waiting": """
s = ask(socket.SOCK_STREAM, b"")
for _ in range(120):  # the test would time out if each took a second
    with contextlib.suppress(BlockingIOError):
        s.recvmsg(512)
""",
}


@pytest.mark.parametrize("case", UNUSUAL_READS)
def test_a_read_from_the_resolver_gets_what_the_kernel_would_give(connections, case):
    modules = "import concurrent.futures, contextlib, ctypes, fcntl, termios, time"
    connections("timeout", "30", *PYTHON, f"{modules}{AS_GO}{UNUSUAL_READS[case]}")


def test_the_c_librarys_lookup_over_tcp_is_understood(connections):
    assert connections("RES_OPTIONS=use-vc", "curl", "-s", URL) == {LOOKUP, CONNECTION}


def test_a_resolver_that_the_agent_plays_gives_no_address_a_name(connections):
    answer = QUESTION[:7] + b"\1" + QUESTION[8:] + b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + bytes([127, 0, 7, 2])
    code = f"""
import socket
server, s = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.53.2", 53))
s.sendto({QUESTION}, ("127.0.53.2", 53))
server.sendto({answer}, server.recvfrom(512)[1])
socket.create_connection((socket.inet_ntoa(s.recvfrom(512)[0][-4:]), 8080))
"""
    seen = connections(*PYTHON, code, before="echo nameserver 127.0.53.2 >> /etc/resolv.conf")
    assert {each[:2] for each in seen if each[2] == 8080} == {(None, "127.0.7.2")}


NSCD = (
    "mount -t tmpfs none /run; mkdir /run/nscd;"
    " printf 'enable-cache hosts yes\\nshared hosts yes\\n' > /run/nscd.conf; nscd -f /run/nscd.conf"
)


@pytest.mark.parametrize("cached", [False, True])
def test_a_name_from_nscd_is_known_even_if_it_came_from_the_shared_cache(connections, watcher, cached):
    need("nscd")
    seen = connections("curl", "-s", URL, before=NSCD + f"; curl -s {URL}" * cached)
    assert seen == ({CONNECTION} if cached else {LOOKUP, CONNECTION})
    assert watcher.done.stderr.count("asked files.test") == 2  # for both families, and not again for the observer


RESOLVED = r"""
import json, os, socket
os.makedirs("/run/systemd/resolve")
server = socket.create_server("/run/systemd/resolve/io.systemd.Resolve", family=socket.AF_UNIX)
is_server = not os.fork()
while is_server:
    with server.accept()[0] as client:
        assert json.loads(client.recv(999)[:-1])["parameters"]["name"] == "files.test"
        client.send(b'{"parameters": {"addresses": [{"family": 2, "address": [127, 0, 7, 1]}]}}\0')
"""
AS_NSS_RESOLVE = r"""
import json, socket
s = socket.socket(socket.AF_UNIX)
s.connect("/run/systemd/resolve/io.systemd.Resolve")
s.send(b'{"method":"io.systemd.Resolve.ResolveHostname","parameters":{"name":"files.test","flags":0}}\0')
address = json.loads(s.recv(999)[:-1])["parameters"]["addresses"][0]["address"]
socket.create_connection((socket.inet_ntoa(bytes(address)), 8080))
"""


@pytest.mark.parametrize("agents_own", [False, True])
def test_a_name_from_systemd_resolved_is_known_unless_the_agent_started_that(connections, agents_own):
    serve, ask, fresh = (
        shlex.join([*PYTHON, RESOLVED]),
        shlex.join([*PYTHON, AS_NSS_RESOLVE]),
        "mount -t tmpfs none /run",
    )
    if agents_own:
        assert (None, "127.0.7.1", 8080, None) in connections("sh", "-c", f"{serve}; {ask}", before=fresh)
    else:
        assert connections("sh", "-c", ask, before=f"{fresh}; {serve}") == {LOOKUP, CONNECTION}


def test_an_abstract_socket_is_an_access_only_if_an_unobserved_process_has_bound_it(connections, watcher):
    bind = r"import os, socket, time; own = socket.create_server('\0%s', family=socket.AF_UNIX)"
    code = rf"""{bind % "own"}
try:
    (taken := socket.socket(socket.AF_UNIX)).bind("\0bus")
except OSError:
    kept = []
for name in ("own", "own", "bus", "absent"):
    kept.append(socket.socket(socket.AF_UNIX))
    if not kept[-1].connect_ex("\0" + name) and name == "own":
        kept.append(own.accept())
"""
    connections(*PYTHON, code, before=shlex.join([*PYTHON, f"{bind % 'bus'}; os.fork() or time.sleep(60)"]))
    assert {seen.path for seen in watcher.observations() if seen.kind == "connect"} == {"/@bus"}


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


@pytest.mark.parametrize("device", ["", "lo"])
def test_a_resolver_without_a_route_is_no_connection_unless_the_socket_may_have_its_own(connections, device):
    code = f"""
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"{device}")
print(s.connect_ex(("192.0.2.53", 53)))
"""
    seen = connections(*PYTHON, code, before="echo nameserver 192.0.2.53 > /etc/resolv.conf")
    assert seen == ({(None, "192.0.2.53", 53, None)} if device else set())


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
