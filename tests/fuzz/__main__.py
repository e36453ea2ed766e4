"""`make fuzz`: runs each target in turn under atheris. What fails is kept in build/fuzz/, with its traceback."""

import argparse
import io
import os
import random
import re
import shutil
import sys
import tempfile
import traceback
import zlib
from contextlib import redirect_stderr
from pathlib import Path

import atheris

from tests.fuzz.mutation import with_another_value
from tests.fuzz.target import all_names, named
from tests.support import ROOT
from tests.support.faults import Fork

PACKAGES = ["recorderd", "asn1crypto", *(path.name for path in ROOT.glob("*/recorderd_*"))]
BOUNDS = "-timeout=10", "-rss_limit_mb=1024"  # for each input


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="targets, or the modules that hold them; by default all")
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    given = parser.parse_args()
    with atheris.instrument_imports(include=PACKAGES):
        with redirect_stderr(io.StringIO()):  # it names each module
            every = all_names()
        names = [name for name in every if not given.names or {name, name.split(".")[0]} & set(given.names)]
        if not names:
            parser.error(f"the targets are {', '.join(every)}")
        failed = [name for name in names if not passes(name, given.seconds)]
    return 1 if failed else 0


def passes(name, seconds):
    """In a fork, since atheris never returns."""
    shutil.rmtree(found := ROOT / "build/fuzz" / name, ignore_errors=True)
    found.mkdir(parents=True)
    with tempfile.TemporaryDirectory(prefix="fuzz-") as scratch, open(f"{scratch}/log", "w+", errors="replace") as log:

        def work():
            os.chdir(scratch)
            os.environ |= dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), scratch)
            os.dup2(log.fileno(), 2)
            fuzz(name, seconds, found)

        with Fork(work) as child:
            status = child.wait()
        log.seek(0)
        said = log.read()
    runs = int("".join(re.findall(r"number_of_executed_units: (\d+)", said)[-1:]) or 0)
    failures = sorted(path for path in found.iterdir() if path.suffix != ".txt")
    print(f"{name:44}{runs:>10,} runs  {len(failures)} failed", *failures, sep="\n  ", flush=True)
    if status:
        print(said[-3000:], flush=True)
    return not (status or failures)


def fuzz(name, seconds, found):
    check = named(name)
    (corpus := Path("corpus")).mkdir()
    for number, seed in enumerate(seeds := check.seeds()):
        check(seed)  # which also imports what is loaded on first use
        (corpus / str(number)).write_bytes(seed)

    def one_input(data):
        """Keeps the shortest input for each way of failing, and goes on."""
        try:
            check(data)
        except Exception as error:
            frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
            kept = found / f"{type(error).__name__}-{zlib.crc32(repr(frames[-2:]).encode()):08x}"
            if not kept.exists() or len(data) < kept.stat().st_size:
                kept.write_bytes(data)
                kept.with_suffix(".txt").write_text(traceback.format_exc(), errors="backslashreplace")

    def mutate(data, most, seed):
        changed = seed % 2 and with_another_value(data, random.Random(seed), atheris.Mutate)
        return changed if changed and len(changed) <= most else atheris.Mutate(data, most)

    longest = max(4096, *(2 * len(seed) for seed in seeds))
    flags = f"-max_total_time={seconds}", f"-max_len={longest}", "-len_control=0", "-print_final_stats=1", *BOUNDS
    atheris.Setup([name, *flags, f"-artifact_prefix={found}/", str(corpus)], one_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
