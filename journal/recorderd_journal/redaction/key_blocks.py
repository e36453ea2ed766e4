"""Finds the lines of a private key, whatever stands between them: quotes, escapes, diff signs or line numbers."""

from __future__ import annotations

from recorderd_journal.redaction.text import BASE64, DIGITS, REACH, table, word_at
from recorderd_journal.redaction.values import is_random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from recorderd_journal.redaction.text import Span, Text

PARTS = (b"key", b"-lines: ")
_KINDS = ("KEY--", "KEY --", "KEY BLOCK--", "key V1--")  # PEM, SSH2, PGP, OpenVPN
_KEY_FILES = (".key", ".pem", ".p8", ".ppk", "_rsa", "_dsa", "_ecdsa", "_ed25519", "_key")
_LINES = table(BASE64 + "\\", "a" * (len(BASE64) + 1))  # PHP's JSON has `\/`
_LINE = b"a" * 16
_WHOLE_LINE = 32


def key_lines(text: Text) -> Iterator[Span]:
    """From a header onwards, and from a footer backwards, since a cut or a diff's hunk can show only one of them."""
    marks = list(_marks(text))
    if not marks:
        return
    lines, done = text.ascii.translate(_LINES), 0
    for index, (start, end, opens) in enumerate(marks):
        if opens:
            limit, _, reopens = marks[index + 1] if index + 1 < len(marks) else (len(lines), 0, True)
            found = _onwards(text, lines, end, limit)
            closed = None if reopens else limit
        else:
            found, closed = _backwards(text, lines, done, start), start
        if found:
            found += _last_line(text, lines, found[-1][1], closed)
        done = found[-1][1] if found else end
        for first, last in found:
            line = text.plain[first:last].rstrip("\\")
            yield first + line.startswith("+"), first + len(line)


def names_key_file(path_or_command: str) -> bool:
    return any(word.rstrip("\"';").endswith(_KEY_FILES) for word in path_or_command[:REACH].split())


def bare_key_lines(text: Text) -> Iterator[Span]:
    """Lines of base64 that stand alone, for content that is known to be of a key file. An edit shows no header."""
    if "BEGIN CERTIFICATE" in text.plain or "BEGIN PUBLIC KEY" in text.plain:
        return
    lines, end = text.ascii.translate(_LINES), 0
    while (at := lines.find(_LINE, end)) >= 0:
        start, end = word_at(lines, at)
        line = text.plain[start:end]
        is_alone = not text.before(start).strip(" \t→-<>" + DIGITS) and not text.after(end, 1)
        if is_alone and 20 <= len(line) <= 77 and not line.islower() and is_random(line):
            yield start + line.startswith("+"), end


def _marks(text: Text) -> Iterator[tuple[int, int, bool]]:
    """Where each header or footer starts and ends, and whether it is a header."""
    for at in text.places_of(PARTS):
        if text.plain.startswith("Private-Lines: ", at - 7):  # PuTTY
            yield at - 7, at + 8, True
        elif text.plain.startswith(_KINDS, at):
            title = text.plain[max(0, at - 40) : at].rpartition("--")[2].lstrip()
            if title.startswith(("BEGIN ", "END ")) and title.endswith(("PRIVATE ", "Static ")):
                yield at - len(title), at + text.plain[at : at + 24].find("-"), title[0] == "B"


def _onwards(text: Text, lines: bytes, at: int, limit: int) -> list[Span]:
    found: list[Span] = []
    last = at
    while (start := lines.find(_LINE, at, min(limit, last + REACH))) >= 0:
        at = end if (end := lines.find(b" ", start, limit)) >= 0 else limit
        if is_random(text.plain[start:at]) and (found or at - start >= _WHOLE_LINE or start - last < 12):
            found.append((start, at))
            last = at
    return found


def _backwards(text: Text, lines: bytes, limit: int, at: int) -> list[Span]:
    found: list[Span] = []
    first = at
    while (inside := lines.rfind(_LINE, max(limit, first - REACH), at)) >= 0:
        end, at = inside + len(_LINE), max(limit, lines.rfind(b" ", limit, inside) + 1)
        if is_random(text.plain[at:end]):
            found.append((at, end))
            first = at
    return found[::-1] if any(end - start >= _WHOLE_LINE for start, end in found) else []


def _last_line(text: Text, lines: bytes, at: int, footer: int | None) -> list[Span]:
    """It can be too short to look random, but base64 comes in fours."""
    end = min(at + REACH, footer) if footer else at + 40
    found = []
    for run in lines[at:end].split():
        start = lines.index(run, at)
        at = start + len(run)
        line = text.plain[start:at].rstrip("\\")
        fits = len(line) >= 4 and 0 in (len(line) % 4, len(line.removeprefix("+")) % 4) and not line.isdigit()
        is_checksum = len(line) == 5 and line[0] == "="  # PGP's
        if is_checksum or (fits and (line.endswith("=") or is_random(line, 8) or (footer and not line.islower()))):
            found.append((start, at))
    return found


def _block(kind: str, *lines: str, joint: str = "\n") -> str:
    return joint.join([f"-----BEGIN {kind}-----", *lines, f"-----END {kind}-----"])


EXAMPLES = (
    _block("RSA PRIVATE KEY", "«<64>»", "«<64>»", "«<10>==»"),
    _block("PRIVATE KEY", "«<64>»", "«<43>=»", joint="\\n"),
    _block("PRIVATE KEY", "«<64>»", "«<43>=»", joint=" "),
    _block("EC PRIVATE KEY", "«<64>»", "«<7>=»", joint='\\n" +\n    "'),
    _block("OPENSSH PRIVATE KEY", "«<70>»", "«<70>»", joint="\n+"),
    _block("OPENSSH PRIVATE KEY", "«<70>»", "«<70>»", joint="\ndeploy/keys/production/server.pem:12:"),
    _block("PGP PRIVATE KEY BLOCK", "Comment: mine", "", "«<64>»", "«=<4>»"),
    "     1\t-----BEGIN PRIVATE KEY-----\n     2\t«<64>»\n(cut off)",
    "«<64>»\n«<22>==»\n-----END PRIVATE KEY-----\n$ ls",
    "Private-Lines: 1\n«<48>»",
    _block("CERTIFICATE", "<64>", "<64>"),
    _block("PRIVATE KEY", "...", "your key here"),
    'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    return load_pem_private_key(text)',
)
