"""Runs in the guest: `vm_load.py NAME [HOOK_DIR]` reports numbered calls in four sessions, until NAME.stop exists.

One session starts the real hook for each event, and three use the API. NAME-SESSION.done lists the calls that returned.
A lock on this file pauses the hook's session.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import recorderd

NAME = sys.argv[1]
API_HOOK_DIR = sys.argv[2] if sys.argv[2:] else None
HOOK = "/opt/recorderd/bin/recorderd-hook"


def report_all(session, report):
    with open(f"{session}.done", "w", buffering=1) as done:
        for number in count():
            if Path(f"{NAME}.stop").exists():
                return
            started = time.monotonic()
            report({"hook_event_name": "PreToolUse", "tool_name": f"T{number}", "tool_input": {}})
            print(number, file=done)
            time.sleep(3 * (time.monotonic() - started))  # so that the four sessions fill one core, however slow


def through_hook(session):
    def report(payload):
        given = json.dumps({"session_id": session, **payload}).encode()
        subprocess.run(["flock", "--close", __file__, HOOK], input=given, check=True)

    report({"hook_event_name": "SessionStart"})
    report_all(session, report)
    report({"hook_event_name": "SessionEnd"})


def through_api(session):
    with recorderd.Session(session, hook_dir=API_HOOK_DIR) as opened:
        report_all(session, opened.report)


with ThreadPoolExecutor(4) as pool:
    jobs = [pool.submit(way, f"{NAME}-{n}") for n, way in enumerate([through_hook, *[through_api] * 3])]
for job in jobs:
    job.result()
