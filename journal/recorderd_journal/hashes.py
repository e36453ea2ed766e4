"""The journal's two short hashes. Both are over Python's JSON with sorted keys, not over the canonical form."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

_spaced = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_compact = json.JSONEncoder(sort_keys=True, check_circular=False, separators=(",", ":")).encode
_INSTRUCTING = ("system", "developer")
_BATCH = 256  # messages encoded at once, so that a long conversation is never held twice


class Hashed(NamedTuple):
    text: bytes
    hash: str


def hashed(value: object) -> Hashed:
    """H: names a system prompt, a tool list or a request."""
    text = _spaced(value).encode()
    return Hashed(text, hashlib.sha256(text).hexdigest()[:12])


def content_key(value: object) -> str:
    """C: names a friction row or a metric."""
    return hashlib.sha256(_compact(value).encode()).hexdigest()[:32]


def observed_version(model: str, call: Mapping[str, object], messages: Iterable[object]) -> str:
    """The version of a run that has no spec: its first call's model, system prompt and tools, whatever the task.

    OpenAI's APIs take the system prompt as the opening `messages`. Empty if nothing at all is known.
    """
    opening = takewhile(lambda first: isinstance(first, dict) and first.get("role") in _INSTRUCTING, messages)
    behaviour = [model, call.get("system_hash"), call.get("tools_hash"), list(opening)]
    return hashed(behaviour).hash if any(behaviour) else ""


class RequestHasher:
    """H of a request and of its parts. Messages sort first in a request, so each is hashed once however many follow."""

    def __init__(self, messages: Sequence[object] = ()) -> None:
        self._messages = hashlib.sha256(b"[")
        self._request = hashlib.sha256(b'{"messages": [')
        self._lead = ""
        self.extend(messages)

    def extend(self, messages: Sequence[object]) -> None:
        for start in range(0, len(messages), _BATCH):
            text = (self._lead + _spaced(messages[start : start + _BATCH])[1:-1]).encode()
            self._messages.update(text)
            self._request.update(text)
            self._lead = ", "

    def copy(self) -> "RequestHasher":
        other = RequestHasher()
        other._messages, other._request, other._lead = self._messages.copy(), self._request.copy(), self._lead
        return other

    def hashes(self, system: object, tools: object) -> dict[str, str]:
        """The four hashes of a `model_call`."""
        return self.with_hashed(hashed(system), hashed(tools))

    def with_hashed(self, system: Hashed, tools: Hashed) -> dict[str, str]:
        messages, request = self._messages.copy(), self._request.copy()
        messages.update(b"]")
        request.update(b'], "system": %b, "tools": %b}' % (system.text, tools.text))
        return {
            "system_hash": system.hash,
            "tools_hash": tools.hash,
            "messages_hash": messages.hexdigest()[:12],
            "request_hash": request.hexdigest()[:12],
        }
