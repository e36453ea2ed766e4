"""Hosts out of URLs, in their one spelling. Where browsers' rules and curl's lead to different hosts, both are named.

The spelling: lower case, `xn--` for an international name, no port and no last dot, an IPv4 address as four decimal
numbers, an IPv6 address in its shortest form and in brackets. What has no such spelling is named by a marker.
"""

from recorderd_format import limits, names
from recorderd_hook.touched.collector import UNKNOWN, Collector

_DIGITS = "0123456789"
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_LABEL = _LETTERS + _DIGITS + "_-"
_SCHEME = _LETTERS + _LETTERS.upper() + _DIGITS + "+-."
_C0_AND_SPACE = "".join(map(chr, range(1, 33)))
_TEMPLATE_STARTS = (UNKNOWN, "$", "{", "%", "[", "<")
_PATTERN_STARTS = ("//(", "//[^", "//[a-z", "//[\\", "//.", "//\\")  # of a regular expression for URLs

# After these a browser takes any number of slashes, and a backslash for a slash.
_WEB = ("http", "https", "ws", "wss", "ftp")
# After these, even a name without a dot is a host.
_NETWORK = frozenset(
    "http https ws wss ftp ftps sftp scp ssh git svn rsync telnet tftp dict gopher gophers imap imaps pop3 pop3s smtp "
    "smtps smb smbs ldap ldaps mqtt mqtts rtsp rtmp socks socks4 socks4a socks5 socks5h tcp udp tls grpc grpcs "
    "postgres postgresql mysql mariadb mssql sqlserver oracle mongodb redis rediss amqp amqps nats kafka clickhouse "
    "neo4j bolt nfs hdfs".split()
)
# What follows these is a bucket, a file or an application's own name, even with a dot in it.
_NO_HOST = frozenset(
    "file s3 s3a s3n gs gcs r2 oss unix sqlite duckdb data op vscode webpack classpath content android.resource".split()
)


def read_field(kind: str, text: str, collector: Collector) -> None:
    """The value of an input field that is meant to hold a path, an address or a host."""
    text = text.strip(_C0_AND_SPACE)
    if kind == "path" and not scheme_of(text):
        collector.paths[text] = None
    elif kind == "endpoint" and _is_route(text):
        return
    elif text.startswith("git@") and ":" in _before(text, "/"):
        add(_before(text, ":").rpartition("@")[2], collector)
    elif text.startswith("//") or not text.startswith(("/", "./", "../", "?", "#")):  # else it is relative to a host
        read_address(text, collector)


def _is_route(text: str) -> bool:
    """`users/list`, or `GET /users`: a path on the tool's own server."""
    first, slash, rest = text.partition("/")
    return bool(slash) and first != "localhost" and not rest.startswith("/") and first.rstrip().isidentifier()


def read_address(text: str, collector: Collector) -> None:
    """A URL, or what a program takes in place of one: `[user@]host[:port][/path]`."""
    text = text.strip(_C0_AND_SPACE).replace("\t", "").replace("\n", "").replace("\r", "").removeprefix("jdbc:")
    if scheme := scheme_of(text):
        _read_url(scheme, text[len(scheme) + 1 :], collector, vague=True)
    elif text.count(":") > 1 and not text.lower().strip(_DIGITS + "abcdef:."):
        add(text, collector)
    elif text[:11].lower() == "javascript:":
        read_text(text, collector)
    elif text and not text[:8].lower().startswith(("data:", "about:", "blob:", "mailto:", "urn:", "tel:")):
        _read_url("http", text, collector, vague=True)


def read_text(text: str, collector: Collector, *, vague: bool = True) -> None:
    """The URLs in any text. With `vague`, one whose host cannot be told is named by the marker."""
    if "://" not in text:
        return
    if "@" in text and (scheme := scheme_of(text)) and " " not in text:  # a user name may hold what ends a URL in text
        _read_url(scheme, text[len(scheme) + 1 :], collector, vague=False)
    ends = text.encode("ascii", "replace").translate(_URL_ENDS)
    at = end = 0
    while (at := text.find("://", at + 1)) > 0:
        collector.spend()
        before = text[max(at - 32, 0) : at]
        start = at - len(before) + len(before.rstrip(_SCHEME))
        if at < end and text[start - 1] not in ",;":  # a URL in another's path or query is that host's business
            continue
        if at >= end:
            end = ends.find(b" ", at) % (len(text) + 1)
        following = text.find("://", at + 3, end)
        url = text[at + 1 : end if following < 0 else following]
        if following > 0 and url.rstrip(_SCHEME).endswith((",", ";")):
            url = url.rstrip(_SCHEME)
        scheme = text[start:at].lower().lstrip(_DIGITS + "+-.")
        scheme = next((web for web in _WEB if scheme.endswith(web)), scheme)
        _read_url(scheme, _unwrapped(url), collector, vague=vague and not url.startswith(_PATTERN_STARTS))


_URL_ENDS = bytes.maketrans(b"\t\r\n\"'`<>|", b" " * 9)


def _unwrapped(url: str) -> str:
    """Less the punctuation of the sentence or the code around it."""
    if "](" in url:  # a link in Markdown
        url = url.partition("](")[0]
    return url.removesuffix("\\n").rstrip(".,;:!)}*\\" + ("" if "[" in url else "]"))


