#!/opt/recorderd/bin/python
"""Reports each destination that Squid is asked for to a sandbox's boundary record, before Squid connects.

An external ACL helper: sensor.py CONTROL_SOCKET SANDBOX PROXY_ADDRESS:PORT. docs/platform/sandboxes.md has the steps.
"""

import ipaddress
import os
import sys
import time
from typing import Any
from urllib.parse import unquote

from recorderd import Control
from recorderd_format.errors import BadData, Unreachable

PATIENCE_SECONDS = 30  # for a daemon that is being restarted


def connection(destination: str, port: str) -> dict[str, Any]:
    seen = {"kind": "connect", "port": int(port) if port.isdecimal() else None, "at_ms": time.time_ns() // 1_000_000}
    name = unquote(destination).lower().removesuffix(".")
    try:
        address = ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return seen | {"host": name}
    return seen | {"address": f"[{address}]" if address.version == 6 else str(address)}


def main(socket: str, sandbox: str, proxy: str) -> None:
    control = Control(socket)

    def report(*seen: dict[str, Any]) -> bool:
        batch_id, deadline = os.urandom(16).hex(), time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                control.observe(sandbox, seen, sensor="squid", kinds=["connections"], proxy=proxy, batch_id=batch_id)
                return True
            except (Unreachable, BadData) as error:
                if isinstance(error, BadData) or time.monotonic() > deadline:
                    print(f"not recorded: {error}", file=sys.stderr)  # goes to Squid's cache log
                    return False
            time.sleep(0.2)

    report()  # so that a sandbox which connects to nothing is known to have been watched
    for request in sys.stdin:
        destination, port, *_ = request.split()
        print("OK" if report(connection(destination, port)) else "ERR", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
