"""Starts from each long run of characters: a token of a known shape, or a random value beside a secret's name."""

from __future__ import annotations

from itertools import pairwise

from recorderd_journal.redaction.finder import DIGIT_THEN_LETTER
from recorderd_journal.redaction.names import ABOUT, HINT, TOKEN, strength_of, words_of
from recorderd_journal.redaction.text import (
    ALPHANUMERIC,
    BASE64,
    DIGITS,
    ESCAPED_BREAK,
    LOWER,
    NAME_END,
    UPPER,
    WORD,
    holds_any,
    leading,
    names_in,
    trailing,
    word_at,
)
from recorderd_journal.redaction.values import is_code, is_placeholder, is_random, is_random_name, is_random_token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from recorderd_journal.redaction.text import Span, Text

_DOTTED = WORD + "."

# Who issues it, its prefixes, the characters that follow, and the fewest of them. The tests try each prefix.
SHAPES = (
    ("OpenAI, Anthropic and others", "sk-", WORD, 20),
    ("Other model providers", "gsk_ xai- pplx- r8_ hf_ nvapi- csk- tvly- pcsk_ lsv2_ fw_", WORD, 24),
    ("Stripe and others", "sk_ rk_live_ rk_test_ whsec_", WORD, 20),
    ("AWS", "AKIA ASIA", UPPER + DIGITS, 16),
    ("Google", "AIza GOCSPX-", WORD, 24),
    ("Google OAuth", "ya29.", _DOTTED, 24),
    ("GitHub", "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_", ALPHANUMERIC + "_", 30),
    ("GitLab", "glpat- glptt- glrt- gldt- glcbt- gloas- GR1348941", WORD, 20),
    ("Slack", "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp-", WORD, 16),
    ("Package registries", "npm_ pypi-Ag rubygems_ dckr_pat_ AKCp CLOJARS_", WORD, 24),
    ("Hosting", "dop_v1_ doo_v1_ dor_v1_ HRKU- nfp_ rnd_ fo1_ sbp_ sb_secret_ pscale_pw_ pscale_tkn_ tskey-", WORD, 20),
    ("Secret stores", "hvs. hvb. dp.pt. dp.st. AGE-SECRET-KEY-1 pul-", _DOTTED, 24),
    ("Monitoring", "glsa_ glc_ sntrys_ sntryu_ NRAK- phx_", WORD, 24),
    ("Mail", "SG. xkeysib- key-", _DOTTED, 30),
    ("Shops", "shpat_ shpss_ shpca_ shppa_ sq0atp- sq0csp-", WORD, 20),
    ("Work tools", "lin_api_ ntn_ secret_ ATATT PMAK- figd_ dapi sqp_ squ_ CCIPAT_ bkua_", WORD, 30),
    ("JSON Web Token", "eyJ", _DOTTED, 24),
    ("A private key file in base64", "LS0tLS1CRUdJTiBSU0EgUFJJVkFU LS0tLS1CRUdJTiBQUklWQVRF LS0tLS1CRUdJTiBFQyBQUklW "
        "LS0tLS1CRUdJTiBPUEVOU1NI b3BlbnNzaC1rZXktdjE", BASE64, 24),
)  # fmt: skip
_SHAPE_OF = {prefix: (rest, fewest) for _, prefixes, rest, fewest in SHAPES for prefix in prefixes.split()}
_PREFIXES = tuple(_SHAPE_OF)
_ALSO_WORDS = ("npm_", "key-", "secret_", "dapi", "rnd_", "rubygems_")  # names of programs start so too
_WITH_BASE64 = ("glc_", "sntrys_", "ATATT")  # these go on after `=`, `+` and `/`
_OPENINGS = {prefix[:3] for prefix in _SHAPE_OF}

# Whoever knows such an address can post to it. Its last part is the secret.
_HOOKS = (
    "hooks.slack.com/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
    "hooks.zapier.com/",
    ".infura.io/v3/",
    ".alchemy.com/v2/",
    "/IncomingWebhook/",
)
_IN_QUERY = ("sig", "signature", "code", "hmac", "ticket")
_CALLS = ("jwt", "fernet", "hmac", "cipher", "crypt", "sign(", "key(", "client(", "login(", "api(", "bot(", "stripe(")
_DIGESTS = ("hash", "signature", "sig", "nonce", "rev")
_OUTPUTS = ("stdout", "content", "output", "text")  # where a tool's result has what a command printed
_LOWER_CASE = LOWER.encode()
_SHORTEST = 16
_LONG_WORD = b"a" * 20  # no token of a known shape is shorter
_BLOB = 4096  # a longer run is data, and only its start is looked at
_DIVIDERS = str.maketrans("/+.~", "    ")