def scheme_of(text: str) -> str:
    """The scheme of a URL, in lower case; empty if this is no URL."""
    scheme, colon, rest = text[:40].lower().partition(":")
    if colon and scheme and not scheme.strip(_SCHEME):
        if rest.startswith("//") or scheme in _WEB or (scheme == "file" and rest.startswith("/")):
            return scheme
        if rest.startswith("/") and scheme in _NETWORK:  # curl takes one slash for two
            return scheme
    return ""


def _read_url(scheme: str, rest: str, collector: Collector, *, vague: bool) -> None:
    kinds = scheme.split("+")
    if scheme == "file":
        path = _before(rest, "?#")
        collector.paths[unquote("/" + path[2:].partition("/")[2] if path.startswith("//") else path)] = None
    elif not _NO_HOST.isdisjoint(kinds):
        return
    elif kinds[-1] in _WEB:
        by_curl, by_browser = _before(rest.lstrip("/"), "/?#"), _before(rest.lstrip("/\\"), "/?#\\")
        hosts = {host for authority in {by_curl, by_browser} for host in _hosts_of(authority)}
        if not hosts and by_curl and vague:
            hosts = {names.MALFORMED_NAME}
        collector.hosts |= hosts
    else:
        _read_service_url(kinds, rest.removeprefix("/").removeprefix("/"), collector, vague=vague)


def _read_service_url(kinds: list[str], rest: str, collector: Collector, *, vague: bool) -> None:
    known = not _NETWORK.isdisjoint(kinds)
    # libpq and its like let a password hold "#", and libpq "?" too. Other parsers end the host there.
    strict = _before(rest, "/?#")
    collector.hosts.update(_hosts_of(strict) if known and "@" not in strict else ())
    authority = _before(rest, "/?")
    if kinds[0].startswith("postgres"):
        authority = _before(rest, "/")
        for option in rest.partition("?")[2].split("&", limits.TOUCHED_ENTRIES):
            if option.startswith(("host=", "hostaddr=")):
                read_host_list(unquote(option.partition("=")[2]), collector)
    for place in _before(authority.rpartition("@")[2], "?#;").split(",", limits.TOUCHED_ENTRIES):
        hosts = _hosts_of(place)
        if not hosts and kinds[-1] == "ssh" and authority.startswith("git@"):  # npm's git+ssh://git@host:owner/name
            hosts = spellings(place.partition(":")[0])
        if known and place and not hosts and vague and not place.upper().startswith(("%2F", ":")):
            hosts = [names.MALFORMED_NAME]
        collector.hosts.update([host for host in hosts if known or "." in host])


def read_host_list(hosts: str, collector: Collector) -> None:
    """`host,host`, where a path stands for a local socket."""
    for host in hosts.split(",", limits.TOUCHED_ENTRIES):
        if host and not host.startswith("/"):
            read_address(host, collector)


def _before(text: str, signs: str) -> str:
    for sign in signs:
        text = text.partition(sign)[0]
    return text


def _hosts_of(authority: str) -> list[str]:
    place = authority.rpartition("@")[2]
    if place.startswith("["):
        host, bracket, port = place.partition("]")
        host, port = host + bracket, port.removeprefix(":")
    else:
        host, _, port = place.partition(":")
        host = unquote(host) if len(host) < 16 * limits.HOST_CHARS else ""
    if port.strip(_DIGITS) and not port.startswith(_TEMPLATE_STARTS):
        return []  # perhaps a user, and the start of a password that has a slash in it
    return spellings(host)


def unquote(text: str) -> str:
    if "%" not in text:
        return text
    first, *rest = text.encode(errors="replace").split(b"%", limits.PATH_CHARS)
    parts = [first]
    for part in rest:
        escaped = len(part) > 1 and not part[:2].strip(b"0123456789abcdefABCDEF")
        parts.append(bytes.fromhex(part[:2].decode()) + part[2:] if escaped else b"%" + part)
    return b"".join(parts).decode(errors="replace")


def add(host: str, collector: Collector) -> None:
    """A name that a program looks up as it stands."""
    collector.hosts.update(spellings(host) or [names.MALFORMED_NAME])


def spellings(host: str) -> list[str]:
    """None if this is no host; two for the few international names that old and new programs encode differently."""
    if ":" in host or host.startswith("["):
        return _ipv6(host[1:-1] if host.startswith("[") and host.endswith("]") else host)
    if host.isascii():
        forms = [host.lower()]
    else:
        from recorderd_hook.touched.idna import ascii_forms

        forms = ascii_forms(host)
    forms = [form.removesuffix(".") for form in forms]
    return [_ipv4(form) or form for form in forms if _is_name(form)]


def _is_name(host: str) -> bool:
    return len(host) <= limits.HOST_CHARS and all(
        0 < len(label) < 64 and not label.strip(_LABEL) for label in host.split(".")
    )


def _ipv4(host: str) -> str:
    """Resolvers also take octal, hexadecimal and fewer than four numbers: `0x7f.1`."""
    if host[0] not in _DIGITS:
        return ""
    import _socket

    try:
        return _socket.inet_ntoa(_socket.inet_aton(".".join(["0" if n == "0x" else n for n in host.split(".")])))
    except OSError:
        return ""


def _ipv6(address: str) -> list[str]:
    import _socket

    try:
        packed = _socket.inet_pton(_socket.AF_INET6, address.partition("%")[0])
    except (OSError, ValueError):
        return []
    return [f"[{_socket.inet_ntop(_socket.AF_INET6, packed)}]"]
