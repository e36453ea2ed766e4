"""Fake secrets, made at run time from marks, so that no file of the project holds anything that a scanner would stop.

`<24>` stands for 24 random letters and digits, `<U16>` for 16 in upper case, `<L16>` in lower case, `<H32>` for 32
hexadecimal digits, `<D10>` for 10 digits and `<B40>` for 40 characters of base64.
"""

import json
import random
import re
import string

_ALPHABETS = {
    "": string.ascii_letters + string.digits,
    "U": string.ascii_uppercase + string.digits,
    "L": string.ascii_lowercase + string.digits,
    "H": "0123456789abcdef",
    "D": string.digits,
    "B": string.ascii_letters + string.digits + "+/",
}
_MARK = re.compile(r"<([ULHDB]?)(\d+)>")


def filled(value, seed=0):
    """A copy of a JSON value in which the same mark is the same text."""

    def text_for(mark):
        return "".join(random.Random(f"{seed}{mark[0]}").choices(_ALPHABETS[mark[1]], k=int(mark[2])))

    return json.loads(_MARK.sub(text_for, json.dumps(value)))


def read_cases(path, seed=0):
    """Each has `texts`, the results of one run's tool calls, the secrets that must be `gone` and the text `kept`."""
    lines = [line for line in path.read_text().splitlines() if line.strip()]
    return [filled(json.loads(line), f"{seed}/{number}") for number, line in enumerate(lines)]


def strings_of(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in strings_of(item)]
    return [value] if isinstance(value, str) else []


def is_left_in(secret, text):
    """Whether eight characters of it in a row are there, or all of a shorter one."""
    return any(secret[at : at + 8] in text for at in range(max(1, len(secret) - 7)))
