"""Tells whose a key is. Quick to import, as `addresses` is."""

import re
from typing import NamedTuple

# Many providers copy `sk-`. Each of OpenAI's older keys has "OpenAI" in it, in base64.
_FORMS = {
    "anthropic": re.compile(r"sk-ant-[\w-]+"),
    "openai": re.compile(r"sk-(?:(?:proj|svcacct|admin)-|[\w-]+T3BlbkFJ)[\w-]+"),
    "gemini": re.compile(r"AIza[\w-]{35}|AQ\.[\w.-]+"),
}


class Assumed(NamedTuple):
    """An upstream that nobody named: the provider's own. A program that reads `variable` may have another default."""

    provider: str
    variable: str
    runtime: str = ""  # the command, if it is a runtime, whose default this certainly is
    keys: frozenset[str] = frozenset()  # those that the runtime sends there in any case, whatever their form

    def takes(self, credential: str) -> bool:
        return credential in self.keys or is_key_of(self.provider, credential)


def is_key_of(provider: str, credential: str) -> bool:
    return bool(_FORMS[provider].fullmatch(credential.strip()))
