"""`python -m bench [NAME…]` prints a Markdown table for each part, and says how many targets were missed."""

import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from bench import rows
from bench.harness import ROOT, Row


def amount(figure: float, unit: str) -> str:
    return f"{figure:,.0f} {unit}" if figure >= 100 else f"{figure:.3g} {unit}"


def cells(row: Row) -> list[str]:
    target = f"≤ {row.at_most:.3g}×" if row.at_most else f"≥ {row.at_least:g}×" if row.at_least else ""
    return [
        row.work,
        amount(row.figure, row.unit),
        f"{row.against}: {amount(row.base, row.unit)}",
        f"{row.ratio:.2f}×",
        target if row.met else f"{target} **missed**",
    ]


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(rows.__path__)]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(known)}")
    (ROOT / "build").mkdir(exist_ok=True)
    missed = 0
    for name in sys.argv[1:] or known:
        print(f"\n### {name}\n\n| Work | Figure | Against | Ratio | Target |\n|---|---|---|---|---|", flush=True)
        # Not /tmp, which may be memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(prefix="rd-", dir="/var/tmp") as folder:
            os.environ.update(HIVE_TSA_URL="off", XDG_STATE_HOME=f"{folder}/state", XDG_CACHE_HOME=f"{folder}/cache")
            for row in import_module(f"bench.rows.{name}").rows(Path(folder)):
                print(f"| {' | '.join(cells(row))} |", flush=True)
                missed += not row.met
    print(f"\nTargets missed: {missed}")


main()
