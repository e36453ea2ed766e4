"""Finds secrets that have no name, by their place: in a URL, a command, a call, a cookie or a table's column."""

from __future__ import annotations

from recorderd_journal.redaction.literals import argument, password_in, quote_at
from recorderd_journal.redaction.names import HINT, PASSWORD, TOKEN, strength_of
from recorderd_journal.redaction.text import (
    ALPHANUMERIC,
    DIGITS,
    ESCAPED_BREAK,
    QUOTES,
    REACH,
    STRING_END,
    WORD,
    holds_any,
    leading,
    names_in,
    trailing,
)
from recorderd_journal.redaction.values import is_password_like, is_placeholder, is_random_token, is_secret

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from recorderd_journal.redaction.text import Span, Text

_ATTACHED, _NEXT, _AFTER_USER = "attached", "next", "after the user"

# Commands, their flags that take a password, where it stands, and an example. Flags such as `--password` have a name.
FLAGS = (
    ("mysql mysqldump mysqladmin mysqlimport mariadb mariadb-dump 7z 7za rar unrar", "-p", _ATTACHED,
        "mysql -u root -p«marmalade» app"),
    ("sshpass login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell useradd usermod "
        "twine", "-p", _NEXT, "docker login -u ci -p «marmalade» registry.example"),
    ("sqlcmd bcp osql isql mosquitto_pub mosquitto_sub ipmitool zip unzip", "-P", _NEXT,
        "sqlcmd -U sa -P '«Str0ng pass»'"),
    ("redis-cli valkey-cli", "-a", _NEXT, "redis-cli -h cache -a «marmalade» ping"),
    ("ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd add-generic-password", "-w", _NEXT,
        "ldapsearch -D cn=admin -w «marmalade»"),
    ("enc", "-k", _NEXT, "openssl enc -aes-256-cbc -k «marmalade»"),
    ("ssh-keygen", "-N -P", _NEXT, "ssh-keygen -t ed25519 -N '«marmalade»'"),
    ("snmpwalk snmpget snmpset", "-c -A -X", _NEXT, "snmpwalk -v2c -c «marmalade» switch"),
    ("curl smbclient rpcclient lftp etcdctl", "-u -U --user --proxy-user", _AFTER_USER,
        "curl -s \\\n  -u admin:«marmalade» https://a.example"),
    ("http https xh ab", "-a -A --auth", _AFTER_USER, "http -a admin:«marmalade» a.example"),
)  # fmt: skip
_FLAG_PARTS = tuple({b"-" + flag.lstrip("-")[0].lower().encode() for _, flags, _, _ in FLAGS for flag in flags.split()})

# On a line with one of these, a word goes if it looks like a password by itself. Each holds one of the parts below.
_CUES = (
    "passwd", "--password-stdin", "--with-token", "wpa_passphrase", "convertto-securestring", "secrets", "sudo",
    "add_user", "create_user", "create_superuser", "createuser", "net user", "/user", "into users", "auth ",
    "login(", "login:", "auth(", "auth=(", "authenticate(", "credential(", "credentials(", "connect(", "connection(",
    "jwt.",
)  # fmt: skip
_CUE_PARTS = (
    b"pass",
    b"token",
    b"secret",
    b"user",
    b"securestr",
    b"login",
    b"auth",
    b"cred",
    b"connect",
    b"sudo",
    b"jwt.",
)
_LOGINS = ("auth", "credential", "credentials", "getconnection", "login")  # their last argument is the password
_HASHES = ("2a$", "2b$", "2y$", "apr1$", "argon2", "1$", "5$", "6$", "y$")  # of passwords, as crypt(3) writes them
_COOKIE_ATTRIBUTES = ("path", "domain", "expires", "max-age", "samesite")
_PORTS = (b":5432:", b":5433:", b":6432:", b":*:")  # in `.pgpass`
_NAME_PARTS = (b"pass", b"secret", b"token", b"key")
PARTS = (*_FLAG_PARTS, *_CUE_PARTS, *_PORTS, *_NAME_PARTS, b"identified", b"cookie")


def positioned(text: Text) -> Iterator[Span]:
    for find in (_addresses, _flags, _cued, _echoed, _identified, _cookies, _password_files, _columns):
        yield from find(text)


def _each(data: bytes, part: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(part, at + 1)) >= 0:
        yield at


