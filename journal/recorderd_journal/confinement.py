"""What confined a run: what its owner declared, beside what the process can see of itself."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_CONTAINER_SIGNS = {"/.dockerenv": "docker", "/run/.containerenv": "podman"}


def _proc(name: str) -> str:
    try:
        return Path("/proc", name).read_text(errors="replace")
    except OSError:
        return ""


def _backend() -> str:
    if _proc("1/comm").strip() == "bwrap":
        return "bubblewrap"
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "kubernetes"
    return next((name for sign, name in _CONTAINER_SIGNS.items() if os.path.exists(sign)), "none")


def describe_confinement(declared: Mapping[str, Any]) -> dict[str, Any]:
    status = dict(line.split(":\t", 1) for line in _proc("self/status").splitlines() if ":\t" in line)
    try:
        network_isolated = all(name.startswith("lo") for _, name in socket.if_nameindex())
    except OSError:  # a sandbox may forbid asking
        network_isolated = None
    return {
        "mode": declared.get("mode") or "off",
        "declared": declared,
        "backend": _backend(),
        "network_isolated": network_isolated,
        "root_read_only": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
        "no_new_privileges": status.get("NoNewPrivs") == "1",
        "seccomp": status.get("Seccomp", "0") != "0",
        "uid": os.geteuid(),
        "platform": os.uname().sysname,
    }
