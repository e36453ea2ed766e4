import sys
from pathlib import Path

import click

from recorderd.cli.options import dir_option, json_option, path_setting, setting
from recorderd.cli.printing import print_result, say
from recorderd.daemon.config import url_list
from recorderd.datadir.layout import DataFolder
from recorderd.doctor import examine
from recorderd_format.text import counted, printable
from recorderd_hook.settings import HookSettings

_JSON_FIELDS = ("check", "status", "message", "mend")
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@json_option
@dir_option
@path_setting("--socket", "HIVE_RECORDER_SOCKET", "The daemon's socket, where no installed hook names one.")
@path_setting("--hook-dir", "HIVE_HOOK_DIR", "The hooks' folder, where no installed hook names one.", "DIR")
@setting("--witness-url", "HIVE_WITNESS_URL", "Witnesses to try beside the daemon's, comma separated.", metavar="URLS")
@setting("--tsa-url", "HIVE_TSA_URL", "The same for timestamp authorities, or `off`.", metavar="URLS")
def doctor(
    as_json: bool,
    data_dir: Path | None,
    socket: Path | None,
    hook_dir: Path | None,
    witness_url: str | None,
    tsa_url: str | None,
) -> None:
    """Say whether recording works here, and how to fix it. Exits 1 if there is a problem."""
    given = HookSettings(socket=str(socket or ""), hook_dir=str(hook_dir or ""), data_dir=str(data_dir or ""))
    findings = []
    url_lists = [None if urls is None else url_list(urls) for urls in (witness_url, tsa_url)]
    for finding in examine(given, DataFolder(data_dir), *url_lists):
        findings.append(finding)
        if not as_json:
            click.echo(click.style(finding.status.ljust(9), _COLOURS[finding.status]) + printable(finding.message))
            if finding.fix:
                say(" " * 9 + finding.fix)
    problems = sum(finding.status == "problem" for finding in findings)
    fields = {"ok": not problems, "findings": [dict(zip(_JSON_FIELDS, one, strict=True)) for one in findings]}
    print_result(as_json, fields, "", f"{counted(problems, 'problem')} to mend." if problems else "Recording works.")
    sys.exit(1 if problems else 0)
