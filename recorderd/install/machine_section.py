"""A policy's `boundary` section for this machine: what runtimes and everyday builds use by themselves."""

import glob
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from recorderd.datadir.layout import DataFolder
from recorderd.install import everyday_paths
from recorderd_format.scope import is_host

# An entry that ends in "/" is a folder with all that it holds. Any other folder may only be listed.
_SYSTEM = """
    /usr/ /bin/ /sbin/ /lib/ /lib32/ /lib64/ /nix/store/ /proc/ /sys/ /dev /etc /var/cache/fontconfig/ /var/lib/dpkg/
    /var/cache/man/ /etc/claude-code/ /etc/codex/ /etc/gemini-cli/
"""
# Named one by one, since /etc also holds services' passwords and private keys.
_IN_ETC = """
    alternatives/ bash.bashrc bash_completion.d/ bashrc ca-certificates/ crypto-policies/
    debian_version default/locale fonts/ gai.conf gitattributes gitconfig gnutls/ group host.conf hostname
    hosts inputrc ld.so.cache ld.so.conf ld.so.conf.d/ ld.so.preload locale.alias locale.conf localtime lsb-release
    machine-id magic mime.types netconfig nsswitch.conf os-release passwd perl/ pki/ca-trust/ pki/tls/certs/
    pki/tls/openssl.cnf profile profile.d/ protocols python3*/ resolv.conf selinux/config services shells ssl/cert.pem
    ssl/certs/ ssl/openssl.cnf terminfo/ timezone zsh/
    dpkg/ groff/ iproute2/ java-*/ ldap/ldap.conf manpath.config nanorc topdefaultrc toprc vim/ vimrc
    dconf/profile/ ssh/ssh_config ssh/ssh_config.d/
"""
# Listed unless they hold a login. Those in the home folder never are: logging in adds one there.
_DOWNLOADERS_IN_ETC = "npmrc pip.conf wgetrc xdg/pip/*"
_LOGIN = re.compile(rb"(?im)^(?![ \t]*[#;]).*(@|auth|token|passw|secret|key)")
# ssh's and the desktop's settings name keys and users. They are listed unless they hold a secret itself.
_SECRET = re.compile(rb"(?i)setenv|pass(?!wordauthentication)|token|secret|proxy-?auth|://[^\s/@]{1,200}@")
_DEVICES = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/pts/ /dev/shm/sem.*"
_SHARED_MEMORY = ("/dev/shm/psm_*", "/dev/shm/pym-*")  # of Python's multiprocessing
_OWN_PROCESS = ("/proc/self/coredump_filter", "/proc/self/oom_score_adj", "/proc/self/comm", "/proc/self/task/*/comm")
_OWN_NAMESPACE = ("/proc/self/uid_map", "/proc/self/gid_map", "/proc/self/setgroups")  # as in Codex CLI's sandbox
_NAME_SERVICES = "/run/nscd/socket /run/systemd/resolve/io.systemd.Resolve /run/systemd/userdb/"
# Not .npmrc, .netrc, .pypirc, pip.conf or .git-credentials, which hold tokens.
_READ_IN_HOME = """
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshenv .zshrc .zprofile .inputrc .gitconfig
    .config/git/config .config/git/ignore .config/git/attributes .agents/ .local/lib/ .local/share/claude/ .nvm/
    .nanorc .vim/ .vimrc .toprc .config/procps/toprc
"""
_FORMATTED_MANUALS = ("/var/cache/man/cat*/*", "/var/cache/man/*/cat*/*")
_MADE_BY_TOP = ".config .config/procps"
_DCONF_FLAG = "dconf dconf/user"  # two bytes that any reader of the desktop's settings writes
_CACHES = ".cache .cache/pip/ .cache/uv/ .cache/node/ .cache/node-gyp/ .cache/ccache/ .ccache/ .npm/"
_ABOVE_THE_PROJECT = "CLAUDE.md AGENTS.md GEMINI.md package.json .gitignore .ignore .editorconfig"
_PROGRAMS = "claude codex gemini node npm python python3 uv git cc gcc clang make cmake rg"
_IN_PREFIX = "bin/ lib/ lib64/ libexec/ include/ share/ pyvenv.cfg"
_IN_VERSION_MANAGER = "shims/ versions/ installs/ plugins/ libexec/ bin/ pyenv.d/ version"
# By program: its folder, what else it keeps in the home and the temporary folder, and its maker's hosts
_RUNTIMES = {
    "claude": (
        ".claude.json* .claude.lock .cache/claude/ .cache/claude-cli-nodejs/ .local/state/claude/",
        "claude-* claude-*/ cc-socks/",
        "api.anthropic.com mcp-proxy.anthropic.com platform.claude.com downloads.claude.ai",
    ),
    "codex": ("", "", "api.openai.com auth.openai.com chatgpt.com ab.chatgpt.com"),
    "gemini": (
        "",
        "gemini-shell-*/",
        "generativelanguage.googleapis.com cloudcode-pa.googleapis.com oauth2.googleapis.com play.googleapis.com",
    ),
}
# Claude Code reports to Datadog, and it and Codex CLI fetch news, plugins or their latest version as they start.
# These hosts take anyone's data, so their use stays on record, and no tool may share it.
_SHARED_HOSTS = {
    "claude": "http-intake.logs.us5.datadoghq.com browser-intake-us5-datadoghq.com"
    " github.com raw.githubusercontent.com",
    "codex": "github.com api.github.com raw.githubusercontent.com",
}
_BASE_URLS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")


