"""The code that a runtime's settings give to Python, to start the hook. It runs even while the packages are gone."""

from recorderd_format import limits

# pip and uv remove the hook's script with its packages, and write it after them. So while the script is absent and its
# folder has just changed, an upgrade is under way.
#
# `Upgrade` is the last finder, which is asked only for a module that has gone while the hook ran. Until `main` is
# loaded nothing has been read or sent, so the hook can start again with the new code alone.
#
# `site` and the `.pth` files of other packages cost as much as the hook's own work. So it is loaded only after an
# upgrade has moved the hook: to another Python, or out of its folder. Imports leave no garbage worth collecting.
_CODE = """\
import gc, os, sys, time
gc.set_threshold(50000); del sys.argv[0]
def wait():
 while not os.path.exists(sys.argv[0]):
  folder = os.path.dirname(os.path.realpath(sys.argv[0]))
  if not os.path.isdir(folder) or abs(time.time() - os.path.getmtime(folder)) > {seconds}: return
  time.sleep(0.05)
class Upgrade:
 def find_spec(name, path, target=None):
  if name.startswith('recorderd_'):
   from importlib.machinery import PathFinder
   time.sleep(0.1); wait(); PathFinder.invalidate_caches()
   spec = PathFinder.find_spec(name, path)
   return spec if not spec or 'main' in globals() else os.execv(sys.executable, sys.orig_argv)
wait()
sys.version_info[:2] == {version} and os.path.isdir({package!a}) or __import__('site').main()
sys.path += {searched!a}; sys.meta_path.append(Upgrade)
from recorderd_hook.main import main; main()"""


def starter_code(version: tuple[int, int], folder: str, searched: list[str]) -> str:
    """For the hook whose package is in `folder`. Its first argument is the path of the hook's script."""
    package, searched = f"{folder}/recorderd_hook", [*dict.fromkeys(searched)]
    return _CODE.format(seconds=limits.HOOK_UPGRADE_SECONDS, version=version, package=package, searched=searched)


def python_commands(python: str, code: str, script: str) -> list[list[str]]:
    """Each way in which the hook's Python starts: first from a runtime's settings, then by its script or the plugin."""
    return [[python, *options, script] for options in (["-I", "-S", "-c", code], [], ["-I"], ["-E", "-P"])]
