import sys
from collections.abc import Iterator
from pathlib import Path

import click

from recorderd.audit.collection.discovery import find_record
from recorderd.audit.render.boundary_sentences import action
from recorderd.audit.render.sentences import outside_words
from recorderd.cli.last_session import record_or_last
from recorderd.cli.options import FILE, dir_option, filled, json_option
from recorderd.cli.printing import print_json, print_result, say
from recorderd.daemon.config import read_admission
from recorderd.install import first_policy
from recorderd.install.learning import Rejudged
from recorderd_durable import files
from recorderd_durable.paths import POLICY_IN_PROJECT
from recorderd_format import exclusions
from recorderd_format.errors import BadData
from recorderd_format.text import counted

_UNOBSERVED = "It covers what the agent's calls name. With --boundary, what its commands really do is recorded too."
_OBSERVED = """\
`recorderd run` will now observe files, programs and connections. What "boundary" lists goes unrecorded.
Under the observer, sudo and other setuid programs gain no privilege, so they fail.
"hosts" admits, on record, those that your runtimes use as they start, such as github.com. Read that list.
Other hosts, proxies, and files with tokens such as ~/.npmrc are not listed: using one counts as outside."""


@click.group()
def admission() -> None:
    """Write and check the policy of what an agent may touch."""


@admission.command()
@click.option("--from", "named", type=filled, metavar="RECORD", help="Admit just what this record used.")
@click.option("--boundary", is_flag=True, help="Also have files, programs and connections observed from outside.")
@click.option(
    "-o",
    "--output",
    default=POLICY_IN_PROJECT,
    show_default=True,
    type=filled,
    metavar="FILE",
    help="Or - to print it.",
)
@dir_option
def init(named: str | None, boundary: bool, output: str, data_dir: Path | None) -> None:
    """Write a first policy: any tool, the project, the runtimes' memory and plans, the temporary folder, loopback."""
    text, calls = first_policy.starter(_record(named, data_dir), boundary=boundary, data_dir=data_dir)
    if output == "-":
        click.echo(text, nl=False)
    else:
        files.make_dir(files.parent(output), 0o755)
        if not files.create(output, text, 0o644):
            raise BadData(f"{output} exists; edit it, or name another file with -o")
        say(f"Wrote {output}. Read it through, and fill in its purpose.")
    click.echo(_OBSERVED if boundary or calls.section else _UNOBSERVED, err=output == "-")
    if calls.left_out:
        which = f"{counted(calls.left_out, 'observation')} of protected files, or of what could not be seen"
        click.echo(f"Not admitted: {which}. `recorderd verify` lists them.", err=True)
    _say_unscoped(calls)


@admission.command()
@click.argument("file", type=FILE)
@click.argument("named", metavar="[RECORD]", required=False)
@dir_option
@json_option
def check(file: Path, named: str | None, data_dir: Path | None, as_json: bool) -> None:
    """Check the policy FILE, and list the calls and observations of RECORD that would fall outside it.

    Exits 0, or 1 if the policy is bad, or 3 if one would fall outside.
    """
    try:
        policy = read_admission(file)
    except BadData as error:
        print_result(as_json, {"ok": False, "error": str(error)}, f"Refused: {error}")
        sys.exit(1)
    record = _record(named, data_dir)
    calls, seen = first_policy.would_flag(policy, record) if record else (first_policy.CallCounts(), Rejudged(None))
    outside = calls.outside
    if as_json:
        tried = {"calls": calls.count, "calls_unscoped": calls.unscoped, "calls_outside": outside.count}
        found = {**tried, "outside_admission": outside.first} if record else {}
        if policy.boundary:
            found["boundary"] = policy.boundary
        if policy.boundary and calls.section:
            found |= {"observations": seen.count, "observations_outside": seen.outside.count}
            found["observed_outside"] = seen.outside.first
        print_json({"ok": True, "policy_sha256": policy.sha256, "scope": policy.lists, **found})
    else:
        lines = [f"{file} is sound."] + [f"  {kind}: {_in_words(globs)}" for kind, globs in policy.lists.items()]
        lines += [f"  boundary.{name}: {_in_words(globs)}" for name, globs in (policy.boundary or {}).items()]
        if record:
            lines.append(f"{outside.count:,} of {counted(calls.count, 'call')} would fall outside.")
            lines += [
                f"  line {c['seq']}: {c['tool']}: {'; '.join(outside_words(c['outside']))}" for c in outside.first
            ]
            lines += _observed_lines(policy.boundary is not None, calls.section is not None, seen)
        for line in lines:
            say(line)
        _say_unscoped(calls)
    sys.exit(3 if outside.count or seen.outside.count else 0)


def _observed_lines(asked: bool, observed: bool, seen: Rejudged) -> Iterator[str]:
    if asked and observed:
        yield f"{seen.outside.count:,} of {counted(seen.count, 'observation')} would fall outside."
        yield from (f"  {action(one)}" for one in seen.outside.first)
        yield "What the record's own policy left unrecorded could not be judged."
    elif asked:
        yield "The record was not observed, so the boundary section could not be tried."
    elif observed:
        yield f"The policy has no boundary section, so {counted(seen.count, 'observation')} would not have been made."


def _in_words(patterns: list[str]) -> str:
    admitted, excluded = exclusions.split(patterns)
    if not admitted:
        return 'none (a "!" pattern only takes from what other patterns admit)' if excluded else "none"
    return ", ".join(admitted) + (f"; but never {', '.join(excluded)}" if excluded else "")


def _record(named: str | None, data_dir: Path | None) -> Path | None:
    return None if named is None else Path(find_record(record_or_last(named, data_dir), data_dir))


def _say_unscoped(calls: first_policy.CallCounts) -> None:
    if calls.unscoped:
        click.echo("The record has no admission, so it names only tools: no paths, hosts or datasets.", err=True)
