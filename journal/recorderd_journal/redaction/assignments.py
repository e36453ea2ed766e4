"""Finds the value that is given to a secret's name, in the syntax of any shell, format or language."""

from __future__ import annotations

from recorderd_journal.redaction.literals import (
    SCHEMES,
    after_scheme,
    argument,
    bare,
    element,
    judged,
    password_in,
    quote_at,
    quoted,
    whole_string,
)
from recorderd_journal.redaction.names import HINT, PARTS, PASSWORD, strength_of
from recorderd_journal.redaction.text import (
    DIGITS,
    ESCAPED_BREAK,
    NAME_END,
    QUOTES,
    STRING_END,
    WORD,
    holds_any,
    leading,
    names_in,
)
from recorderd_journal.redaction.values import (
    PROSE_WORDS,
    is_code,
    is_password_like,
    is_random,
    is_random_name,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from recorderd_journal.redaction.text import Span, Text

_ASSIGNS = (":=", "=>", "?=", "||=", "<-", "=", ":")
_COMPARES = ("===", "!==", "==", "!=", "||", "??", "or ", "?:")  # only a quoted value follows these
_VALUE_NAMES = ("value", "default", "string", "parametervalue", "secretstring", "defaultvalue")
_SETTERS = ("env ", "setx ", "set -x ", "set -gx ", "#define ", "config set ", "configure set ")
_CONVERSIONS = (".String", "[]byte", "String::from", "SecretStr", "Some", "Buffer.from")
_TYPE_ENDINGS = ("Type", "Str", "String", "Field", "Input", "Like", "Value", "Callback")
_MARGIN = " \t-+#>|:→" + DIGITS  # indentation, a list's dash, a diff's sign, a line's number
_BREAKS = "\n\r" + ESCAPED_BREAK + STRING_END


def assigned(text: Text) -> Iterator[Span]:
    plain, reached = text.plain, 0
    for start, end in text.words_with(PARTS):
        name = plain[start:end]
        strength = strength_of(name)
        if start < reached or strength < HINT or (strength == HINT and not name.isupper()):
            continue
        if plain[end : end + 1] in (".", "+") or plain[start : end + 1] == "pass\n" or is_random_name(name):
            continue
        if plain.startswith(("PWD=/", "PASS:", "PASS "), start):  # a shell's folder, a test's result
            continue
        if span := _value_of(text, start, end, strength):
            reached = span[1]
            yield span


def _value_of(text: Text, start: int, end: int, strength: int) -> Span | None:
    """The secret that the name at `start:end` is given, if there is one."""
    plain, name = text.plain, text.plain[start:end]
    at = text.skip(end, "\\\"'`]*", 8)
    if plain[at : at + 1] == NAME_END:
        return whole_string(text, at + 1, strength)
    is_closed, at = at > end, text.skip(at, " \t")
    if plain[at : at + 1] == "[" and (size := plain.find("] =", at, at + 16)) > 0:  # C's `password[32] =`
        at = size + 2
    elif plain.startswith(("string =", "As String ="), at):  # Go, Visual Basic
        at = plain.index("=", at)
    ahead = plain[at : at + 3]
    if sign := next(filter(ahead.startswith, _COMPARES), ""):
        found = quoted(text, text.skip(at + len(sign), " \t"), strength)
        is_fallback = name.isupper() and "=" not in sign
        found = found if found and (is_fallback or is_password_like(plain[found[0] : found[1]])) else None
    elif sign := next(filter(ahead.startswith, _ASSIGNS), ""):
        found = _given(text, start, name, at + len(sign), strength)
    elif ahead[:1] == "(":
        is_setter = name.lower() == "password" or name.startswith(("set", "Set", "with", "With"))
        found = quoted(text, at + 1, strength if is_setter else HINT)
    elif ahead[:1] == "," and is_closed:
        found = _next_argument(text, start, at + 1, strength)
    elif (tag := text.after(at, 200).find(">")) >= 0 and _opens_tag(text.before(start, 60), tag):
        found = element(text, at + tag + 1, strength)
    elif (at > end or ahead[:1] == STRING_END) and not is_closed and _takes_next_word(text, start, name, at):
        found = argument(text, at + (ahead[:1] == STRING_END), strength)
    else:
        found = None
    if found or strength == HINT:
        return found
    return _paired(text, end, strength) or (_nearby(text, end) if strength == PASSWORD else None)


def _given(text: Text, start: int, name: str, at: int, strength: int) -> Span | None:
    """After `=` or `:`."""
    plain, sign = text.plain, at
    if text.before(start, 60).rstrip(WORD + ".").endswith("${") and plain[at : at + 1] not in " ?+":  # a default
        at += plain[at] in "-="
        return judged(text, at, text.after(at).partition("}")[0].strip(QUOTES), strength)
    if plain.startswith((" &", " !!"), at):  # YAML's anchor or tag
        at = text.skip(text.skip(at, " &!"), WORD)
    at = text.skip(at + 2 * (plain[at : at + 3] == "** "), " \t")
    line = text.after(at)
    if line.strip() in ("", "|", "|-", ">", ">-", "(", "\\", "["):  # the value is on the next line
        at = text.skip(text.skip(at + len(line), _BREAKS, 4), " \t")
        if quote_at(text, at):
            return quoted(text, at, strength) if line.strip() or plain[sign - 1] == "=" else None
        value = bare(text, at)
        is_block = line[:1] in ("|", ">") and text.after(at).strip() == value
        return judged(text, at, value, strength) if is_block or is_password_like(value) else None
    if quote_at(text, at):
        return quoted(text, at, strength)
    if line.lower().startswith(SCHEMES):
        return after_scheme(text, at)
    kind, assigns, _ = line[:48].partition(" = ")
    if assigns and plain[sign - 1] == ":" and not kind.strip(WORD + "[]<>&'|?. "):  # `password: str = "…"`
        return quoted(text, at + len(kind) + 3, strength)
    value = bare(text, at)
    if value[:1] == "{" and plain[start - 1 : start] == ";":  # ODBC's quotes
        return judged(text, at + 1, line[1:].partition("}")[0], strength)
    is_tight = at == sign and plain[sign - 1] == "=" and plain[sign - 2] != " "
    if is_tight and value and plain[start - 1 : start] == '"' and name.isupper():  # the whole setting is quoted
        value = line.partition('"')[0] if line.count('"') % 2 and line.count(" ", 0, line.find('"')) < 3 else value
    if _is_dotted_phrase(value, name) and line.rstrip() == value:
        return judged(text, at, value, strength)
    if not value or is_code(value):
        wrapper, opens, _ = line[:40].partition("(")  # `SecretStr("…")`, `[]byte("…")`
        found = opens and " " not in wrapper.removeprefix("new ") and quoted(text, at + len(wrapper) + 1, strength)
        is_conversion = wrapper.endswith(_CONVERSIONS)
        return found if found and (is_conversion or is_password_like(plain[found[0] : found[1]])) else None
    if plain[start - 1 : start] in (",", "{", "(", ".", "?") and holds_any(value, ",;()?:") and not name.isupper():
        return judged(text, at, value, strength) if is_password_like(value) else None  # minified code, mostly
    if value.replace("$", "_").isidentifier() and not is_random(value, 10) and not is_password_like(value):
        value = _setting(text.before(start), name, plain[start + len(name) : at], line)
    return judged(text, at, value, strength, in_settings=name.isupper() and (is_tight or plain[sign - 1] == ":"))


def _setting(before: str, name: str, sign: str, line: str) -> str:
    """A bare word is a variable in a program and a value in a file of settings, so the whole line decides."""
    value = leading(line, WORD + "$")
    rest = line[len(value) :].partition(" #")[0].rstrip()
    if sign == "=" and rest[:1] != ")" and before.count("(") <= before.count(")") and not before.endswith(", "):
        is_listed = before.endswith((";", "?", "&")) or (before.endswith(",") and " -" in before)
        is_in_line = before.strip(_MARGIN) and before[-1] not in ",." and rest[:1] != ","
        if is_listed or is_in_line or " -D" in before or ((name.isupper() or name[0] == "-") and rest[:1] != ","):
            return value
    file, _, margin = before.rpartition(":") if ": " not in before or before.count(":") > 1 else ("", "", before)
    section = margin.lstrip(_MARGIN)
    if " " in file or section.startswith(("self.", "this.")) or section.strip(WORD + ".") or section[-1:] not in ".":
        return ""
    if rest:
        words = (value + rest).split()
        is_phrase = len(words) >= 3 and "".join(words).isalnum() and "".join(words).islower()
        return value + rest if is_phrase and PROSE_WORDS.isdisjoint(words) else ""
    if name.isupper() or holds_any(value, DIGITS):
        return value
    is_indented = margin.rpartition("\t")[2].rpartition("→")[2].startswith(" ")
    is_variable = "_" in value or ("=" in sign and is_indented) or (value[0].islower() and not value.islower())
    return "" if is_variable or value.endswith(_TYPE_ENDINGS) else value


def _is_dotted_phrase(value: str, name: str) -> bool:
    """`maple.syrup.forever`, where `settings.db_password` would name the secret again."""
    words = value.split(".")
    is_plain = len(words) > 2 and "".join(words).isalnum() and words[0] not in ("self", "this", "process", "os")
    return is_plain and name.isupper() and not any(map(strength_of, words))


def _next_argument(text: Text, start: int, at: int, strength: int) -> Span | None:
    """`put("password", "…")` and `["--password", "…"]`, but no other list of names."""
    found, opening = quoted(text, text.skip(at, " "), strength), text.before(start, 80).rstrip(WORD + ".\\" + QUOTES)
    opening = opening.removesuffix(" ")
    is_call = opening[-1:] == "(" and opening[-2:-1].isalpha()
    if found and is_call and text.plain[found[1] : found[1] + 4].lstrip(QUOTES + "\\ ")[:1] == ")":
        return found
    return found if found and text.plain[start] == "-" and text.plain[found[0]] != "-" else None


def _opens_tag(before: str, attributes: int) -> bool:
    """Whether the name is a tag's, or else the last of its attributes."""
    tag = before.rstrip(WORD + ".:")
    return tag.endswith("<") or (not attributes and "<" in before and not tag.endswith("</"))


def _takes_next_word(text: Text, start: int, name: str, at: int) -> bool:
    """Whether only a space stands between this name and its value, as in a flag, SQL, a Dockerfile or `.netrc`."""
    if name[0] == "-":
        return name.count("-") < 2 or name[1] == "-" or name.islower()
    before, words = text.before(start), text.after(at).split()
    lower = before.lower()
    if lower.endswith(_SETTERS) or (name == "password" and lower.split()[-2:-1] in (["login"], ["machine"])):
        return True
    if quote_at(text, at):
        is_told = lower.endswith(("the ", "with ", "and ", ":")) or holds_any(lower, ("user ", "role ", " -u "))
        return (not before.strip(_MARGIN) and len(words) == 1) or (is_told and name.lower() == "password")
    if len(words) != 1 or before.strip(" \t+→" + DIGITS) or is_code(words[0]) or words[0][-1] in ".,;:)":
        return False
    return name.islower() or holds_any(words[0], DIGITS)


def _paired(text: Text, end: int, strength: int) -> Span | None:
    """The name is itself a value, and the secret is the next: `name: DB_PASSWORD`, then `value: …`."""
    words = names_in(ahead := text.plain[end : end + 160].lower())[:12]
    if text.plain.startswith(('" {', '\\" {'), end):  # Terraform's variable
        label = "default" if "default" in words else ""
    elif text.plain.startswith(":\n", end) and words[:2] == ["type", "string"]:  # CloudFormation's parameter
        label = "default" if "default" in words[:6] else ""
    elif text.plain.startswith(('",', '\\",', '": {'), end) and "value" in words[:6]:  # other fields can come between
        between = ahead.partition("value")[0].replace("\\", "")
        label = "" if holds_any(between, ("}", '"name"', '"key"')) or '"value' not in ahead else "value"
    elif text.plain.startswith("</", end):
        label = "".join(words[1:2])
    else:
        label = "" if text.plain.startswith((": ", " =", "=", "("), end) else "".join(words[:1])
    if label.lstrip("-") not in _VALUE_NAMES:
        return None
    at = end + ahead.index(label)
    at = text.skip(text.skip(at + len(label), "\\\"'", 4), " \t")
    sign = text.plain[at : at + 1]
    if sign == NAME_END:
        return whole_string(text, at + 1, strength)
    if sign == ">":
        return element(text, at + 1, strength)
    if label[:1] == "-" and sign != "=":
        return argument(text, at, strength)
    if sign not in (":", "="):
        return None
    at = text.skip(at + 1, " \t")
    value = bare(text, at)
    if value and (is_code(value) or (value.isidentifier() and text.after(at).strip() != value)):
        return None
    return argument(text, at, strength)


def _nearby(text: Text, end: int) -> Span | None:
    """A password in prose or in a syntax that no rule knows: `the password for admin is …`."""
    line = text.after(end, 120)
    if not holds_any(line, DIGITS):
        return None
    for code in ("{", "}", ");"):
        line = line.partition(code)[0]
    is_told = line.lstrip("\"'").startswith((" is ", " was ", " to ", ", ", " - ", " for ")) or line.count(" ") == 1
    return password_in(line, end, most=8, surely=not is_told)


# What stands between « and » goes, and nothing else. <24> stands for 24 random letters and digits.
EXAMPLES = (
    "export DB_PASSWORD=«<12>»",
    "TOKEN=«hush-hush-1»",
    "POSTGRES_PASSWORD=«postgres»",
    "docker run -e MYSQL_ROOT_PASSWORD=«sunshine» mysql:8",
    "DB_PASS=«Xk2;m<6>&r(7»",
    "password: «correct-horse-battery-staple»  # rotate",
    "  passphrase: «purple otter climbs nine hills»",
    "spring.datasource.password=«Winter2024»",
    "    12→password = «hunter2hunter2»",
    "password: |\n  «Tr0ub4dor&3»\n",
    '{"password": "«letmein»", "user": "app"}',
    '"{\\"apiKey\\":\\"«<20>»\\"}"',
    '\x1b[34;1m"secret"\x1b[0m: \x1b[32m"«blue whale 77»"\x1b[0m',
    "'password' => '«p@ss w0rd»',",
    'dbPassword := "«swordfish»"',
    'const API_KEY: &str = "«<20>»";',
    'jwtSecret = []byte("«<24>»")',
    'config["password"] = b"«open-sesame»"',
    'if (password === "«Admin#2024»") {',
    'dataSource.setPassword("«Spring2025!»");',
    "define('DB_PASSWORD', '«wp#Pass99»');",
    "define( 'DB_PASSWORD', '«marmalade»' );",
    'os.environ.get("DB_PASSWORD", "«Fallback123»")',
    "process.env.JWT_SECRET || '«keyb0ard-c4t!»'",
    "${DB_PASSWORD:-«Local-dev-42»}",
    "<password>«orange tiger»</password>",
    "<password><![CDATA[«a<b&c99»]]></password>",
    '<add key="SmtpPassword" value="«mailman»" />',
    "<key>Password</key>\n<string>«applesauce»</string>",
    "- name: DB_PASSWORD\n  value: «marmalade»",
    '{"name": "DB_PASSWORD", "value": "«marmalade»"}',
    'variable "db_password" {\n  type = string\n  default = "«marmalade»"\n}',
    '{"Name": "DB_PASSWORD", "Type": "SecureString", "Value": "«marmalade»"}',
    'Password: aws.String("«marmalade»"),',
    "password: &shared «Winter2024»",
    "${db.password:«marmalade»}",
    "${DB_PASSWORD:?missing}",
    "Server=db;Password=«marmalade»;Encrypt=true",
    "https://a.example/?user=u&password=«marmalade»&next=1",
    "helm install --set auth.rootPassword=«Root#1234»,replicas=2",
    "tool --password «marmalade» --verbose",
    "keytool -storepass «marmalade»",
    "ENV API_TOKEN «<20>»",
    "requirepass «marmalade»",
    "machine h.example login u password «marmalade»",
    "UID=sa;PWD={«Str0ng;Pass»};",
    'props.put("password", "«marmalade»");',
    "level=info user=bo password=«marmalade» ok",
    "config/app.yml:3:  password: «marmalade»",
    "CREATE ROLE app WITH LOGIN PASSWORD '«marmalade»';",
    "Authorization: Basic «dTpwYXNz»",
    "The password for admin is «Blue!Sky42».",
    "| Password | `«Blue!Sky42»` |",
    "password = getpass()",
    "self.password = password",
    "    password = candidate",
    "def login(user, password: str, token: Token | None = None):",
    "password: ${{ secrets.DB_PASSWORD }}",
    'password = "<your password>"',
    "API_KEY=your-api-key-here",
    'PASSWORD_FIELD = "user_password"',
    '"password": "Password is required"',
    "password: the password to log in with",
    "DB_PASSWORD=/run/secrets/db",
    "PWD=/home/dev/project2",
    "--- PASS: TestLogin2 (0.00s)",
    'eos_token = "<|endoftext|>"',
    "credentials: 'same-origin'",
)
