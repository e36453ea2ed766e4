"""A target is a function of bytes that raises if the product is wrong about them. It runs in a scratch folder."""

import json
import pkgutil
from importlib import import_module
from pathlib import Path

_NO_TARGETS = ("target", "mutation", "test_", "__")


def target(*seeds):
    """A seed is bytes, text, a JSON value, or a function that yields such. An input that found a fault becomes one."""

    def every_seed():
        made = (each for seed in seeds for each in (seed() if callable(seed) else [seed]))
        return [seed if isinstance(seed, bytes) else as_bytes(seed) for seed in made]

    def with_seeds(check):
        check.seeds = every_seed
        return check

    return with_seeds


def as_bytes(value):
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def as_text(data):
    """As Python reads a file's name or an argument."""
    return data.decode(errors="surrogateescape")


def as_lines(values):
    return b"".join(as_bytes(value) + b"\n" for value in values)


def named(name):
    module, function = name.split(".")
    return getattr(import_module(f"tests.fuzz.{module}"), function)


def all_names():
    modules = (each.name for each in pkgutil.iter_modules([Path(__file__).parent]))
    return [
        f"{module}.{name}"
        for module in modules
        if not module.startswith(_NO_TARGETS)
        for name, value in vars(import_module(f"tests.fuzz.{module}")).items()
        if hasattr(value, "seeds")
    ]
