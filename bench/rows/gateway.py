"""What `gateway serve` adds to a model call, beside a bare relay and claude-tap; and its memory under load."""

import asyncio
import json
import re
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

from yarl import URL

from bench.harness import ROOT, Row, peers
from recorderd.control import Control
from recorderd_format import names
from tests.support import wait_for
from tests.support.daemon import Daemon, lines_of
from tests.support.host_gateway import HostGateway
from tests.support.processes import Processes
from tests.support.relays import QUESTION, STREAM, ask, read_chunk, read_head, send
from tests.support.witness import announced

CALLS = 40
BARE, TAP = "a bare aiohttp relay", "claude-tap 0.1.146"
OURS = {"gateway": "with the boundary record", "journal": "with a journal too"}
_CODE = 'def total(rows):\n    return sum(row["amount"] for row in rows if row.get("paid"))\n'


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        model, _ = _bare(processes)
        daemon = Daemon(processes, folder)
        control, host = Control(daemon.control), HostGateway(processes, folder, daemon, f"--upstream=anthropic={model}")
        others = {"direct": (model, 0), BARE: _bare(processes, model), TAP: _tap(processes, folder, model)}
        for kb in (57, 587):
            urls = {name: _open(control, name) for name in OURS}
            relays = others | {name: (url, host.process.pid) for name, url in urls.items()}
            added, relaying, cpu = _measure(relays, 1000 * kb)
            for name, words in OURS.items():
                _close(control, name, CALLS + 1)
                work = f"Latency added to a {kb} KB call, {words}"
                yield Row(work, added[name], "ms", BARE, added[BARE], at_most=2.5)
                yield Row("The same", added[name], "ms", TAP, added[TAP])
                yield Row(
                    "CPU time of the thread that relays it", relaying[name], "ms", BARE, relaying[BARE], at_most=2.5
                )
                yield Row("CPU time of all threads", cpu[name], "ms", TAP, cpu[TAP])

        large = _request(50 * 10**6)
        loads = {"a 50 MB request": lambda url: _one(url, large), "200 slow streams at once": _streams}
        for name, load in loads.items():
            host.stop()
            host.start()
            url = _open(control, "journal")
            idle = _peak_mib(host.process.pid)
            _close(control, "journal", asyncio.run(load(url)))
            yield Row(f"Peak memory for {name}, with a journal", _peak_mib(host.process.pid), "MiB", "idle", idle)


def _bare(processes: Processes, *upstream: str) -> tuple[str, int]:
    command = sys.executable, "-m", "bench.peers.bare_relay", *upstream
    process = processes.start(*command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    return announced(process, 1)["url"], process.pid


def _tap(processes: Processes, folder: Path, upstream: str) -> tuple[str, int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = "no-launch", "no-live", "no-open", "no-update-check", "host=127.0.0.1", f"port={port}", f"target={upstream}"
    env = {"HOME": folder, "XDG_DATA_HOME": folder}
    tap = processes.start(
        peers() / "claude-tap",
        *(f"--tap-{flag}" for flag in flags),
        cwd=folder,
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def listens() -> bool:
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    wait_for(listens)
    return f"http://127.0.0.1:{port}", tap.pid


def _open(control: Control, name: str) -> str:
    return control.open(name, gateway=True, journal=name == "journal")["gateway"]["urls"]["anthropic"]


def _close(control: Control, name: str, calls: int) -> None:
    """A gateway that dropped its work would look fast."""
    lines = lines_of(Path(control.close(name)["records"][-1]["file"]))
    assert sum(line["event"] == names.MODEL_CALL for line in lines) == calls
    assert not any(names.UNSEEN in line.get("labels", {}) for line in lines)


def _request(size: int, turns: int = 0) -> bytes:
    """Like Claude Code's: 50 KB of tools and instructions, then files that were read. Each turn adds a little."""
    schema = {"type": "object", "properties": {name: {"type": "string", "description": _CODE} for name in "abcd"}}
    tools = [{"name": f"tool{n}", "description": _CODE * 16, "input_schema": schema} for n in range(20)]
    body = {**QUESTION, "stream": True, "system": _CODE * 110, "tools": tools}
    reads = (size - len(json.dumps(body))) // 3700
    texts = [f"# {n}\n{_CODE * 40}" for n in range(reads)] + [f"Step {n}" for n in range(2 * turns)]
    roles = "user", "assistant"
    messages = [{"role": roles[n % 2], "content": [{"type": "text", "text": text}]} for n, text in enumerate(texts)]
    return json.dumps({**body, "messages": messages}).encode()


def _measure(relays: dict[str, tuple[str, int]], size: int) -> list[dict[str, float]]:
    """In ms. They take turns, and each has finished its work on one call before the next call is made."""
    latency, relaying, cpu = defaultdict(list), defaultdict(list), defaultdict(list)
    clients = {name: HTTPConnection(URL(url).raw_authority) for name, (url, _) in relays.items()}
    headers = {"Content-Type": "application/json", "X-Claude-Code-Session-Id": f"bench-{size}", "x-api-key": "dummy"}
    for turn in range(CALLS + 1):
        body = _request(size, turn)
        for name, (url, process) in relays.items():
            first, before, started = _first_thread_ms(process), _cpu_ms(process), time.perf_counter()
            clients[name].request("POST", f"{URL(url).path.rstrip('/')}/v1/messages", body, headers)
            answer = clients[name].getresponse().read()
            latency[name].append(1000 * (time.perf_counter() - started))
            assert answer == STREAM, (name, answer)
            cpu[name].append(_cpu_when_quiet(process) - before)
            relaying[name].append(_first_thread_ms(process) - first)
    medians = [{name: statistics.median(ms[1:]) for name, ms in each.items()} for each in (latency, relaying, cpu)]
    return [{name: ms - each["direct"] for name, ms in each.items()} for each in medians]


def _first_thread_ms(process: int) -> float:
    return int(Path(f"/proc/{process}/schedstat").read_text().split()[0]) / 1e6 if process else 0


def _cpu_ms(process: int) -> float:
    """Of all its threads: this is the clock that clock_getcpuclockid(3) names."""
    return 1000 * time.clock_gettime(~process << 3 | 2) if process else 0


def _cpu_when_quiet(process: int) -> float:
    before, now = -1.0, _cpu_ms(process)
    while now - before > 0.05:
        time.sleep(0.015)
        before, now = now, _cpu_ms(process)
    return now


def _peak_mib(process: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


async def _one(url: str, body: bytes) -> int:
    assert (await ask(url, body=body)).body == STREAM
    return 1


async def _streams(url: str) -> int:
    """Each with a 57 KB request. A tenth of the clients hang up after the first token."""
    body = _request(57_000)

    async def stream(number: int) -> None:
        reader, writer = await send(url, "/v1/messages?pause=0.3", body)
        await read_head(reader)
        received = await read_chunk(reader)
        while number % 10 and (more := await read_chunk(reader)):
            received += more
        assert (received == STREAM) == bool(number % 10)
        writer.close()

    await asyncio.gather(*map(stream, range(200)))
    return 200
