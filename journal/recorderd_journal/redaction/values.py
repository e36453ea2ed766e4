"""Whether a value looks like a secret, or like code, a placeholder or a word."""

from __future__ import annotations

import sys

from recorderd_journal.redaction.names import HINT, PASSWORD, TOKEN, strength_of, words_of
from recorderd_journal.redaction.text import (
    ALPHANUMERIC,
    BASE64,
    DIGITS,
    LETTERS,
    LOWER,
    REACH,
    holds_any,
    leading,
)

# The letters that commonly follow each letter, in English and in programs.
_FOLLOWERS = dict(
    zip(
        LOWER,
        "bcdgiklmnprstuvy aeijlorsuy acehiklortuy adeiorsuy acdeflmnpqrstvwxy aefilortu aehilnorsu aeiortu "
        "abcdefglmnoprstvxz aeosu eis adeilostuy abeimopsu acdefgiknostuvy abcdfgiklmnoprstuvw aehiloprstu u "
        "acdegikmnorstuvy acehikloprstuwy acehiloprstuwy abcdegilmnprst aeio aehinors aceipt elmnopst aeio".split(),
        strict=True,
    )
)
_RANDOM = 0.34  # names in programs stay below a quarter, and random text is near two thirds
_RANDOM_NAME = 0.55  # for what is spelt like `html_inline`, where abbreviations are common
_HEX = DIGITS + "abcdefABCDEF"
_SYMBOLS = "!@#$%^&*?~+"
_IDENTIFIER = ALPHANUMERIC + "_$."

_OPERATORS = ("(", "[", "<", "{", "?.", "||", "&&", "??", "::", "->", "=>", "==", "!=", "|", ")", "]", "}")
_TECHNICAL_NUMBERS = frozenset("16 32 64 86 128 224 256 384 509 512 1024 2048 4096 25519".split())

_FILE_TYPES = (".pem", ".key", ".json", ".txt", ".p12", ".yaml", ".yml", ".js", ".py", ".png", ".jpg", ".html")
_STAND_INS = ("...", "…", "***", "xxxxx", "•", "redacted", "://")
_TEMPLATES = ("${", "{{", "$(", "#{", "%(", "<%", "{}", "%s")
_FILLERS = frozenset(
    "your yours here example placeholder changeme changeit replace replaceme insert todo tbd fixme dummy fake sample "
    "hidden masked filtered removed omitted sensitive xxx foo bar baz foobar some".split()
)
_KEYWORDS = frozenset(
    "true false null none nil undefined yes off empty unset required optional default string str text bytes int "
    "integer number boolean bool object any unknown never void function varchar secretstr value values this self "
    "await async lambda yield typeof include omit same-origin auto always prompt enabled disabled failed passed "
    "error invalid incorrect missing expired denied bearer basic digest token secret password passwd pass user "
    "username test input output file stdin callable inherit external".split()
)
# In a value with spaces, these make it a message for people.
_MESSAGE_WORDS = frozenset(
    "password passwords passphrase secret token key enter required invalid incorrect wrong must should please cannot "
    "not use used using optional string characters least missing empty valid field value error failed passe".split()
)
PROSE_WORDS = frozenset(
    "a an the to of for in on is are be if or and with from as by that this it when else str bytes none".split()
)
_BOASTS = (
    "super",
    "very",
    "top",
    "ultra",
    "mysecret",
    "mypass",
    "my-",
    "s3cr",
    "change",
)  # `super-secret-key` is not a name
_OWNERS = ("admin", "root", "db", "app", "my", "dev", "prod", "redis", "postgres")  # nor is `rootpass`


class _PairWeights(dict[int, int]):
    """For two bytes: `_PAIR` if both are letters or digits, plus how odd they are together, in tenths.

    Filled as pairs come, since a hook has no time to make the whole table.
    """

    def __missing__(self, pair: int) -> int:
        first, second = map(chr, pair.to_bytes(2, sys.byteorder))
        if first not in ALPHANUMERIC or second not in ALPHANUMERIC:
            weight = 0
        elif first in DIGITS or second in DIGITS:
            weight = _PAIR + 10 * ((first in DIGITS) != (second in DIGITS))
        elif first.islower() and second.isupper():
            weight = _PAIR + 6
        else:
            weight = _PAIR + 10 * (second.lower() not in _FOLLOWERS[first.lower()])
        self[pair] = weight
        return weight


_PAIR = 10 * REACH  # more than all the tenths of a value, so one sum holds both counts
_weight_of = _PairWeights().__getitem__


def oddness(value: str) -> float:
    """The share of neighbouring letters and digits that would be odd in a word or a name."""
    data = value[:REACH].encode("ascii", "replace")
    data += b" " * (2 - len(data) % 2)  # of even length, so that the shifted copy gives the other pairs
    pairs, tenths = divmod(sum(map(_weight_of, memoryview(data + data[1:] + b" ").cast("H"))), _PAIR)
    return tenths / (10 * pairs) if pairs else 0


