"""Whether recording works, and how to mend it."""

from collections.abc import Iterator

from recorderd.doctor import hooks, recorder
from recorderd.doctor.finding import Finding
from recorderd.folder import DataFolder
from recorderd_hook.settings import Settings

__all__ = ["Finding", "examine"]


def examine(given: Settings, witnesses: tuple[str, ...], authorities: tuple[str, ...]) -> Iterator[Finding]:
    """`given` is what a hook with no settings of its own would use. Installed hooks may name other recorders."""
    found, used = hooks.examine(given)
    yield from found
    recorders = {(settings.socket, settings.hook_dir): settings for settings in used or [given]}
    for settings in recorders.values():
        yield from recorder.examine(settings, start=bool(used))
    yield from recorder.policies({DataFolder(settings.data_dir).root for settings in recorders.values()})
    if witnesses or authorities:
        from recorderd.doctor import vouchers

        yield from vouchers.examine(witnesses, authorities)
    else:
        yield Finding(
            "witness",
            "warning",
            "No witness or timestamp authority is set here, so only the recorder itself says when a line was written.",
            "Set HIVE_WITNESS_URL or HIVE_TSA_URL for the daemon, and for `doctor` to try them.",
        )