def tokens(text: Text) -> Iterator[Span]:
    plain, end = text.plain, 0
    ordinary: set[str] = set()
    # Random text is long, or has a digit before a letter. Few words of a program are either.
    for at in sorted([*text.hits.get(DIGIT_THEN_LETTER, ()), *_long_words(text.words)]):
        if at < end:
            continue
        start, end = word_at(text.runs, at)
        if end - start < _SHORTEST or (run := plain[start : min(end, start + _BLOB)]) in ordinary:
            continue
        if run[:3] not in _OPENINGS and not _could_be_random(run):
            ordinary.add(run)
            continue
        if plain[start - 1 : start] == "%":  # `%3D`
            start += 2
        found = _shaped(text, start, end) or _named(text, start, end)
        end = max([end, *(last for _, last in found)])
        yield from found


def _long_words(words: bytes) -> Iterator[int]:
    end = 0
    while end >= 0 and (at := words.find(_LONG_WORD, end)) >= 0:
        yield at
        end = words.find(b" ", at)


def _shaped(text: Text, start: int, end: int) -> list[Span]:
    plain, at = text.plain, start
    found: list[Span] = []
    run = plain[start : end if end - start < _BLOB else start + 64]
    for piece in run.translate(_DIVIDERS).split(" "):
        first, at = at + len(piece) - len(piece.lstrip("-")), at + len(piece) + 1
        if plain[first : first + 3] not in _OPENINGS or not plain.startswith(_PREFIXES, first):
            continue
        prefix = next(prefix for prefix in _PREFIXES if plain.startswith(prefix, first))
        characters, fewest = _SHAPE_OF[prefix]
        if prefix.isalnum() and first > start + 1 and plain[first - 1] in "+/" and not run.startswith("//"):
            continue  # base64 holds any few letters by chance
        if found and first < found[-1][1]:
            continue
        body = leading(plain[first + len(prefix) : first + _BLOB], characters).rstrip(".")
        if len(body) >= fewest and _fits(prefix, body):
            last = first + len(prefix) + len(body)
            if prefix in _WITH_BASE64:
                last = text.run_end(last, BASE64 + "_-")
            found.append((first, text.run_end(last, characters) if last - first >= _BLOB - 1 else last))
    if holds_any(run, _HOOKS):
        last_part = max(run.split("/")[-2:], key=len)
        if is_random(last_part):
            found.append((start + run.rindex(last_part), end))
    elif run.startswith("AA") and len(run) >= 33 and plain[start - 1] == ":" and plain[start - 8 : start - 1].isdigit():
        found.append((start, start + len(leading(run, WORD))))  # a Telegram bot's
    return found


def _fits(prefix: str, body: str) -> bool:
    if prefix == "eyJ":  # any JSON in base64 starts so
        return body.find(".") >= 8 and (body.count(".") >= 2 or len(body) > _BLOB - 8)
    if prefix in ("AKIA", "ASIA"):
        return len(body) == 16 and len(set(body)) > 4
    if len(prefix) > 3 and prefix not in _ALSO_WORDS:
        return not is_placeholder(body) and not (body.islower() and body.replace("_", "-").replace("-", "").isalpha())
    return is_random(body) or is_random(body.replace("_", "-").rpartition("-")[2])


def _named(text: Text, start: int, end: int) -> list[Span]:
    plain = text.plain
    if plain[end : end + 1] == "(" or plain[start - 1 : start] == "\\":
        return []
    value = plain[start:end].rstrip(".") if end - start < _BLOB else plain[start : start + 256]
    if not (_is_announced(text, start, value) and is_random_token(value)):
        return []
    if "." in value and is_code(value) and not is_random(value.partition(".")[2], 24):
        return []
    end = start + len(value) if end - start < _BLOB else end
    end = text.skip(end, "=", 2)
    if plain[end : end + 1] in ("%", "|", ":") and plain[end + 1 : end + 2].isalnum():
        end = text.run_end(end, BASE64 + "_-.%|:")
    return [(start, end)]


def _could_be_random(run: str) -> bool:
    """A quick first test, which the long names of programs fail: they have no digits, few capitals and many vowels."""
    letters = run.encode().translate(None, b"_-./")
    if not letters.isalpha():
        return True
    capitals = len(letters.translate(None, _LOWER_CASE))
    return len(letters) < capitals * 4 < len(letters) * 4 or len(letters.translate(None, b"aeiouAEIOU")) > 0.72 * len(
        letters
    )


