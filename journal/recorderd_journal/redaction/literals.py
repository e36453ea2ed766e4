"""Reads the value that starts at a place, quoted or bare, and gives its span if it is a secret."""

from __future__ import annotations

from recorderd_journal.redaction.names import TOKEN
from recorderd_journal.redaction.text import (
    ALPHANUMERIC,
    NAME_END,
    QUOTES,
    REACH,
    STRING_END,
    WORD,
    leading,
)
from recorderd_journal.redaction.values import (
    PROSE_WORDS,
    is_password_like,
    is_random,
    is_random_token,
    is_secret,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_journal.redaction.text import Span, Text

SCHEMES = (
    "bearer ",
    "basic ",
    "token ",
    "apikey ",
    "api-key ",
    "key ",
    "bot ",
    "oauth ",
    "ntlm ",
    "negotiate ",
    "ssws ",
)
_STRING_PREFIXES = ("b", "r", "u", "f", "N", "E", "L", "@", "$")
_SPLIT = str.maketrans(dict.fromkeys(QUOTES + "\\,;<>|=", " "))


def argument(text: Text, at: int, strength: int) -> Span | None:
    """A word of a command or of a configuration file."""
    if quote_at(text, at):
        return quoted(text, at, strength)
    value = bare(text, at)
    if value.startswith("pass:"):  # OpenSSL's
        at, value = at + 5, value[5:]
    if value[:1] in ("-", "<", ">", "|", "[", "(") or value.lower() in PROSE_WORDS:
        return None
    return judged(text, at, value, strength)


def quote_at(text: Text, at: int) -> tuple[str, int] | None:
    """The quote that opens a string here, with its backslashes, and where the string starts."""
    ahead = text.plain[at : at + 12]
    skipped = ahead[:1] in _STRING_PREFIXES
    slashes = leading(ahead[skipped:], "\\")
    quote = ahead[skipped + len(slashes) :][:3]
    if not quote or quote[0] not in QUOTES:
        return None
    quote = slashes + (quote if quote == quote[0] * 3 else quote[0])
    return quote, at + skipped + len(quote)


def quoted(text: Text, at: int, strength: int) -> Span | None:
    if not (opened := quote_at(text, at)):
        return None
    (quote, start), plain = opened, text.plain
    if plain[start : start + 12].lower().startswith(SCHEMES):
        return after_scheme(text, start)
    line = plain[start : start + REACH].partition("\n")[0].partition(STRING_END)[0]
    end = (line.replace("\\\\", "..").replace("\\" + quote, "..") if len(quote) == 1 else line).find(quote)
    if end >= 0:
        return (start, start + end) if is_secret(line[:end], strength) else None
    return judged(text, start, bare(text, start), min(strength, TOKEN))  # it is very long, or was cut off


def whole_string(text: Text, at: int, strength: int) -> Span | None:
    """The value of a key in the payload itself."""
    value = text.plain[at : at + REACH].partition(STRING_END)[0]
    if value.lower().startswith(SCHEMES):
        return after_scheme(text, at)
    if NAME_END in value or "\n" in value.strip() or not is_secret(value, strength):
        return None
    return at, max(at + len(value), text.plain.find(STRING_END, at))


def element(text: Text, at: int, strength: int) -> Span | None:
    at = text.skip(at, " \t\r\n")
    if text.plain.startswith("<![CDATA[", at):
        return judged(text, at + 9, text.after(at + 9).partition("]]>")[0], strength)
    value, closes, _ = text.plain[at : at + REACH].partition("</")
    return judged(text, at, value.rstrip(), strength) if closes and "<" not in value else None


def after_scheme(text: Text, at: int) -> Span | None:
    at = text.skip(text.plain.index(" ", at), " ")
    value = bare(text, at)
    is_base64 = len(value) >= 8 and len(value) % 4 == 0 and is_random(value, 8)
    return (at, at + len(value)) if is_base64 and len(value) < 64 else judged(text, at, value, TOKEN)


def password_in(line: str, start: int, *, most: int = 40, surely: bool = False) -> Span | None:
    """The first word that looks like a password by itself, in a line that begins at `start`."""
    at = 0
    for word in line.translate(_SPLIT).split()[:most]:
        at = line.index(word, at) + len(word)
        if len(word) > 7:
            value = word.lstrip("(*:").rstrip(".:)*")
            if is_password_like(value, surely=surely) and not (is_random_token(value) and not value.isalnum()):
                first = start + at - len(word) + word.index(value)
                return first, first + len(value)
    return None


def bare(text: Text, at: int) -> str:
    """A value without quotes, up to where the syntax around it goes on."""
    value = ("." + text.plain[at : at + REACH]).split(None, 1)[0][1:]
    for quote in QUOTES:
        value = value.partition(quote)[0]
    value = value.partition("</")[0]
    for joint in "&;,":
        first, *others = value.split(joint)
        for other in others:
            field = leading(other, WORD + ".")
            goes_on = other[len(field) :][:1] in ("=", ":") or (joint == ";" and other.istitle() and other.isalpha())
            if goes_on and not is_random(field, 6):
                break
            first += joint + other
        value = first
    value = value.rstrip("\\,;")
    for opens, closes in ("()", "{}", "[]", "<>"):
        if opens not in value:
            value = value.rstrip(closes + ",;")
    return value


def judged(text: Text, at: int, value: str, strength: int, *, in_settings: bool = False) -> Span | None:
    if not is_secret(value, strength, in_settings=in_settings):
        return None
    end = at + len(value)
    return at, text.run_end(end, ALPHANUMERIC + "+/=_-.~%") if len(value) > REACH - 16 else end
