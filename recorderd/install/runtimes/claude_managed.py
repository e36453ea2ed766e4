"""Claude Code's managed tier: the settings of an administrator, which can silence a hook or replace its file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from recorderd.install.locations import PROGRAM
from recorderd.install.runtimes.base import Blocker, Fields

_AS_MANAGED = "Run `recorderd install claude-code --managed`, as root."


def local_files(managed: Path) -> list[Path]:
    """The last that says something wins."""
    return [
        managed,
        *sorted(path for path in managed.with_suffix(".d").glob("*.json") if not path.name.startswith(".")),
    ]


def served_settings(user: Path) -> Path:
    """The cache of what the organization's server has sent."""
    return user.with_name("remote-settings.json")


def blockers(scope: str, managed: Path, user: Path, read: Callable[[Path], Fields]) -> Iterator[Blocker]:
    """`managed` and `user` are those scopes' settings files. `plugin` and `run` are scopes too."""
    sources, cache = {path: read(path) for path in local_files(managed)}, served_settings(user)
    as_managed = _AS_MANAGED
    if served := read(cache):
        if served.get("managedSourcesBehavior") != "merge":
            sources, as_managed = {}, "Ask its administrator to add the hooks to the server-managed settings."
            if scope == "managed" and PROGRAM not in str(served.get("hooks")):
                yield Blocker(f"it has server-managed settings ({cache}), and so ignores {managed}", as_managed)
        sources[cache] = served
    said = {name: (value, path) for path, fields in sources.items() for name, value in fields.items()}  # the last wins

    def setting(name: str) -> Path | None:
        value, path = said.get(name, (False, None))
        return path if ("hooks" in value if isinstance(value, list) else value) else None

    if path := setting("disableAllHooks"):
        yield Blocker(f'{path} sets "disableAllHooks"', "Its administrator must remove that.")
    elif scope != "managed" and (path := setting("allowManagedHooksOnly")):
        yield Blocker(f"{path} allows only managed hooks", as_managed)
    elif scope not in ("managed", "plugin") and (path := setting("strictPluginOnlyCustomization")):
        yield Blocker(f"{path} allows only the hooks of plugins, and managed ones", as_managed)
