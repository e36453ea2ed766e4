"""Finds the hook that is installed in a sandbox, which need not be where the observer's own is."""

import os

from recorderd.install import locations
from recorderd.install.runtimes.starter import python_commands, starter_code
from recorderd_boundary import kernel, procfs
from recorderd_boundary.actors import InstalledHook
from recorderd_boundary.view import AT_FDCWD, PathView
from recorderd_hook import choices
from recorderd_journal.snapshots.taking import worker_options

_PYTHONS = range(11, 30)
_FIRST_LINE = 4096


def find(view: PathView, process: int) -> InstalledHook | None:
    """The first on the PATH of the sandbox's first program, unless the agent's user could have put it there."""
    environment = dict(os.fsdecode(entry).partition("=")[::2] for entry in procfs.environment(process))

    def real(path: str) -> str | None:
        found = view.resolve(process, AT_FDCWD, os.fsencode(path), True) if path.startswith("/") else None
        return os.fsdecode(found[0]) if found and found[1] else None

    on_path = (os.path.join(folder, locations.PROGRAM) for folder in os.get_exec_path(environment))
    if not (program := next(filter(real, on_path), None)) or not (script := real(program)):
        return None
    python = locations.python_in(view.read(os.fsencode(script), _FIRST_LINE))
    prefix = os.path.dirname(os.path.dirname(script))
    libraries = (
        (minor, f"{prefix}/lib/python3.{minor}/{kind}-packages") for minor in _PYTHONS for kind in ("site", "dist")
    )
    minor, library = next((each for each in libraries if real(f"{each[1]}/recorderd_hook")), (0, ""))
    if not (interpreter := real(python)) or not (packages := real(library)):
        return None
    uid = int(procfs.field(procfs.read(process, "status"), b"Uid")[1])
    if any(_may_change(view, uid, path) for path in (script, interpreter, packages)):
        return None
    code = starter_code((3, minor), library, [library])
    commands = [command for name in {program, script} for command in python_commands(python, code, name)]
    base = os.path.dirname(os.path.dirname(interpreter))
    own = [f"{prefix}/lib", f"{prefix}/pyvenv.cfg", script, interpreter, f"{base}/lib", choices.user_file(environment)]
    *hooks, helper = (list(map(os.fsencode, words)) for words in (*commands, worker_options([library])))
    return InstalledHook(hooks, own, [os.path.dirname(script)], helper)


def _may_change(view: PathView, uid: int, path: str) -> bool:
    if (file := kernel.open_in_root(view.root, os.fsencode(path), kernel.ANY_WAY)) < 0:
        return True
    try:
        return uid in (0, os.fstat(file).st_uid) and not os.fstatvfs(file).f_flag & os.ST_RDONLY
    finally:
        os.close(file)
