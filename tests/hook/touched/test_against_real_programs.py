"""Generated URLs and commands: the hook names each host that Node's `URL`, curl or ssh makes of them."""

import ipaddress
import json
import random
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from recorderd_format.scope import is_host
from tests.hook.support import MARKER, call, hosts
from tests.support import need, run

NAMES = [
    *"out.example Out.EXAMPLE ok.example_x.out.example myhost out.example. a-1.b2.example %6Fut.example".split(),
    *"bücher.example BÜCHER.example faß.example ｏｕｔ．example 例え。example o\u00adut.example".split(),
    "ΣΊΣΥΦΟς.example",
    *"192.0.2.1 0xc0.0.2.1 0300.0.513 3221225985 [2001:db8::1] [2001:DB8:0:0::1] [::ffff:192.0.2.1]".split(),
]
USERS = [
    "",
    "",
    "",
    "u@",
    "u:pw@",
    "ok.example@",
    "u@ok.example@",
    "ok.example\\@",
    "ok.example:80@",
    "u:p%40w@",
    "a;b@",
]
TAILS = ["", "/", "/x?y=z", "#@ok.example", "?x=@ok.example", "/@ok.example", "\\ok.example", "/?u=http://ok.example"]


def urls(count, schemes):
    pick = random.Random(5).choice
    return [
        pick(schemes) + pick(USERS) + pick(NAMES) + pick(["", "", ":80", ":8080", ":"]) + pick(TAILS)
        for _ in range(count)
    ]


def spelt(host):
    """A real program's host, as the record spells it."""
    host = host.lower().removesuffix(".")
    if ":" in host:
        address = ipaddress.IPv6Address(host.strip("[]"))
        return f"[::ffff:{address.ipv4_mapped}]" if address.ipv4_mapped else f"[{address}]"
    return host if is_host(host) else MARKER


def agree(named, reached, text):
    """Where parsers differ the hook names more than one of them reaches, and nowhere else."""
    assert reached <= named, text
    assert named == reached or any(sign in text for sign in "\\ßς"), text


def test_the_host_of_nodes_url_is_named():
    need("node")
    texts = urls(3000, ["http://", "HTTPS://", "https:", "https:/", "ws:///", "https:\\\\", " ht\ttps://"])
    script = """const host = url => { try { return new URL(url).hostname } catch {} }
        console.log(JSON.stringify(JSON.parse(fs.readFileSync(0)).map(host)))"""
    parsed = [
        pair
        for pair in zip(texts, json.loads(run("node", "-e", script, input=json.dumps(texts)).stdout), strict=True)
        if pair[1]
    ]
    assert len(parsed) > 2500
    for text, host in parsed:
        agree(set(call("WebFetch", {"url": text})["touched"]["hosts"]), {spelt(host)}, text)


class Proxy(BaseHTTPRequestHandler):
    """Notes the host that it is asked for, and goes nowhere."""

    def do_CONNECT(self):
        self.server.asked.append(self.path.rpartition(":")[0])
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy():
    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_host_that_curl_asks_its_proxy_for_is_named(proxy, folder):
    need("curl", "bash")
    address = f"127.0.0.1:{proxy.server_port}"
    (folder / ".curlrc").write_text(f'proxy = "{address}"\nproxytunnel\nnoproxy = ""\ngloboff\n')
    pick = random.Random(6).choice
    options = [
        "",
        "-sS",
        "-so x.example",
        "-H 'Host: x.example'",
        "--referer http://x.example",
        "-sXPUT -u a:b",
        "--max-t 9",
        "--url",
    ]
    forms = ["{}", "true && {} | cat", "env A=b timeout 9 {}", 'echo "$({})"', "if {}; then :; fi", "bash -c {!r}"]
    compared = 0
    for url in urls(300, ["http://", "HTTPS://", "", "", "http:/", "https:///"]):
        curl, form = f"curl {pick(options)} {shlex.quote(url)}", pick(forms)
        command = f"bash -c {shlex.quote(curl)}" if "!r" in form else form.format(curl)
        proxy.asked = []
        run(
            "bash",
            "-c",
            command,
            cwd=folder,
            env={"CURL_HOME": folder, **dict.fromkeys(("http_proxy", "https_proxy"), address), "LC_ALL": "C.UTF-8"},
            errors="replace",
        )
        if proxy.asked:
            compared += 1
            agree(hosts(command), set(map(spelt, proxy.asked)), command)
    assert compared > 180


def test_the_hosts_of_ssh_g_are_named():
    need("ssh", account=True)
    rng = random.Random(7)
    options = [
        *"-4 -p2222 -vvA -tt -qp22 -ikey.pem -oBatchMode=yes -Jjump.example".split(),
        *(
            "-p 22",
            "-i key.pem",
            "-l me.example",
            "-o HostName=real.example",
            "-o 'hostname %h.example'",
            "-4J u@jump:2",
        ),
        *("-o ProxyJump=a.example,b.example", "-c aes128-ctr", "-D 1080", "-o 'User x.example'"),
    ]
    places = ["myhost", "u@H.example", '"u@x@myhost"', "ssh://u@myhost:2222", "192.0.2.1", "-- myhost"]
    compared = 0
    for _ in range(200):
        before, after, place = (
            rng.sample(options, rng.randrange(4)),
            rng.sample(options, rng.randrange(2)),
            rng.choice(places),
        )
        words = [*before, place, *([] if "--" in place else after), rng.choice(["", "ls -J other.example"])]
        done = run("ssh", "-G", "-F", "/dev/null", *shlex.split(" ".join(words)))
        if done.returncode == 0:
            compared += 1
            config = dict(line.split(" ", 1) for line in done.stdout.splitlines())
            jumps = [
                jump.rpartition("@")[2].partition(":")[0] for jump in config.get("proxyjump", "").split(",") if jump
            ]
            assert hosts("ssh " + " ".join(words)) == {spelt(host) for host in (config["hostname"], *jumps)}, words
    assert compared > 170
