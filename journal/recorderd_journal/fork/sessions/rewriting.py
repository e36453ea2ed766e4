"""Where a copy cannot be shown at its project's path, that path is replaced by the copy's, in text and in links."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recorderd_durable.paths import home
from recorderd_format import limits

# Not within a longer name. JSON that is kept as text has `\n` before a path.
_BEFORE, _AFTER = r"(?:(?<![\w.~/-])|(?<=\\[nt])|(?<=://)|(?<=-[IL]))", r"(?![\w-]|\.\w)"


def path_rewriter(old: Path, new: Path) -> Callable[[str], str]:
    """It leaves `new` alone, which may lie within `old`."""
    spellings, users = [str(new), str(old)], Path(home(os.environ))
    if old.is_relative_to(users):
        spellings += [f"{start}/{old.relative_to(users)}" for start in ("~", "$HOME", "${HOME}")]
    pattern = re.compile(f"{_BEFORE}(?:{'|'.join(map(re.escape, spellings))}){_AFTER}")
    return lambda text: pattern.sub(lambda _: str(new), text) if old.name in text else text


def rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    """A model's thinking is signed, and stays as it is."""
    if isinstance(value, dict) and value.get("type") != "thinking":
        return {rewrite(name): rewritten(inner, rewrite) for name, inner in value.items()}
    if isinstance(value, list):
        return [rewritten(inner, rewrite) for inner in value]
    return rewrite(value) if isinstance(value, str) else value


def rewrite_files(old: Path, top: Path) -> list[str]:
    """Such as a script's first line, an editable install, or a link. Returns those that changed."""
    rewrite, changed = path_rewriter(old, top), []
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *names)):
            if _rewrite_link(path, old, top) if path.is_symlink() else _rewrite_text(path, old, rewrite):
                changed.append(str(path.relative_to(top)))
    return sorted(changed)


def _rewrite_link(path: Path, old: Path, top: Path) -> bool:
    link = path.readlink()
    if Path(os.path.normpath(path.parent / link)).is_relative_to(top):
        return False
    meant = Path(os.path.normpath(old / path.parent.relative_to(top) / link))
    if (real := Path(os.path.realpath(meant.parent), meant.name)).is_relative_to(old):
        meant = Path(os.path.relpath(top / real.relative_to(old), path.parent))
    if meant != link:
        path.unlink()
        path.symlink_to(meant)
    return meant != link


def _rewrite_text(path: Path, old: Path, rewrite: Callable[[str], str]) -> bool:
    if not path.is_file() or (status := path.stat()).st_size > limits.SNAPSHOT_FILE_BYTES:
        return False
    content = path.read_bytes()
    if os.fsencode(old.name) not in content or b"\0" in content:
        return False
    if (new := os.fsencode(rewrite(os.fsdecode(content)))) != content:
        path.chmod(status.st_mode | 0o200)
        path.write_bytes(new)
        path.chmod(status.st_mode)
    return new != content