def section(data: DataFolder) -> dict[str, list[str]]:
    home, folders = os.path.expanduser("~"), everyday_paths.runtime_folders()
    read = {*_under("/", _SYSTEM), *_under(home, _READ_IN_HOME), *_under("/etc", _IN_ETC, present_only=True)}
    read |= {*_without_login("/etc", _DOWNLOADERS_IN_ETC), *_without_login(home, ".ssh/config", _SECRET)}
    read |= {*_without_login(_xdg_folder("CONFIG", ".config"), "dconf/user", _SECRET)}
    read |= {*_listings_above(str(data.runs / "run"))}  # Claude Code opens those above the settings from `run`
    read |= {*_toolchains(), *_above(os.getcwd()), *_above(os.path.join(home, "project"))}
    write = {
        *_OWN_PROCESS,
        *_OWN_NAMESPACE,
        *_SHARED_MEMORY,
        *_FORMATTED_MANUALS,
        *_under(home, _MADE_BY_TOP),
        *_under("/", _DEVICES),
        *_under("/", _NAME_SERVICES),
        *_under(home, _CACHES),
        *_under(os.environ.get("XDG_RUNTIME_DIR") or _xdg_folder("CACHE", ".cache"), _DCONF_FLAG),
    }
    hosts = {socket.gethostname().lower(), *(urlsplit(os.environ.get(name, "")).hostname or "" for name in _BASE_URLS)}
    for name in _runtimes():
        in_home, temporary, makers = _RUNTIMES[name]
        write |= {*_under(folders[f".{name}"], "./"), *_under(home, in_home)}
        write |= {pattern for folder in everyday_paths.temporary_folders() for pattern in _under(folder, temporary)}
        hosts |= set(makers.split())
    return {
        "read": [*_fewest(read), *everyday_paths.readable_exclusions(), "!/proc/kcore"],
        "write": _fewest(write),
        "hosts": sorted(set(filter(is_host, hosts)) - {"localhost", *everyday_paths.HOSTS}),
        **_for_runtimes_alone(),
    }


def _for_runtimes_alone() -> dict[str, list[str]]:
    """Gemini CLI asks npm's registry for its latest version, and so does a Claude Code that npm installed."""
    hosts = {host for name in _runtimes() for host in _SHARED_HOSTS.get(name, "").split()}
    from_npm = "/node_modules/" in os.path.realpath(shutil.which("claude") or "/")
    if not (from_npm or "gemini" in _runtimes()):
        return {"runtime_hosts": sorted(hosts)}
    settings = os.environ.get("NPM_CONFIG_USERCONFIG") or os.environ.get("npm_config_userconfig") or "~/.npmrc"
    return {
        "runtime_read": [_escaped(os.path.realpath(os.path.expanduser(settings)))],
        "runtime_hosts": sorted(hosts | {*filter(is_host, [_npm_registry()])}),
    }


