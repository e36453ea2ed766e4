import random

import pytest

from tests.fuzz.mutation import with_another_value
from tests.fuzz.target import all_names, named


@pytest.mark.parametrize("name", all_names())
def test_each_target_passes_on_its_seeds(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(folder))
    check = named(name)
    seeds = check.seeds()
    assert seeds
    for seed in seeds:
        check(seed)


def test_a_mutation_changes_one_value_and_keeps_the_rest():
    made = {with_another_value(b'data: {"a": 1}\n\xff', random.Random(seed), None) for seed in range(200)}
    assert {b'data: {"a": null}\n\xff', b"data: {}\n\xff", b'data: {"a": []}\n\xff'} < made
