"""curl, wget and HTTPie. An operand is an address even without a scheme; a header or a body is none, even with one."""

from __future__ import annotations

from recorderd_format import names
from recorderd_hook.touched import hosts
from recorderd_hook.touched.options import Arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.touched.programs import CommandReader

_CURL_SHORT = "AbcCdDeEFhHKmoPQrtTuUwxXyYz"
_CURL_LONG = (
    "abstract-unix-socket alt-svc aws-sigv4 cacert capath cert cert-type ciphers config connect-timeout connect-to "
    "continue-at cookie cookie-jar create-file-mode crlfile curves data data-ascii data-binary data-raw data-urlencode "
    "delegation dns-interface dns-ipv4-addr dns-ipv6-addr dns-servers doh-url dump-header ech egd-file engine "
    "etag-compare etag-save expect100-timeout form form-string ftp-account ftp-alternative-to-user ftp-method ftp-port "
    "ftp-ssl-ccc-mode happy-eyeballs-timeout-ms haproxy-clientip header help hostpubmd5 hostpubsha256 hsts interface "
    "ip-tos ipfs-gateway json keepalive-cnt keepalive-time key key-type knownhosts krb libcurl limit-rate local-port "
    "login-options mail-auth mail-from mail-rcpt max-filesize max-redirs max-time netrc-file noproxy oauth2-bearer "
    "output output-dir parallel-max parallel-max-host pass pinnedpubkey preproxy proto proto-default proto-redir proxy "
    "proxy-cacert proxy-capath proxy-cert proxy-cert-type proxy-ciphers proxy-crlfile proxy-header proxy-key "
    "proxy-key-type proxy-pass proxy-pinnedpubkey proxy-service-name proxy-tls13-ciphers proxy-tlsauthtype "
    "proxy-tlspassword proxy-tlsuser proxy-user proxy1.0 pubkey quote random-file range rate referer request "
    "request-target resolve retry retry-delay retry-max-time sasl-authzid service-name sigalgs socks4 socks4a socks5 "
    "socks5-gssapi-service socks5-hostname speed-limit speed-time ssl-sessions stderr telnet-option tftp-blksize "
    "time-cond tls-max tls13-ciphers tlsauthtype tlspassword tlsuser trace trace-ascii trace-config unix-socket "
    "upload-file upload-flags url url-query user user-agent variable vlan-priority write-out"
)
_CURL_FLAGS = "crlf ftp-ssl-ccc head netrc parallel socks5-gssapi ssl"
_CURL_ADDRESSES = "url x proxy preproxy proxy1.0 socks4 socks4a socks5 socks5-hostname doh-url ipfs-gateway".split()

_WGET_SHORT = "aABDeiIlnoOPQRtTUwX"
_WGET_LONG = (
    "accept accept-regex append-output base bind-address body-data body-file ca-certificate ca-directory certificate "
    "certificate-type ciphers compression config connect-timeout crl-file cut-dirs default-page directory-prefix "
    "dns-timeout domains exclude-directories exclude-domains execute follow-tags ftp-password ftp-user header "
    "hsts-file http-password http-user ignore-tags include-directories input-file level limit-rate load-cookies "
    "local-encoding max-redirect method output-document output-file password pinnedpubkey post-data post-file "
    "prefer-family private-key private-key-type progress proxy-password proxy-user quota read-timeout referer "
    "regex-type reject reject-regex rejected-log remote-encoding report-speed retry-on-http-error save-cookies "
    "secure-protocol start-pos timeout tries use-askpass user user-agent wait waitretry warc-dedup warc-file "
    "warc-header warc-max-size warc-tempdir"
)


_HTTPIE_LONG = (
    "auth auth-type boundary cert cert-key cert-key-pass ciphers default-scheme format-options max-headers "
    "max-redirects output pretty print proxy raw response-charset response-mime session session-read-only ssl style "
    "timeout verify"
)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def read(program: str, words: list[str], inputs: list[str], reader: CommandReader) -> None:
    collector = reader.collector
    if program not in ("curl", "wget"):
        _httpie(Arguments(words, "aAopPs", _HTTPIE_LONG), reader)
        return
    if program == "curl":
        given = Arguments([w.replace("--expand-", "--", 1) for w in words], _CURL_SHORT, _CURL_LONG, _CURL_FLAGS)
        addresses = given.values(*_CURL_ADDRESSES)
        listed_elsewhere = given.has(["K", "config"])
        for route in given.values("resolve", "connect-to"):  # HOST:PORT:, then where the connection really goes
            route = route.partition("]")[2] if route.startswith("[") else route
            addresses += [to for to in route.split(":", 2)[2:] if not to.startswith(":")]
        addresses = [one for listed in addresses + given.values("dns-servers") for one in _split(listed)]
    else:
        given = Arguments(words, _WGET_SHORT, _WGET_LONG, "hsts proxy")
        settings = [setting.partition("=") for setting in given.values("e", "execute")]
        addresses = [value for name, _, value in settings if name.strip().lower() in ("http_proxy", "https_proxy")]
        listed_elsewhere = given.has(["i", "input-file"])
        reader.texts(given.values("i", "input-file", "B", "base"))
    operands = _without_strays(given.operands)
    if listed_elsewhere or operands != given.operands:
        collector.hosts.add(names.MALFORMED_NAME)
    if listed_elsewhere:
        reader.texts(inputs)
    for address in operands + addresses:
        collector.spend()
        if address != "-" and not (address.startswith(("/", "./", "../")) and not address.startswith("//")):
            hosts.read_address(address, collector)


def _without_strays(operands: list[str]) -> list[str]:
    """A header or a body that lacks its quotes falls into words, and a token among them would pass for a host."""
    kept = []
    for last, word in zip(["", *operands], operands, strict=False):
        bare = len(operands) > 1 and "." not in word and ":" not in word and not word.isdigit()
        secret = last.lower() in ("bearer", "basic", "token") and "://" not in word
        if not secret and (not bare or "/" in word or word in ("localhost", "-")):
            kept.append(word)
    return kept


def _httpie(given: Arguments, reader: CommandReader) -> None:
    reader.texts([proxy.partition(":")[2] for proxy in given.values("proxy")])
    for address in [word for word in given.operands[:2] if word.upper() not in _METHODS][:1]:
        hosts.read_address("localhost" if address.startswith(":") else address, reader.collector)


def _split(listed: str) -> list[str]:
    return [listed] if "/" in listed or "@" in listed else listed.split(",")
