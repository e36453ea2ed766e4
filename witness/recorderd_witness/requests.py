"""Parses and validates requests to the witness. Anything invalid raises `BadData`."""

import re
from collections.abc import Mapping

import msgspec

from recorderd_format import limits, successions
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.signing import PublicKey
from recorderd_format.spans import Span, span
from recorderd_format.statements import Head, is_sha256

_FIELDS = {"recorder_key", "session_fp", "count", "head", "req_sig"}
_SUCCESSIONS_A_PAGE = 50  # one with ML-DSA is as large as 25 statements


def parse_head(body: bytes) -> tuple[Head, str | None]:
    """The head to witness, and the `req_sig` that came with it, unchecked."""
    fields = _json(body)
    if not isinstance(fields, dict) or not fields.keys() <= _FIELDS:
        raise BadData("the body must be a JSON object of recorder_key, session_fp, count, head and optionally req_sig")
    if not isinstance(fields.get("req_sig", ""), str):
        raise BadData("req_sig is not a string")
    _recorder_key(fields)
    return Head.read(fields), fields.get("req_sig")


def parse_statements_query(query: Mapping[str, str]) -> tuple[str, str, int, int]:
    """The key, the session, the count to start after, and the page's size."""
    if not is_sha256(query.get("session_fp")):
        raise BadData("session_fp is not 64 lower-case hex characters")
    return _recorder_key(query), query["session_fp"], _number(query, "after", 0), _page_size(query)


def parse_sessions_query(query: Mapping[str, str]) -> tuple[str, int | None, int | None, str, int]:
    """The key, the span's two ends, the session to start after, and the page's size."""
    after = query.get("after", "")
    if after and not is_sha256(after):
        raise BadData("after is not the `next` of an earlier page")
    return _recorder_key(query), *parse_span(query), after, _page_size(query)


def parse_span(query: Mapping[str, str]) -> Span:
    return span(query.get("from") or None, query.get("to") or None, ("from", "to"))


def parse_successions(body: bytes) -> list[dict[str, str]]:
    """Each is signed by its old key."""
    fields = _json(body)
    if not isinstance(fields, dict) or not isinstance(entries := fields.get("successions"), list):
        raise BadData('the body must be a JSON object that lists "successions"')
    if any(len(msgspec.json.encode(entry)) > limits.WITNESS_SUCCESSION_BYTES for entry in entries):
        raise BadData(f"a succession is at most {limits.WITNESS_SUCCESSION_BYTES:,} bytes")
    return list(map(successions.checked, entries))


def parse_successions_query(query: Mapping[str, str]) -> tuple[str, str, int]:
    """The old key, the new key to start after, and the page's size."""
    after = query.get("after", "")
    if not re.fullmatch("[A-Za-z0-9_-]{0,43}", after):
        raise BadData("after is not the `next` of an earlier page")
    return _recorder_key(query), after, min(_page_size(query), _SUCCESSIONS_A_PAGE)


def _json(body: bytes) -> object:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def _recorder_key(fields: Mapping[str, object]) -> str:
    key = fields.get("recorder_key")
    with Prefixed("recorder_key is "):
        PublicKey(key)
    return str(key)


def _page_size(query: Mapping[str, str]) -> int:
    return max(1, min(_number(query, "limit", limits.WITNESS_PAGE_ENTRIES), limits.WITNESS_PAGE_ENTRIES))


def _number(query: Mapping[str, str], name: str, default: int) -> int:
    text = query.get(name) or str(default)
    if not re.fullmatch("[0-9]{1,16}", text):
        raise BadData(f"{name} is not a whole number")
    return int(text)
