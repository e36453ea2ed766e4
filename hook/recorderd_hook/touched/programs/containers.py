"""docker and kubectl: an image's registry, and the command that runs in a container."""

from __future__ import annotations

from recorderd_hook.touched import hosts
from recorderd_hook.touched.collector import UNKNOWN
from recorderd_hook.touched.options import Arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.touched.programs import CommandReader

# Of docker's long options far more take a value than not, so these are the ones that do not.
_FLAGS = (
    "all-tags build debug detach disable-content-trust dry-run help init interactive no-deps no-healthcheck no-TTY "
    "no-tty oom-kill-disable password-stdin privileged publish-all quiet quiet-pull read-only remove-orphans replace "
    "rm service-ports sig-proxy tls tlsverify tty use-aliases"
).split()
_PROSE = ("--label", "--annotation", "--message")


def read(program: str, words: list[str], inputs: list[str], reader: CommandReader) -> None:
    if program in ("kubectl", "oc"):  # its input is a manifest
        end = words.index("--") if "--" in words else len(words)
        if {"annotate", "label", "patch"}.isdisjoint(words[:1]):
            reader.texts(words[:end])
        reader.run(words[end + 1 :], inputs)
        return
    compose = program.endswith("compose")
    given = _options(words, "cfHlp", reader)
    while given.rest[:1] in (["compose"], ["container"], ["image"]):
        compose |= given.rest[0] == "compose"
        given = _options(given.rest[1:], "fp", reader)
    command = "".join(given.rest[:1])
    if command not in ("run", "create", "exec", "pull", "push", "login"):
        rest = given.rest
        reader.texts([word for last, word in zip(["", *rest], rest, strict=False) if not _is_prose(last, word)])
        reader.texts(inputs)
        return
    given = _options(given.rest[1:], "" if command in ("pull", "push") else "acehlmpuvw", reader)
    image = "".join(given.rest[:1])
    registry, slash, _ = image.partition("/")
    if command == "login" and image:
        hosts.read_address(image, reader.collector)
    elif command != "exec" and not compose and slash and UNKNOWN not in registry:
        if "." in registry.strip(".") or ":" in registry or registry == "localhost":
            hosts.read_address(registry, reader.collector)
    inner = given.values("entrypoint")[-1:] + given.rest[1:]
    if inner and inner[0].startswith("-"):  # options for the image's own program, after which it is often named
        inner.insert(0, "curl" if image.rpartition("/")[2].partition(":")[0] == "curl" else UNKNOWN)
    if command != "login":
        reader.run(inner or [UNKNOWN], inputs)


def _options(words: list[str], short: str, reader: CommandReader) -> Arguments:
    long = {word[2:] for word in words if word.startswith("--") and "=" not in word}.difference(_FLAGS)
    reader.collector.spend(len(long) ** 2 // 64 + len(words) // 64)
    given = Arguments(words, short, " ".join(long), " ".join(_FLAGS), stop=1)
    reader.texts([value for name, value in given.options if f"--{name}" not in _PROSE])
    return given


def _is_prose(last: str, word: str) -> bool:
    return last in _PROSE or word.partition("=")[0] in _PROSE
