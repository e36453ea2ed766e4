import re

from recorderd_format import limits
from tests.support import ROOT

UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_the_docs_state_each_limit_as_it_is():
    rows = re.findall(r"\| ([\d,.]+) ?(\w*) \|[^|]+\| `(\w+)` \|\n", (ROOT / "docs/reference/limits.md").read_text())
    stated = {name: float(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit, name in rows}
    assert stated == {
        name: value for name, value in vars(limits).items() if name.isupper() and name not in ("KIB", "MIB")
    }