def is_random(value: str, shortest: int = 16) -> bool:
    value = value[:REACH]
    if len(value) < shortest or len(set(value)) < 6 or holds_any(value.lower(), ("abcdefg", "12345678", "xxxxx")):
        return False
    if not value.strip(_HEX + "-") and len(value) >= 16:
        return bool(value.strip(DIGITS + "-"))
    is_spelt_as_name = (value.islower() or value.isupper()) and holds_any(value, "_-./") and len(_numbers_in(value)) < 3
    return oddness(value) >= (_RANDOM_NAME if is_spelt_as_name else _RANDOM)


def is_random_token(value: str, shortest: int = 16) -> bool:
    """Random, or a few words and then a random part, in the characters that tokens are made of. No path is."""
    value = value[:REACH]
    if len(value) < shortest or value.strip(BASE64 + "_-.~:%|") or _is_path(value):
        return False
    last = value.replace("_", "-").rpartition("-")[2]
    return is_random(value, shortest) or is_random(last, shortest)


def is_random_name(name: str) -> bool:
    """Random text holds `Pw` or `Key` now and then."""
    return name.isalnum() and not name.isupper() and not name.islower() and is_random(name, 12)


def is_placeholder(value: str) -> bool:
    """A template, a variable, a mask, a path or an instruction, where a secret would stand."""
    lower, ends = value.lower(), value[0] + value[-1]
    if lower.rstrip("?") in _KEYWORDS or len(set(lower)) < 3 or _is_path(value) or holds_any(lower, _STAND_INS):
        return True
    if ends in ("<>", "[]", "{}", "()") or lower.startswith(("${", "$(", "{{")):
        return True
    if value[0] == "$" and value[1] not in DIGITS and not value[1:].strip(_IDENTIFIER + ":->"):
        return value.isupper() or not (_is_numbered(value) or (not value.islower() and is_random(value[1:], 8)))
    field, closes, _ = value.partition("{")[2].partition("}")
    is_field = closes and field.replace(".", "").isidentifier() and not is_random(field, 5)
    if is_field or ends in ("%%", "@@") or value[:2] == value[-2:] == "__" or holds_any(lower, _TEMPLATES):
        return " " in value or not (is_random(value, 12) and _is_mixed(value))  # a random one holds `%s` now and then
    words = words_of(value)
    return not (_FILLERS.isdisjoint(words) or is_random(value) or _has_symbol(value) or _is_numbered(value))


def is_code(value: str) -> bool:
    """For a value without quotes: whether it reads as an expression that is more than one name."""
    value = value.lstrip("!&*@:+-~#")
    head = leading(value, _IDENTIFIER)
    rest, parts = value[len(head) :], head.rstrip(".").split(".")
    if not head:
        return not (is_random(value, 8) and _is_mixed(value)) or holds_any(value, ("\\", "=>", "[^", "(?"))
    if len(parts) > 1 and all(map(_is_name, parts)):
        return not (_is_mixed(head) and rest.startswith(("!", "@", "#", "%"))) and not parts[-1][-4:].isdigit()
    if rest.startswith(_OPERATORS):
        is_call = head.isidentifier() and head.islower() and not is_random(head, 8)
        return is_call or not (_is_mixed(value) and is_random(value, 10) and not rest.startswith("()"))
    return bool(rest.strip("=")) and rest[0] in "+,;=?:*/" and not _is_mixed(value) and not is_random(value)


def is_password_like(value: str, *, surely: bool = False) -> bool:
    """Whether a word that only stands near a secret's name is one: random, or made as password rules demand.

    A package or an algorithm can be called `siphash24`, so it is not `surely` one.
    """
    if not 7 < len(value) <= REACH or " " in value:
        return False
    if is_random_token(value):
        return not is_code(value) and not is_placeholder(value)
    if not _is_mixed(value) or holds_any(value, ("\\", "/", "=", "`", ":!", ":#")) or _is_address(value):
        return False
    if is_code(value) or is_placeholder(value):
        return False
    if _has_symbol(value):
        return True
    if holds_any(value, ".:,;()[]{}<>|") or value.isupper() or value.startswith("0x"):
        return False
    if value.istitle() and value[:-1].isalpha() and not surely:
        return True
    if _is_technical(value):
        return False
    if surely and value.islower():
        return value.isalnum() and is_random(value, 12)
    if _is_numbered(value) and not value[:4].isupper() and ("_" not in value or value[0].isupper()):
        return True
    return "_" not in value and oddness(value) >= (0.2 if len(_numbers_in(value)) >= 2 else 0.5)


