"""How much the default rules change in installed source code, and how many secrets they remove, beside detect-secrets.

`python -m bench redaction` prints the figures. `python -m bench.redaction` lists the lines that change in the part of
the source that is for tuning the rules, and `python -m bench.redaction FILE` lists the secrets of a file that stay.
"""

import hashlib
import json
import random
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.harness import ROOT, peers
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.rules import Redaction
from tests.support.machine import RUNTIMES
from tests.support.secrets import is_left_in, read_cases, strings_of

Case = dict[str, Any]

_TESTS = re.compile(r"(^|[/_.-])(tests?|testing|spec|fixtures)([/_.-]|$)")
_SUFFIXES = (".py", ".js", ".mjs", ".cjs")
_PACKAGE_BYTES = 12_000_000  # so that no one package decides the figure


def sources(*, tuning: bool) -> dict[Path, str]:
    """A package is all in one part. A third of them, chosen by a hash of the name, are for tuning."""
    paths = sysconfig.get_paths()
    roots = [Path(paths["stdlib"]), Path(paths["purelib"]), RUNTIMES / "node_modules"]
    roots.append(Path(subprocess.check_output(["npm", "root", "-g"], text=True).strip()) / "npm/node_modules")
    found: dict[str, Path] = {}
    for root in roots:
        for package in sorted(root.iterdir()):
            is_tuning = hashlib.sha256(package.name.encode()).digest()[0] % 3 == 0
            if is_tuning != tuning or package.name in ("site-packages", "dist-packages"):
                continue
            size = 0
            for path in [package] if package.is_file() else sorted(package.rglob("*")):
                if path.suffix in _SUFFIXES and path.is_file() and not _TESTS.search(str(path.relative_to(root))):
                    if size < _PACKAGE_BYTES and (text := path.read_text(errors="replace")) not in found:
                        found[text] = path
                        size += len(text)
    return {path: text for text, path in found.items()}


def redacted(results: list[Any]) -> list[Any]:
    """As the journal would hold the results of one run's tool calls."""
    redactor = Redactor(Redaction())
    return [redactor.sweep(redactor.apply({"content": result}))["content"] for result in results]


def changed_lines(files: dict[Path, str]) -> Iterator[tuple[Path, str, str]]:
    for path, text in files.items():
        if (after := redacted([text])[0]) != text:
            pairs = zip(text.split("\n"), after.split("\n"), strict=True)
            yield from ((path, old, new) for old, new in pairs if old != new)


def line_count(files: dict[Path, str]) -> int:
    return sum(text.count("\n") for text in files.values())


def sample(files: dict[Path, str], size: int) -> dict[Path, str]:
    """Seeded. Bundles are left out, of which one would fill it."""
    chosen, small = {}, [path for path, text in files.items() if len(text) < size // 20]
    for path in random.Random(0).sample(small, len(small)):
        if (size := size - len(files[path])) < 0:
            break
        chosen[path] = files[path]
    return chosen


def peer_findings(paths: list[Path]) -> list[list[tuple[int, str]]]:
    """For each file, the line and the text of all that detect-secrets reports."""
    command = [peers() / "python", ROOT / "bench/peers/detect_secrets_scan.py"]
    found: list[list[tuple[int, str]]] = json.loads(
        subprocess.check_output(command, input=json.dumps(list(map(str, paths))), text=True)
    )
    return found


def left_by_us(cases: list[Case]) -> list[tuple[Case, str]]:
    return [
        (case, secret)
        for case in cases
        for text in ["\n".join(strings_of(redacted(case["texts"])))]
        for secret in case["gone"]
        if is_left_in(secret, text)
    ]


def left_by_peer(cases: list[Case], folder: Path) -> int:
    """It reports lines and removes nothing, so a secret counts as removed if it reports any line that holds a part.

    A case's `file`, if it has one, gives it the name that it chooses its parser by.
    """
    texts, paths = [], []
    for number, case in enumerate(cases):
        texts.append("\n".join(text if isinstance(text, str) else json.dumps(text, indent=1) for text in case["texts"]))
        paths.append(folder / f"{number}-{Path(case.get('file', 'output')).name}")
        paths[-1].write_text(texts[-1])
    left = 0
    for case, text, findings in zip(cases, texts, peer_findings(paths), strict=True):
        lines = text.split("\n")
        reported = "\n".join(lines[number - 1] for number, _ in findings)
        is_key = any("PRIVATE KEY" in secret for _, secret in findings)
        left += sum(not (is_key or is_left_in(secret, reported)) for secret in case["gone"])
    return left


def main() -> None:
    if len(sys.argv) > 1:
        cases = read_cases(Path(sys.argv[1]))
        left = left_by_us(cases)
        for case, secret in left:
            print(f"{case['kind']}: {secret}")
        print(f"{len(left)} of {sum(len(case['gone']) for case in cases)} secrets stay")
        return
    files, count = sources(tuning=True), 0
    for count, (path, old, new) in enumerate(changed_lines(files), 1):  # noqa: B007
        at = next(at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
        print(f"{path.name}: {old[max(0, at - 60) : at].lstrip()}«{old[at : at + 60]}")
    print(f"{count} of {line_count(files):,} lines change, in {sum(map(len, files.values())) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
