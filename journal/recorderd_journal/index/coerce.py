"""Coerces values to what SQLite can store, since a journal may hold anything where a text or number belongs."""

import re

from recorderd_format import limits

_VARIABLE_PARTS = (
    (r"\[[^][]*\]", "<list>"),
    (r"'[^']*'", "<str>"),
    (r'"[^"]*"', "<str>"),
    (r"https?://\S+", "<url>"),
    (r"\b\d+\b", "<num>"),
)


def text(value: object, most: int = limits.INDEX_TEXT_CHARS) -> str:
    if type(value) is not str:
        return ""
    return value[:most] if value.isascii() else value[:most].encode(errors="replace").decode()


def integer(value: object) -> int:
    return value if type(value) is int and abs(value) < 2**53 else 0


def real(value: object) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e100 else 0.0


def mapping(value: object) -> dict[str, object]:
    return value if type(value) is dict else {}


def signature(complaint: str) -> str:
    """A complaint without the values that it quotes, so that the same fault reads the same in every run."""
    for pattern, stand_in in _VARIABLE_PARTS:
        complaint = re.sub(pattern, stand_in, complaint)
    return " ".join(complaint.split())[: limits.INDEX_SUMMARY_CHARS]
