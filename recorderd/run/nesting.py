"""A `run` inside another has its own gateway and records. Through both gateways, each call would be kept twice."""

import json
from collections.abc import Mapping
from contextlib import suppress

from recorderd_journal.providers.kept import ENCLOSING_GATEWAY


def note(replaced: Mapping[str, str], environment: Mapping[str, str], token: str) -> dict[str, str]:
    """For the command's environment: what each variable was. The `token` marks each process that may use it."""
    return {ENCLOSING_GATEWAY: json.dumps({"token": token, "was": {name: environment.get(name) for name in replaced}})}


def without_enclosing_gateway(environment: Mapping[str, str]) -> dict[str, str]:
    """Each variable that still names that gateway is as it was before."""
    own = dict(environment)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        noted = json.loads(own.pop(ENCLOSING_GATEWAY))
        for name, was in noted["was"].items():
            if f"/{noted['token']}/" in own.get(name, ""):
                del own[name]
                own |= {name: was} if isinstance(was, str) else {}
    return own