def _is_announced(text: Text, start: int, value: str) -> bool:
    """Whether the text before a random value says that it is a secret."""
    before = text.plain[max(0, start - 120) : start].replace(NAME_END, ":")
    line = (before + ".").splitlines()[-1][:-1].replace("%3D", "=").replace("%20", " ")
    lead = line.rstrip(" \t\\\"'`[]*(")
    is_given = lead.endswith((":", "=", ">")) and not lead.endswith("==")
    if lead.lower().endswith(('_key",', "_key',")):  # the name is the argument before
        lead, is_given = lead[:-1], True
    lead = lead.rstrip(":=> \t\\\"'`]*")
    name = trailing(lead, WORD)
    if strength_of(name) >= HINT and (is_given or name[0] == "-" or line[len(lead) :].isspace()):
        return True
    if is_given and lead[: len(lead) - len(name)].endswith(("?", "&", "&amp;")) and name.lower().endswith(_IN_QUERY):
        return True
    if is_given and _is_in_secret_manifest(text.plain, start):
        return True
    words = words_of(name)
    if words == ["value"] and _mentions_secret(before.replace(".key<", " key<")):  # the name came just before
        return True
    if is_given and name == "d":  # of a JSON Web Key
        return '"kty' in text.plain[max(0, start - 1024) : start + 1024]
    if words and (words[-1] in ABOUT or words[-1] in _DIGESTS) and words[-2:] != ["session", "id"]:
        return False
    if _mentions_secret(line):
        return True
    # With less to go by, what could be a digest, an id or a piece of base64 stays.
    is_digest = not value.strip(DIGITS + "abcdef-") and len(value) != 32
    if is_digest or len(value) < 20 or len(value) > 200 or value[: value.find("_") + 1].islower():
        return False
    if name.isupper() and line.rpartition(":")[2].removeprefix("export ").rstrip("\"'") == name + "=":
        return not holds_any(name, ("PUB", "CERT"))
    if line.endswith(("'", '"')) and "(" in line and not is_given:
        return holds_any(line.lower(), _CALLS)
    stands_alone = not lead.strip("-+ \t") or (lead == name and name in _OUTPUTS)
    is_last = not text.after(start + len(value), 8).strip("=\"', ")
    return stands_alone and is_last and "----" not in before and _mentions_secret(before)


def _mentions_secret(line: str) -> bool:
    lower = line.lower()
    if not holds_any(lower, ("key", "token", "secret", "pass", "auth", "cred", "bearer")):
        return False
    names = names_in(line)[-8:]
    names += [f"{kind}_key" for kind, key in pairwise(names) if key.lower() == "key"]  # `API key`
    return any(strength_of(name) >= TOKEN and not is_random_name(name) for name in names)


def _is_in_secret_manifest(plain: str, at: int) -> bool:
    """Every value under the `data` of a Kubernetes Secret is one. Its `kind` can come before or after."""
    above = plain[max(0, at - 1024) : at].replace("\r\n", "\n").replace(ESCAPED_BREAK * 2, "\n")
    _, found, entries = above.rpartition("data:\n")
    if not found or above.endswith("metadata:\n" + entries) or "---" in entries:
        return False
    return "kind: Secret" in above.rpartition("\n---")[2] + plain[at : at + 1024].partition("\n---")[0]


EXAMPLES = (
    "«eyJ<20>.eyJ<30>.<40>»",
    "https://hooks.slack.com/services/T0001/B0001/«<24>»",
    "https://api.telegram.org/bot123456789:«AA<33>»/getMe",
    "https://a.blob.example/c?sv=2024&sig=«<30>%2B<10>%3D»",
    "https://maps.example/api?key=«<32>»&q=1",
    'tls_key: "«<40>»"',
    "Your new API key is «<32>». Keep it safe.",
    "curl -H 'Authorization: Bearer «<32>»'",
    'req.Header.Set("X-Api-Key", "«<32>»")',
    "gh secret set DEPLOY --body «<32>»",
    "kind: Secret\ndata:\n  DATABASE_URL: «<42>==»",
    'jwt.sign(claims, "«<32>»")',
    "$ cat .token\n«<40>»",
    "DATADOG=«<H32>»",
    "GIT_SHA=<H40>",
    "sk-learn-is-the-old-name-of-scikit-learn",
    "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
    "commit <H40>",
    '{"session_id": "<H8>-<H4>-<H4>-<H4>-<H12>", "signature": "<80>"}',
    '"integrity": "sha512-<86>=="',
    '{"NextToken": "<40>", "public_key": "<40>"}',
    "Fix the token refresh in commit <H40>",
    "ssh-ed25519 AAAAC3<60> dev@host.example",
)
