"""procps 4 opens each process's `environ`, whatever it was asked for. This knows the uses of `ps` that show none."""

import re

PROGRAMS = (b"/usr/bin/ps", b"/bin/ps")
VARIABLES = (b"PS_", b"CMD_ENV=", b"I_WANT_A_BROKEN_PS=")  # these change what its options mean

_LONG = r" --sort[= ][\w%,+-]+| --forest| --no-headers?"
_COLUMNS = r"o [\w%,:=]+"
# `e` shows the environment in BSD's syntax, and `ps` falls back to that for `-e` too, as in `-ef -o pid` or `-ex`.
_WITHOUT_E = rf"( -?[aAuxwfFlj]+| -?[aAxw]*{_COLUMNS}| (-?f?p ?|--p?pid )?\d[\d,]*| -C \w+|{_LONG})*"
_EVERY_PROCESS = rf" -e[fFl]?w*({_LONG})*| -e( -)?{_COLUMNS}( -{_COLUMNS}|{_LONG})*"


def shows_no_environment(arguments: list[bytes]) -> bool:
    """False for any use that is not known."""
    line = b"".join(b" " + word.replace(b" ", b",") for word in arguments).decode(errors="replace")
    return len(line) < 256 and "env" not in line and bool(re.fullmatch(f"{_WITHOUT_E}|{_EVERY_PROCESS}", line))
