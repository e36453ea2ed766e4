"""The flags that the auditor's commands share."""

import math
import os
import shlex
from collections.abc import Sequence
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from recorderd.audit import Demands, Outage
from recorderd.audit.collection.discovery import Within, find_records, find_session, storage_for, whole_session
from recorderd.audit.collection.totals import Totals
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify import pins
from recorderd.cli.last_session import record_or_last, with_last
from recorderd.cli.options import (
    FILE,
    USUAL,
    Command,
    PathType,
    absolute,
    filled,
    journal_option,
    json_option,
    setting,
    span_options,
    together,
)
from recorderd.datadir.layout import DataFolder
from recorderd.datadir.projects import repository_here
from recorderd.fleet.index.filters import SessionFilter
from recorderd_format import spans
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.spans import Span
from recorderd_format.successions import RecorderIdentity

disclosures_option = click.option(
    "--disclosure", "disclosures", multiple=True, type=FILE, help="Show this revealed value in its place. Repeatable."
)

repository_option = click.option(
    "--repository",
    type=PathType(exists=True, file_okay=False),
    default=".",
    metavar="DIR",
    help="The git repository of the commit; by default that of the current folder.",
)

_DEMANDS = together(
    click.option(
        "--key", "keys", multiple=True, metavar="KEY", help="Pin a recorder: its key.json, or the key itself."
    ),
    click.option(
        "--follow-successions", multiple=True, type=FILE, help="Also pin the keys that a pinned one vouches for there."
    ),
    click.option(
        "--witness-key", "witness_keys", multiple=True, metavar="KEY", help="Pin a witness: a file or the key."
    ),
    click.option(
        "--admission", multiple=True, type=FILE, help="A policy that the session must have run under; of several, any."
    ),
    click.option("--strict", is_flag=True, help="Demand all that holds against the record's owner. Needs both pins."),
    click.option("--require-pq", is_flag=True, help="Fail without ML-DSA signatures."),
    click.option("--require-end", is_flag=True, help="Fail unless it ends with a SessionEnd and a Seal."),
    click.option("--require-witness", is_flag=True, help="Fail without a statement."),
    click.option(
        "--min-witnesses", type=click.IntRange(0), default=0, metavar="N", help="Demand N different witnesses."
    ),
    click.option("--full-coverage", is_flag=True, help="Fail unless the witnesses saw every line."),
    click.option(
        "--max-lag", type=click.FloatRange(0), metavar="SECONDS", help="Fail if lines were vouched for later."
    ),
    click.option(
        "--accept-outage",
        "outages",
        multiple=True,
        metavar="[PARTY=]FROM/TO",
        help="Let the lag wait out this outage of the witnesses, or of PARTY: `authority` or a witness's key.",
    ),
    click.option("--require-timestamp", is_flag=True, help="Fail without a timestamp."),
    click.option("--ca-file", type=FILE, help="The authorities' roots, in place of the system's."),
    click.option("--witness", "statements", type=FILE, help="The statements, if not beside the record."),
    click.option("--timestamps", type=FILE, help="The tokens, if not beside the record."),
    click.option("--proofs", type=FILE, help="The proofs of shared tokens, if not beside the record."),
    click.option("--ask-witness", multiple=True, metavar="URL", help="Count what this witness remembers."),
    setting("--witness-token", "HIVE_WITNESS_TOKEN", "To list a witness's sessions.", metavar="TOKEN"),
)


def demand_options(command: Command) -> Command:
    """Gives the command `demands` for the checker's flags."""

    @wraps(command)
    def with_demands(follow_successions: Sequence[Path], **options: Any) -> None:
        asked = {name: options.pop(name) for name in Demands.__dataclass_fields__ if name in options}
        if not math.isfinite(asked["max_lag"] or 0):
            raise BadData("--max-lag is a number of seconds")
        if follow_successions and not asked["keys"]:
            raise BadData("--follow-successions needs --key, the key to start from")
        keys = [pins.recorder_key(key) for key in asked["keys"]]
        asked |= {
            "keys": pins.with_successors(keys, follow_successions),
            "witness_keys": tuple(dict.fromkeys(pins.witness_key(key) for key in asked["witness_keys"])),
            "key_files": [file for key in (*asked["keys"], *asked["witness_keys"]) if (file := Path(key)).is_file()],
            "admission": [pins.read_policy_file(file) for file in asked["admission"]] or None,
            "outages": tuple(dict.fromkeys(Outage.parse(text, pins.witness_key) for text in asked["outages"])),
            "ask_witness": [url.strip() for urls in asked["ask_witness"] for url in urls.strip(", ").split(",")],
        }
        command(demands=Demands(**asked), **options)

    return _DEMANDS(with_demands)


def folder_or_url(text: str) -> Path | str:
    return text if is_url(text) else absolute(text)


within_option = setting(
    "--dir",
    "HIVE_RECORDER_DIR",
    "Where sessions are found by id: a folder, a pack or a store's URL. Default: ~/.local/state/recorderd.",
    name="data_dir",
    metavar="DIR",
    type=folder_or_url,
)
checker_options = together(demand_options, within_option, json_option)