def _addresses(text: Text) -> Iterator[Span]:
    """`scheme://user:password@host`, and what Go's and Oracle's drivers take."""
    plain = text.plain
    for at in _each(text.ascii, b"@"):
        if plain[at - 1 : at].isspace() or not (head := plain[max(0, at - REACH) : at].rsplit(None, 1)):
            continue
        word, host = head[-1], leading(plain[at + 1 : at + 80], WORD + ".[${")
        if not host or ("@" in leading(plain[at + 1 : at + 80], ALPHANUMERIC + "_-.!#$%^&*+~@")):
            continue
        if "://" in word or ":\\/\\/" in word:
            login = word.replace(":\\/\\/", "://").rpartition("://")[2]
        elif plain.startswith(("tcp(", "unix("), at + 1):
            login = word.replace('"', "=").rpartition("=")[2]
        elif "/" in word and holds_any(text.before(at), ("sqlplus ", "jdbc:oracle:", "expdp ", "impdp ")):
            login = word.rpartition(":")[2].replace("/", ":", 1)
        elif ":" in word and is_password_like(word.partition(":")[2], surely=True) and word[0].isalnum():
            login = word
        else:
            continue
        user, _, password = login.partition(":")
        if holds_any(user, "/?#\"',") or holds_any(password, ('"', "',")):
            continue
        port = leading(password, DIGITS)
        if port and len(port) <= 5 and password[len(port) :][:1] in tuple("/?#,;|)'"):
            continue
        if len(password) > 2 and not is_placeholder(password):
            yield at - len(password), at
        elif is_random_token(user):
            yield at - len(login), at - len(login) + len(user)


def _flags(text: Text) -> Iterator[Span]:
    plain = text.plain
    for at in text.places_of(_FLAG_PARTS):
        at -= plain[at - 1 : at] == "-"
        if text.words[at - 1 : at] != b" ":
            continue
        flag = leading(plain[at : at + 16], WORD) if plain[at + 1] == "-" else plain[at : at + 2]
        command = plain[max(0, at - REACH) : at].replace("\r", "").replace(ESCAPED_BREAK * 2, "\n").replace("\\\n", " ")
        for joint in ("\n", "|", "&&", ";"):
            command = command.rpartition(joint)[2]
        given = set(names_in(command))
        for commands, flags, place, _ in FLAGS:
            if flag in flags.split() and not given.isdisjoint(commands.split()):
                if found := _flag_value(text, at + len(flag), place):
                    yield found
                    break


def _flag_value(text: Text, at: int, place: str) -> Span | None:
    if place != _ATTACHED:
        listed = text.skip(at, "\\" + QUOTES, 3)  # as in `["-p", "…"]`
        at = text.skip(listed + 1 if text.plain.startswith(",", listed) else at, " =" + STRING_END, 8)
    if place != _AFTER_USER:
        found = argument(text, at, PASSWORD)
        is_port = found and not text.plain[found[0] : found[1]].strip(DIGITS + ":") and place == _NEXT
        return None if is_port else found
    quote, at = quote_at(text, at) or (" ", at)
    login = text.after(at).partition(quote)[0].rstrip(QUOTES)
    user = leading(login, WORD + ".@\\/${}+")
    password = login[len(user) + 1 :]
    if is_secret(password, PASSWORD):
        return at + len(user) + 1, at + len(login)
    return (at, at + len(user)) if is_random_token(user) else None


def _cued(text: Text) -> Iterator[Span]:
    plain, reached = text.plain, 0
    for start, end in text.words_with(_CUE_PARTS):
        around = plain[max(0, end - 24) : end + 2].ljust(min(end, 24) + 2).lower()
        if end < reached or not (around.endswith(_CUES) or around[:-1].endswith(_CUES) or around[:-2].endswith(_CUES)):
            continue
        before, after = text.before(start, 120), text.after(end, 200)
        reached = end + len(after)
        if after[:1] in ("(", "=", "."):
            yield from _quoted_arguments(after, end, plain[start:end].lower().endswith(_LOGINS))
        elif plain[start:end] == "sudo" and not after.startswith(" -S"):
            continue
        elif "|" in before:  # what is piped in
            piped = before.rpartition("|")[0]
            if found := password_in(piped.replace(":", " "), start - len(before)):
                yield found
        elif found := password_in(after, end):
            yield found


def _echoed(text: Text) -> Iterator[Span]:
    """What is written to a file with a secret's name."""
    for start, end in text.words_with(_NAME_PARTS):
        if ">" in text.plain[max(0, start - 48) : start] and strength_of(text.plain[start:end]) >= HINT:
            command, redirects, _ = (before := text.before(start)).partition("> ")
            if redirects and holds_any(command, ("echo ", "printf ")):
                if found := password_in(command, start - len(before)):
                    yield found


def _quoted_arguments(line: str, at: int, ends_in_password: bool) -> Iterator[Span]:
    pieces = line.replace("'", '"').split('"')
    for index, piece in enumerate(pieces[:-1]):
        value = piece.rstrip("\\")
        is_last = (
            ends_in_password
            and index > 1
            and pieces[index - 1].rstrip("\\").endswith(", ")
            and pieces[index + 1][:1] == ")"
        )
        if index % 2 and (is_secret(value, PASSWORD) if is_last else is_password_like(value)):
            yield at, at + len(value)
        at += len(piece) + 1


def _identified(text: Text) -> Iterator[Span]:
    """SQL's `IDENTIFIED [WITH plugin] BY password`."""
    for _, end in text.words_with((b"identified",)):
        between, by, _ = text.after(end, 80).lower().partition(" by ")
        at = end + len(between) + len(by)
        is_sql = quote_at(text, at) or text.plain[end - 1] == "D"
        if (
            by
            and between[:5] in ("", " with")
            and is_sql
            and holds_any(text.before(end).lower(), ("user", "grant", "@"))
        ):
            if found := argument(text, at, PASSWORD):
                yield found