def _npm_registry() -> str:
    """Asked outside the project, whose own `.npmrc` must not choose a host."""
    asked = ["npm", "config", "get", "registry", "--no-update-notifier", "--logs-max=0"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        found = subprocess.run(asked, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=30)
        return urlsplit(found.stdout.decode().strip()).hostname or ""
    return ""


def url_handler() -> set[str]:
    """For the policy's own `paths`. Claude Code registers one as it starts; that names a program, so it is recorded."""
    if "claude" not in _runtimes():
        return set()
    data = _xdg_folder("DATA", ".local/share")
    return {
        *_under(data, "applications applications/claude-code-url-handler.desktop"),
        *_under(data, "" if os.path.exists(data) else "."),  # to admit it is to admit moving all that it holds
        *_under(_xdg_folder("CONFIG", ".config"), "mimeapps.list mimeapps.list.new"),
    }


def bytecode_folders(read: Iterable[str]) -> set[str]:
    """For the policy's own `paths`. Python writes there as it imports, and since that is code, it stays on record."""
    trees = (pattern for pattern in read if pattern.startswith("/") and pattern.endswith("/**"))
    ends = ("/usr/**", "/lib/**", "/versions/**", "/installs/**", *(f"{folder}/**" for folder in sys.path if folder))
    holding = (tree for tree in trees if tree.endswith(ends))
    return {f"{tree}/__pycache__{rest}" for tree in holding for rest in ("", "/*")}


def repository() -> set[str]:
    """For the policy's own `paths` too: a linked worktree or a submodule has its git folder outside the project."""
    with suppress(OSError, subprocess.CalledProcessError):
        if os.path.isfile(".git"):
            found = subprocess.run(["git", "rev-parse", "--git-common-dir"], capture_output=True, check=True)
            return set(_under(os.fsdecode(found.stdout).removesuffix("\n"), ". ./"))
    return set()


def editors_state() -> set[str]:
    """For the policy's own `paths` too, since it holds pieces of what was edited."""
    return set(_under(os.path.expanduser("~"), ".viminf* .lesshs*"))


def _runtimes() -> list[str]:
    """Those on this machine, or else all."""
    folders = everyday_paths.runtime_folders()
    return [name for name in _RUNTIMES if shutil.which(name) or os.path.isdir(folders[f".{name}"])] or [*_RUNTIMES]


def _xdg_folder(kind: str, in_home: str) -> str:
    return os.environ.get(f"XDG_{kind}_HOME") or os.path.expanduser(f"~/{in_home}")


def _without_login(folder: str, entries: str, login: re.Pattern[bytes] = _LOGIN) -> Iterator[str]:
    for path in _under(folder, entries, present_only=True):
        with suppress(OSError):
            if not login.search(Path(path).read_bytes()):
                yield path


def _toolchains() -> Iterator[str]:
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if os.path.basename(folder.rstrip("/")) in ("bin", "sbin", ".bin", "shims"):
            yield from _under(folder, "./", present_only=True)
    for folder in filter(os.path.isabs, set(sys.path) - {os.getcwd()}):  # an editable install lies elsewhere
        yield from _under(folder, "./", present_only=True)
    found = [*filter(None, map(shutil.which, _PROGRAMS.split())), sys.executable]
    for program in {*map(os.path.abspath, found), *map(os.path.realpath, found)}:
        folder = os.path.dirname(program)
        prefix, kind = os.path.split(folder)
        if "/node_modules/" in program:
            packages = program.partition("/node_modules/")[0] + "/node_modules"
            yield from (*_under(packages, "./"), *_above(packages))
        elif kind == "shims":
            yield from _under(prefix, _IN_VERSION_MANAGER, present_only=True)
        elif kind == "bin" and os.path.basename(prefix) != ".local" and not everyday_paths.holds_home(prefix):
            yield from _under(prefix, _IN_PREFIX, present_only=True)
        else:
            yield _escaped(os.path.realpath(program))


def _above(folder: str) -> Iterator[str]:
    """Programs list the folders above a project, and look there for their settings."""
    yield from _listings_above(folder)
    for parent in Path(folder).parents:
        yield from _under(str(parent), _ABOVE_THE_PROJECT, present_only=True)


def _listings_above(path: str) -> Iterator[str]:
    return (_escaped(os.path.realpath(parent)) for parent in Path(path).parents)


def _under(folder: str, entries: str, *, present_only: bool = False) -> Iterator[str]:
    """Patterns for real paths, which is how the observer names files."""
    for entry in entries.split():
        path = os.path.join(folder, entry.lstrip("/"))
        tree = "/**" * entry.endswith("/")
        if present_only:
            paths = glob.glob(os.path.join(glob.escape(folder), entry))
        elif "*" in entry:
            yield f"{_escaped(os.path.realpath(folder)).rstrip('/')}/{entry.strip('/')}{tree}"
            continue
        else:
            paths = [path]
        yield from (
            _escaped(real) + tree for real in map(os.path.realpath, paths) if not everyday_paths.holds_home(real)
        )


def _escaped(path: str) -> str:
    return path.replace("*", "?")


def _fewest(patterns: set[str]) -> list[str]:
    trees = [pattern[:-2] for pattern in patterns if pattern.endswith("/**")]
    return sorted(p for p in patterns if not any(f"{p}/".startswith(tree) and p != f"{tree}**" for tree in trees))