def _project(text: str) -> str:
    if filled(text) == ".":
        return repository_here() or os.getcwd()
    return os.path.realpath(text) if "/" in text or text == ".." else text


_FILTERS = together(
    span_options,
    click.option(
        "--project",
        "projects",
        multiple=True,
        type=_project,
        metavar="PROJECT",
        help="Only its sessions: a name, a folder, or . for this one.",
    ),
    click.option("--label", "labels", multiple=True, metavar="NAME[=VALUE]", help="Only sessions with this label."),
    click.option("--tool", "tools", multiple=True, metavar="GLOB", help="Only those that called this tool."),
    click.option("--host", "hosts", multiple=True, metavar="GLOB", help="Only those that named or reached this host."),
    click.option("--path", "paths", multiple=True, metavar="GLOB", help="Only those that touched this file or folder."),
    click.option("--outside", is_flag=True, help="Only those with a call or observation outside the admission."),
)


def filter_options(command: Command) -> Command:
    """Gives the command `span`, and `wanted`: the filter of sessions, or None if no flag asks for one."""

    @wraps(command)
    def with_filter(span: Span, **options: Any) -> None:
        asked = {name: options.pop(name) for name in ("projects", "labels", "tools", "hosts", "paths", "outside")}
        wanted = SessionFilter(span, **asked) if span != (None, None) or any(asked.values()) else None
        command(span=span, wanted=wanted, **options)

    return _FILTERS(with_filter)


def data_folder_in(within: Within) -> Path | None:
    """What `--dir` names, unless that is a pack, a folder of packs or a store."""
    if not isinstance(within, Path) or within.is_file():
        return None
    is_archive = not os.path.isdir(within / "records") and any(chain(within.glob("*.zip"), within.glob("*/*.zip")))
    return None if is_archive else within


def journal_folder(given: str | None, data_dir: Path | None) -> Path | None:
    """What `journal_option` names."""
    found = DataFolder(data_dir).default_journal() if given == USUAL else Path(given) if given else None
    if found and not found.exists():
        raise BadData(f"there is no journal at {found}; name its folder with --journal DIR")
    return found


def record_and_journal(command: Command) -> Command:
    """Gives the command `record`, the path of one, the `storage` that reads it, and `journal`, where its content is.

    It needs `checker_options`, and leaves `data_dir` None where `--dir` names a pack or a store.
    """

    @click.argument("record", required=False, metavar="RECORD")
    @journal_option("record", "Take the content from the journal in")
    @wraps(command)
    def with_both(record: str | None, journal: str | None, data_dir: Within, **options: Any) -> None:
        if record is None:
            raise click.UsageError("Missing argument 'RECORD'.")
        named, record = record, record_or_last(record, data_dir)
        within, storage = data_dir, storage_for([record], data_dir)
        data_dir = data_folder_in(within)
        found = journal_folder(journal, data_dir)
        first, *later = find_session(record, within, storage, _pinned_keys())
        if later:
            click.echo(f"This is the session's first record. It goes on in {', '.join(later)}.", err=True)
        elif record != named and (earlier := whole_session([first], storage, data_dir).records[1:]):
            click.echo(f"This is one record of the session. Its others are {', '.join(earlier)}.", err=True)
        command(record=first, storage=storage, journal=found, data_dir=data_dir, **options)

    return with_both


def _pinned_keys() -> list[RecorderIdentity]:
    return [pins.recorder_key(key) for key in click.get_current_context().params["keys"]]


def records_to_check(
    named: Sequence[str], demands: Demands, span: Span, data_dir: Within
) -> tuple[Sequence[str], Totals]:
    """The records to check, and totals that already know what the named folders lack."""
    survey = find_records(with_last(named, data_dir), demands, data_dir)
    if span != (None, None) and not (survey.folders and demands.ask_witness):
        raise BadData(
            "verify checks every record, whatever time it claims: --since and --until only bound what --ask-witness "
            "lists for a folder. `recorderd ls` and `recorderd report` choose sessions by time"
        )
    totals = Totals.before_checking(survey, demands, span)
    if not (totals.survey.records or totals.exit_code or demands.ask_witness):
        raise BadData(f"there is no record in {', '.join(named)}")
    return totals.survey.records, totals


def repeat_command(records: Sequence[str]) -> str:
    """The `verify` command with the running command's demands, less any secret."""
    named = (f"./{name}" if name.startswith("-") else name for name in records)
    return shlex.join(["recorderd", "verify", *named, *demand_flags()])


def demand_flags() -> list[str]:
    from recorderd_net.urls import without_password

    context = click.get_current_context()
    shared = {*Demands.__dataclass_fields__, "follow_successions"} - {"witness_token"}
    shared |= {"since", "until"} if context.params["ask_witness"] else set()
    flags: list[str] = []
    for option in context.command.params:
        given = context.params[option.name] if option.name in shared else None
        if given is not None and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT:
            if option.name in ("since", "until"):  # "yesterday" would mean another day to whoever repeats it
                given = given if "-" in given else format_time(spans.span(given, given)[option.name == "until"] or 0)
            for value in given if option.multiple else [given]:
                flags += option.opts[:1] if value is True else [option.opts[0], without_password(str(value))]
    return flags