def _cookies(text: Text) -> Iterator[Span]:
    reached = 0
    for _, end in text.words_with((b"cookie",)):
        at = text.skip(end, "\\\"':=> \x1d", 8)
        if end < reached or "=" not in text.plain[at : at + 64]:
            continue
        while (name := leading(text.plain[at : at + 64], WORD + ".")) and text.plain.startswith("=", at + len(name)):
            start = at + len(name) + 1
            reached = text.run_end(start, WORD + "+/=.%:|~!*$")
            if name.lower() not in _COOKIE_ATTRIBUTES and is_secret(text.plain[start:reached], TOKEN):
                yield start, reached
            at = text.skip(reached, "; ", 3)


def _password_files(text: Text) -> Iterator[Span]:
    """`.pgpass`, and the hashes of `/etc/shadow`, `.htpasswd` and dumps."""
    plain, reached = text.plain, 0
    for at in text.places_of(_PORTS):
        fields = text.after(at + 1).split(":", 3)
        if len(fields) == 4 and not "".join(fields[:3]).strip(WORD + "*.@") and trailing(text.before(at), WORD + "*"):
            if is_secret(fields[3], PASSWORD) and not holds_any(fields[3].strip(), (" ", "*:")):
                start = at + 4 + len("".join(fields[:3]))
                yield start, start + len(fields[3].rstrip())
    for at in _each(text.ascii, b"$"):
        if at >= reached and plain.startswith(_HASHES, at + 1):
            reached = text.run_end(at, ALPHANUMERIC + "./$+=,")
            if is_random_token(plain[at:reached].rpartition("$")[2].replace("/", "").strip(".,"), 20):
                yield at, reached


def _columns(text: Text) -> Iterator[Span]:
    """A column of CSV, of a Markdown table or of a database client's output, under a secret's name."""
    plain, reached = text.plain, 0
    for start, end in text.words_with(_NAME_PARTS):
        name = plain[start:end]
        if start < reached or strength_of(name) < (
            HINT if plain[start - 3 : start].lower() in ("ss ", "pi ") else TOKEN
        ):
            continue
        before, after = text.before(start), text.after(end)
        reached = end + len(after)
        header = before + plain[start:reached]
        joint = max(",|\t;", key=header.count)
        if header.strip(WORD + joint + ' "\t→') or joint not in header or len(header) >= REACH:
            continue
        cells = header.split(joint)
        if sum(cell.strip(' "')[:1].isalpha() for cell in cells) < 2:
            continue
        strengths = [strength_of(cell.strip(' "')) for cell in cells]
        while max(strengths) >= TOKEN:
            at = text.skip(reached, "\r\n\v" + STRING_END, 4)
            line = text.after(at, 4 * REACH)
            row = line.split(joint)
            if not line or (len(row) != len(cells) and line.strip("-+=| ")):
                break
            reached = at + len(line)
            for cell, strength in zip(row, strengths, strict=False):
                value = cell.strip(' "`')
                if strength >= TOKEN and (is_password_like(value) or is_random_token(value)):
                    yield at + cell.index(value), at + cell.index(value) + len(value)
                at += len(cell) + 1


EXAMPLES = (
    *(example for _, _, _, example in FLAGS),
    "postgres://app:«p@ss/w0rd»@db.example/app",
    "redis://:«marmalade»@cache:6379/0",
    "https://«<H32>»@o1.ingest.example/2",
    "app:«marmalade»@tcp(db:3306)/app",
    "sqlplus scott/«marmalade»@orcl",
    "curl -u «<32>»: https://a.example",
    'run(["sshpass", "-p", "«marmalade»", "ssh"])',
    "echo 'deploy:«Winter2024»' | chpasswd",
    "echo «<32>» | docker login --password-stdin",
    "echo «Winter2024» > /run/secrets/db_password",
    "proxy = bo:«Winter2024!»@proxy.example:8080",
    "htpasswd -b .htpasswd admin «Winter2024»",
    'ConvertTo-SecureString "«Winter2024!»" -AsPlainText',
    'requests.get(url, auth=("admin", "«Winter2024»"))',
    'smtp.login("me@mail.example", "«Winter2024»")',
    'DriverManager.getConnection(url, "root", "«marmalade»");',
    "CREATE USER 'app'@'%' IDENTIFIED BY '«marmalade»';",
    "Cookie: theme=dark; _app=«<32>»; lang=en",
    "db.example:5432:app:app:«marmalade»",
    "admin:«$2y$10$<53>»",
    "user,password,role\nana,«Winter2024»,admin\nbo,«<12>7a!»,dev",
    "postgres://app:${DB_PASSWORD}@db/app",
    "git@host.example:team/repo.git",
    "https://registry.example:8443/@scope/name",
    "docker run -p 5432:5432 -u 1000:1000 postgres",
    "mysql -u root -p app",
    "The row is identified by 'name'.",
)
