"""Programs that take a bare host name: netcat and its kin, lookups, and database clients."""

from __future__ import annotations

from recorderd_hook.touched import hosts
from recorderd_hook.touched.options import Arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.touched.programs import CommandReader

_NETCAT_LONG = "proxy proxy-type proxy-auth exec sh-exec source source-port wait idle-timeout output ssl-cert ssl-key"
# Programs whose first operand is a host, and their short options that take a value.
_FIRST_OPERAND = {
    **dict.fromkeys(("nc", "ncat", "netcat"), "ceGgIiMmOoPpqsTVWwXx"),
    **dict.fromkeys(("ping", "ping6"), "cFIilmMpQsStTwW"),
    "telnet": "belnSX",
    "ftp": "P",
    "traceroute": "fgilmNpqstwz",
}
# Database clients' short options that take a value.
_DATABASES = {
    "psql": "cdfhopUvFLPRT",
    "pg_restore": "dfFhIjLnNpPStTU",
    **dict.fromkeys(("pg_dump", "pg_dumpall", "pg_isready"), "deEfFhjlnNpStTUZ"),
    **dict.fromkeys(("mysql", "mariadb"), "DehpPSu"),
    "mysqldump": "hpPrSTuw",
    "redis-cli": "adDhinprstuX",
    "mongosh": "fpu",
}
_DATABASE_LONG = "host command execute eval pass password user username dbname port file authenticationDatabase"
_RECORD_TYPES = "a aaaa any axfr caa ch cname dnskey ds https in mx ns ptr soa srv txt".split()
_SOCAT_TYPES = ("tcp", "udp", "sctp", "openssl", "ssl", "socks", "proxy")


def read(program: str, words: list[str], inputs: list[str], reader: CommandReader) -> None:
    if program in _FIRST_OPERAND:
        given = Arguments(words, _FIRST_OPERAND[program], _NETCAT_LONG, "ssl")
        local = program.startswith("n") and given.has(["l", "listen", "U", "unixsock"])
        places = [] if local else given.operands[:1] + given.values("x", "proxy")
    elif program in ("dig", "host", "nslookup"):  # a lookup alone reaches the name's own server
        given = Arguments(words, {"dig": "bcfkpqtxy", "host": "cNRtW"}.get(program, ""))
        asked = [word for word in given.operands if not word.startswith(("+", "-")) and word != "."]
        places = [word.removeprefix("@") for word in asked + given.values("q") if word.lower() not in _RECORD_TYPES]
    elif program == "socat":
        places = [host for word in words for host in _socat(word)]
    elif program == "openssl":
        reader.texts(words)
        places = [words[at + 1] for at, word in enumerate(words[:-1]) if word in ("-connect", "-host", "-proxy")]
    else:
        places = _database(program, words, reader)
    for place in places:
        reader.collector.spend()
        hosts.read_host_list(place, reader.collector)


def _socat(address: str) -> list[str]:
    kind, _, rest = address.partition(",")[0].partition(":")
    kind = kind.lower()
    if not kind.startswith(_SOCAT_TYPES) or kind.endswith(("-l", "listen", "recv", "recvfrom", "server")):
        return []
    return rest.split(":")[:2] if kind.startswith(("socks", "proxy")) and "[" not in rest else [rest]


def _database(program: str, words: list[str], reader: CommandReader) -> list[str]:
    postgres = program.startswith("p")
    if postgres or program.startswith(("my", "maria")):  # alone, these ask for the password, and take no value
        words = [word for word in words if word != "--password" and (postgres or word != "-p")]
    given = Arguments(words, _DATABASES[program], _DATABASE_LONG, stop=1 if program == "redis-cli" else None)
    places = given.values("h", "host")
    for word in given.operands + given.values("d", "dbname", "u"):
        if hosts.scheme_of(word):
            hosts.read_address(word, reader.collector)
        elif program == "mongosh" and word in given.operands[:1] and ":" in word:
            places.append(word)
    if postgres:  # "host=db.example dbname=x"
        for conninfo in given.operands + given.values("d", "dbname"):
            pairs = [pair.partition("=") for pair in conninfo.replace(" =", "=").replace("= ", "=").split()]
            places += [value.strip("'") for name, _, value in pairs if name in ("host", "hostaddr")]
    return places
