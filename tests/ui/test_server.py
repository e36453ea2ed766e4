"""The console's guards and its worker, over HTTP."""

import fcntl
import json
import os
import pty
import signal
import socket
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.support import need, recorderd, run, wait_for
from tests.support.console import Console
from tests.support.forger import Forger
from tests.support.users import STRANGER_UID, as_user


@pytest.fixture
def records(folder):
    return Forger("private-id").work().save(folder / "records").parent


def worker_of(console):
    pid = console.process.pid
    return int(wait_for(lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text()))


def test_only_a_get_with_the_token_from_the_consoles_own_origin_is_shown_a_record(processes, records):
    (records / "notes.txt").write_text("a file's content")
    console = Console(processes, records, stderr=subprocess.PIPE)
    for secret in (None, "guess", "é", console.ticket):
        assert console.request("/view/", secret).status == console.request("/api/progress", secret).status == 401
    token = console.log_in()
    assert console.request("/api/token", console.ticket).status == 401
    assert console.request(f"/view/?token={token}", Cookie=f"token={token}").status == 401

    shown = console.view("/", Origin=console.url, Sec_Fetch_Site="same-origin")
    assert "private-id" in shown.text and "Set-Cookie" not in shown.headers
    assert console.view("/", Host="localhost:9000").status == 200
    for host in ("example.test", f"127.0.0.1.example.test:{console.port}", "localhost@example.test", ""):
        assert console.view("/", Host=host).status == console.request("/", Host=host).status == 403
    for origin in ("https://example.test", "null", f"http://127.0.0.1:{console.port + 1}"):
        assert console.view("/", Origin=origin).status == 403
    assert console.view("/", Sec_Fetch_Site="same-site").status == 403
    assert {console.request("/view/", token, method).status for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {405}

    frame = console.request("/sessions/private-id", Sec_Fetch_Site="cross-site")
    assert frame.status == 200 and "private-id" not in frame.text
    for answer in (frame, shown, console.request("/view/")):
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    for path in (
        "/static/../cli/ui.py",
        "/static/%2e%2e/server.py",
        "/static/report.html",
        f"/view{records}/notes.txt",
    ):
        assert console.request(path, token).status == 404
    assert console.view(f"/sessions/!{bytes(records / 'private-id.jsonl').hex()}").status == 404

    listening = [line.split()[1] for line in Path("/proc/net/tcp").read_text().splitlines() if line.split()[3] == "0A"]
    assert [one for one in listening if one.endswith(f":{console.port:04X}")] == [f"0100007F:{console.port:04X}"]
    worker = worker_of(console)
    console.process.send_signal(signal.SIGINT)
    output, errors = console.process.communicate(timeout=30)
    assert (console.process.returncode, errors, token in output) == (0, "", False)
    assert not Path(f"/proc/{worker}").exists()


def test_the_link_on_a_browsers_command_line_is_no_use_to_another_user(processes, records, folder):
    need("curl", root=True)
    (browser := folder / "browser").write_text(
        f'#!/bin/sh\necho "$1" > {folder}/new && mv {folder}/new {folder}/link\n'
    )
    browser.chmod(0o755)
    console = Console(processes, records, env={"BROWSER": browser})
    wait_for((folder / "link").exists)
    ticket = (folder / "link").read_text().strip().partition("#ticket=")[2]
    curl = "curl", "-q", "-s", "--noproxy", "*", "-H", f"Authorization: Bearer {ticket}", f"{console.url}/api/token"
    assert run(*curl, **as_user(STRANGER_UID)).stdout.startswith("Open the link")
    assert run(*curl).stdout == console.log_in()


def test_enter_prints_a_new_link_and_the_users_own_folder_is_the_default(processes, folder):
    Forger("my-own").work().save(folder / "state/recorderd/records")
    keyboard, terminal = pty.openpty()
    takes_terminal = partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0)
    console = Console(processes, stdin=terminal, start_new_session=True, preexec_fn=takes_terminal)
    assert "my-own" in console.view("/").text
    assert "Enter prints a new link" in console.process.stdout.readline()
    os.write(keyboard, b"\n")
    ticket = console.process.stdout.readline().strip().partition("#ticket=")[2]
    assert console.request("/api/token", ticket).text == console.token
    os.close(keyboard), os.close(terminal)


def test_the_server_answers_while_its_worker_is_held_up_and_outlives_its_death(processes, records):
    console = Console(processes, records)
    console.view("/")
    worker = worker_of(console)
    assert os.listdir(f"/proc/{worker}/task") == [str(worker)]
    os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(console.view, "/")
        assert json.loads(console.request("/api/progress", console.token).text) is None
        assert not waiting.done()
        os.kill(worker, signal.SIGKILL)
        assert waiting.result().status in (200, 503)
    shown = console.view("/")
    assert "private-id" in shown.text
    assert console.view("/", If_None_Match=shown.headers["ETag"]).status == 304


def test_what_cannot_be_served_is_refused_with_its_cause(records, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args, why in (
            ((records, "--port", taken.getsockname()[1]), "is in use"),
            ((folder / "absent",), "is no folder, pack or store"),
            ((records, "--journal", folder / "absent"), "there is no journal"),
            ((records, "--ask-witness", "http://127.0.0.1:1"), "need `verify`"),
        ):
            refused = recorderd("ui", "--no-open", *args)
            assert refused.returncode == 2 and why in refused.stderr
