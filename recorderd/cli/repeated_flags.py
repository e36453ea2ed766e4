"""Refuses two values for a flag that takes one. Left alone, click would keep the last without a word."""

import copy

import click


def refuse_repeats(parent: click.Context, name: str, command: click.Command, args: list[str]) -> None:
    """Looks at `command`'s arguments, and at its subcommand's, without running any callback."""
    context = click.Context(command, parent, name, resilient_parsing=True, **command.context_settings)
    params = [copy.copy(param) for param in command.params]
    single = [param for param in params if isinstance(param, click.Option) and not (param.multiple or param.is_flag)]
    for option in single:
        option.multiple = True
    values, rest, _ = click.Command(name, params=params).make_parser(context).parse_args(list(args))
    for option in single:
        if len(set(values.get(option.name or "", ()))) > 1:
            raise click.UsageError(f"{option.opts[-1]} takes one value, and was given several.", context)
    if isinstance(command, click.Group) and rest and (subcommand := command.get_command(context, rest[0])):
        refuse_repeats(context, rest[0], subcommand, rest[1:])
