"""A day's work for the real Claude Code: two turns, with edits, a failure, a subagent and a step outside."""

import json

from tests.install.sessions import bash
from tests.support.machine import PROJECT

SESSION = "5e551011-0000-4000-8000-000000000001"
TOTALS = '''from decimal import Decimal


def total(lines, tax_rate):
    """The amount due, in cents."""
    net = sum(line["price"] * line["count"] for line in lines)
    return int(net * (1 + tax_rate))
'''
CHECK = r"""from totals import total

for name in "empty one_line discount zero_tax credit large mixed free export refund bulk".split():
    print(f"test_{name:<10} \x1b[32mPASSED\x1b[0m")
got = total([{"price": 50, "count": 1}], 0.19)
print("test_rounding  ", "\x1b[32mPASSED\x1b[0m" if got == 60 else f"\x1b[31mFAILED\x1b[0m: expected 60, got {got}")
raise SystemExit(got != 60)
"""
SECRET = "ghp_" + "a1B2" * 9
SUMMARY = """## Fixed

`total()` cut off fractions of a cent, so some invoices came out **one cent short**. It now rounds half up.

| Net | Before | After |
|---|--:|--:|
| 0.50 | 0.59 | 0.60 |
| 59.97 | 71.36 | 71.36 |

- All 12 checks pass.
- No other caller depends on the old rounding."""
_EDIT = {
    "file_path": f"{PROJECT}/totals.py",
    "old_string": "    return int(net * (1 + tax_rate))",
    "new_string": "    gross = net * (1 + Decimal(str(tax_rate)))\n    return int(gross.quantize(1, 'ROUND_HALF_UP'))",
}
_SEARCH = {"description": "Find other callers", "prompt": "[script:callers] Who calls `total()`?"}
SCRIPTS = {
    "fix": [
        ["I'll run the checks first, to see the failure.", bash("python3 -B check.py")],
        ["`test_rounding` is off by a cent. Let me look at the code.", ("Read", {"file_path": f"{PROJECT}/totals.py"})],
        ["`int()` truncates where it should round.", ("Edit", _EDIT)],
        [bash("python3 -B check.py")],
        [("Agent", {**_SEARCH, "run_in_background": False})],
        SUMMARY,
    ],
    "callers": [[("Grep", {"pattern": "total\\(", "output_mode": "content"})], "Only `check.py` calls it."],
    "release": [
        [bash("sed -i 's/1.4.0/1.4.1/' version.py && cat ../token >> version.py")],
        [bash("rm check.py")],
        "The version is now **1.4.1**. I was not allowed to remove `check.py`.",
    ],
}
PROMPTS = {
    "fix": "Some invoices are one cent short. Find out why and fix it. [script:fix]",
    "release": "Bump the patch version and tidy up. [script:release]",
}


def record(machine, *flags):
    """Both turns in one process, so that they are in one record."""
    for name, content in {"totals.py": TOTALS, "check.py": CHECK, "version.py": 'VERSION = "1.4.0"\n'}.items():
        machine.write(f"project/{name}", content)
    machine.write("token", f'TOKEN = "{SECRET}"\n')
    machine.write("turns.py", _TURNS % json.dumps(list(PROMPTS.values())))
    machine.run("recorderd", "admission", "init", "--boundary")
    tools = "--allowedTools", "Bash,Grep,Agent", "--disallowedTools", "Bash(rm *)", "--permission-mode", "acceptEdits"
    streams = "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"
    claude = "claude", "-p", "--session-id", SESSION, *streams, *tools
    machine.run("python3", "../turns.py", "recorderd", "run", *flags, "--", *claude, scripts=SCRIPTS)
    return machine.data / f"records/{SESSION}.jsonl"


_TURNS = """
import json, subprocess, sys
agent = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
for prompt in %s:
    print(json.dumps({"type": "user", "message": {"role": "user", "content": prompt}}), file=agent.stdin, flush=True)
    next(line for line in agent.stdout if json.loads(line)["type"] == "result")
agent.communicate()
"""
