"""`unshare -nm python network.py COMMAND…` runs it with loopback alone, a resolver and a web server.

The resolver knows `NAMES`, each through an alias, and prints each question to stderr.
"""

import http.server
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

RESOLVER = "127.0.53.1"
NAMES = {"files.test": "127.0.7.1", "twin.test": "127.0.7.1", "db.corp.test": "127.0.7.2", "proxy.test": "127.0.7.3"}
PORT = 8080


def answer(question):
    labels, at = [], 12
    while size := question[at]:
        labels.append(question[at + 1 : at + 1 + size].decode().lower())
        at += 1 + size
    name, records = ".".join(labels), []
    print("asked", name, file=sys.stderr)
    if name in NAMES and question[at + 1 : at + 3] == b"\0\1":
        alias = b"\4edge\4test\0"
        records.append(b"\xc0\x0c" + struct.pack("!HHIH", 5, 1, 60, len(alias)) + alias)
        records.append(alias + struct.pack("!HHIH", 1, 1, 60, 4) + socket.inet_aton(NAMES[name]))
    header = struct.pack("!HHHHH", 0x8180 if name in NAMES else 0x8183, 1, len(records), 0, 0)
    return question[:2] + header + question[12 : at + 5] + b"".join(records)


def resolve(server):
    while True:
        question, client = server.recvfrom(512)
        server.sendto(answer(question), client)


def resolve_streams(server):
    """It is slow enough for a reader to be waiting, and sends the length apart."""
    while True:
        with server.accept()[0] as connection, connection.makefile("rb") as reader, suppress(ConnectionError):
            while size := reader.read(2):
                reply = answer(reader.read(int.from_bytes(size, "big")))
                for part in (len(reply).to_bytes(2, "big"), reply):
                    time.sleep(0.02)
                    connection.sendall(part)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"downloaded\n")

    def log_message(self, *_):
        pass


def main():
    links = [line.split(":")[0].strip() for line in Path("/proc/self/net/dev").read_text().splitlines()[2:]]
    if links != ["lo"]:
        sys.exit(f"refusing to run: not a loopback-only namespace ({links})")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.NamedTemporaryFile("w") as settings:
        print(f"nameserver {RESOLVER}\nsearch corp.test", file=settings, flush=True)
        Path(settings.name).chmod(0o644)
        subprocess.run(["mount", "-n", "--bind", settings.name, "/etc/resolv.conf"], check=True)
        resolver = socket.socket(type=socket.SOCK_DGRAM)
        resolver.bind((RESOLVER, 53))
        threading.Thread(target=resolve, args=[resolver], daemon=True).start()
        threading.Thread(target=resolve_streams, args=[socket.create_server((RESOLVER, 53))], daemon=True).start()
        socket.getfqdn = str  # or each server would look up its own address
        for address in set(NAMES.values()):
            server = http.server.ThreadingHTTPServer((address, PORT), Handler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
        sys.exit(subprocess.run(sys.argv[1:]).returncode)


if __name__ == "__main__":
    main()