def is_secret(value: str, strength: int, *, in_settings: bool = False) -> bool:
    """For a literal value that is given to a name of that strength.

    A program's constants often hold the name of a secret or a message about one. Values `in_settings` do not.
    """
    value = value[:REACH].strip()
    if len(value) < 4 or strength < HINT or is_placeholder(value):
        return False
    if is_random_token(value, 16 if strength == HINT else 10) or _is_generated(value):
        return True
    if strength == HINT:
        return in_settings and is_password_like(value.rpartition("/")[2], surely=True)
    if " " in value:
        return strength == PASSWORD and not _is_message(value)
    if strength == TOKEN and in_settings and len(value) >= 8 and _is_slug(value):
        return True
    if strength == TOKEN and _is_mixed(value):
        is_slug = len(value) >= 12 and _is_slug(value) and not _is_technical(value)
        return is_slug or is_password_like(value.replace(":", "/").rpartition("/")[2])
    if strength == TOKEN:
        return len(value) >= 12 and (value.isdigit() or holds_any(value, _BOASTS))
    if holds_any(value, DIGITS) or _has_symbol(value):
        return not holds_any(value, ("\\", "[^", "(?", ".*")) or is_random(value, 8)
    return len(value) >= 5 and ((in_settings and not value.isupper()) or not _is_label(value))


def is_distinctive(secret: str) -> bool:
    """Whether it is unlikely to be ordinary text, and so can be removed wherever it comes back."""
    secret = secret[:REACH]
    if is_random(secret, 12) or len(secret.replace("-", " ").split()) >= 4:
        return True
    return is_password_like(secret) or (
        _is_mixed(secret) and len(secret) >= 12 and not holds_any(secret, "./ ") and not _is_technical(secret)
    )


def _is_generated(value: str) -> bool:
    """Random in all printable characters, as Django and WordPress make their keys."""
    return len(value) >= 32 and value.count(" ") * 10 < len(value) and _has_symbol(value) and oddness(value) >= 0.5


def _is_mixed(value: str) -> bool:
    return holds_any(value, DIGITS) and not set(value).isdisjoint(LETTERS)


def _has_symbol(value: str) -> bool:
    return holds_any(value.lstrip("$@*&").rstrip("?"), _SYMBOLS)


def _numbers_in(value: str) -> list[str]:
    return "".join([character if character in DIGITS else " " for character in value]).split()


def _is_numbered(value: str) -> bool:
    """A word and a number, such as a year."""
    return value[-2:].isdigit() and len(value.rstrip(DIGITS)) > 3


def _is_technical(value: str) -> bool:
    """Its only number is a size or a version, as in `sha256`, `win32` and `oauth2`."""
    numbers = _numbers_in(value)
    return len(numbers) == 1 and (numbers[0] in _TECHNICAL_NUMBERS or len(numbers[0]) == 1) and not is_random(value, 8)


def _is_name(part: str) -> bool:
    return part.replace("$", "_").isidentifier() and (not is_random(part, 12) or (part.isupper() and "_" in part))


def _is_slug(value: str) -> bool:
    return not value.strip(ALPHANUMERIC + "_-") and not value.isupper()


def _is_address(value: str) -> bool:
    host = value.partition("@")[2]
    return "." in host and not host.strip(LOWER + DIGITS + ".-:")


def _is_path(value: str) -> bool:
    if value.startswith(("./", "../", "~/", "arn:", "file:", "env:", "vault:")) or value[1:3] in (":\\", ":/"):
        return True
    if value.endswith(_FILE_TYPES):
        return True
    # Base64 has slashes too, and now and then a short word between two of them.
    folders = [folder for folder in value.split("/")[:-1] if folder.islower() and oddness(folder) < _RANDOM]
    return len("".join(folders)) >= (3 if value[0] == "/" and oddness(value) < _RANDOM else 8)


def _is_message(value: str) -> bool:
    words = words_of(value)
    if _is_numbered(value) and not holds_any(value, "(){}<>=|:"):
        return not _MESSAGE_WORDS.isdisjoint(words)
    if not value.isascii() or value.endswith((".", ":", "?")) or holds_any(value, "(){}<>=+,|"):
        return not is_random(value)
    if value[0].isupper() and not holds_any(value, DIGITS) and (len(words) < 4 or not PROSE_WORDS.isdisjoint(words)):
        return True
    return not _MESSAGE_WORDS.isdisjoint(words) and not holds_any(value, _BOASTS)


def _is_label(value: str) -> bool:
    """Whether letters name a secret, as in `PASSWORD = "db_password"`, or translate the word."""
    if not value.isascii() or (value.isupper() and "_" in value) or value.strip(LETTERS + "_-.") or value[0] in "-_.":
        return not is_random(value, 8)
    if holds_any(value.lower(), _BOASTS) or (value.isalpha() and value.islower() and value.startswith(_OWNERS)):
        return False
    words = words_of(value)
    if len(words) >= 4 and not strength_of(words[-1]):
        return False
    return any(map(strength_of, words)) or "pass" in value.lower()
