"""What holds for every command alike."""

import click
import pytest

from recorderd.cli.main import main


def commands(command=main, name="recorderd"):
    if not isinstance(command, click.Group):
        yield name, command
        return
    context = click.Context(command)
    for word in command.list_commands(context):
        yield from commands(command.get_command(context, word), f"{name} {word}")


OPTIONS = {
    f"{name} {option.opts[-1]}": (click.Context(command), option)
    for name, command in commands()
    for option in command.params
    if isinstance(option, click.Option)
}


def test_no_flag_takes_an_empty_path():
    paths = {
        name: (context, option)
        for name, (context, option) in OPTIONS.items()
        if any(word in option.make_metavar(context) for word in ("DIR", "FILE", "PATH", "RECORD"))
    }
    assert {"recorderd verify --dir", "recorderd witness serve --recorder-key", "recorderd demo --output"} < {*paths}
    for context, option in paths.values():
        with pytest.raises(click.BadParameter, match="the path is empty"):
            option.type.convert("", option, context)


def test_help_names_the_variable_of_each_flag_that_has_one():
    helps = {
        name: option.envvar in option.get_help_record(context)[1]
        for name, (context, option) in OPTIONS.items()
        if option.envvar
    }
    assert helps["recorderd verify --dir"]
    assert [name for name, named in helps.items() if not named] == []
