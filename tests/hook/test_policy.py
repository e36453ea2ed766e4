"""Which policy a session gets, and under which root."""

import os

import pytest

from recorderd_hook.settings import HookSettings
from tests.support import need

POLICY = ".claude/hive-admission.json"


@pytest.fixture
def found(folder):
    def admission(start, *files, **environment):
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("gitdir: ../.git/modules/lib")
        settings = HookSettings(environment={"HOME": f"{folder}/home", **environment})
        root, policy = settings.admission(f"{folder}/{start}")
        return os.path.relpath(root, folder), policy and os.path.relpath(policy, folder).removesuffix(f"/{POLICY}")

    return admission


def test_the_nearest_policy_up_to_the_repositorys_root_counts_also_in_a_submodule(found):
    assert found("up/repo/a/b", "up/repo/.git/HEAD", f"up/{POLICY}") == ("up/repo/a/b", None)
    assert found("up/repo/a/b", f"up/repo/{POLICY}") == ("up/repo", "up/repo")
    assert found("up/repo/lib/src", "up/repo/lib/.git") == ("up/repo", "up/repo")
    assert found("up/repo/a/b", f"up/repo/a/{POLICY}") == ("up/repo/a", "up/repo/a")


def test_the_users_own_policy_comes_last_and_does_not_make_their_home_the_project(found, folder):
    assert found("home/notes", f"home/{POLICY}") == ("home/notes", "home")
    assert found("repo", "repo/.git/HEAD") == ("repo", "home")
    (folder / "home/.config/recorderd").mkdir(parents=True)
    (folder / "home/.config/recorderd/choices.env").write_text(f"HIVE_ADMISSION={folder}/installed.json")
    assert found("repo") == ("repo", "installed.json")
    assert found("repo", f"repo/{POLICY}") == ("repo", "repo")
    assert found("repo/a", HIVE_ADMISSION=f"{folder}/named.json") == ("repo/a", "named.json")


def test_a_root_that_the_user_named_stays(found, folder):
    assert found("repo/a", f"repo/{POLICY}", HIVE_PROJECT_DIR=f"{folder}/repo/a") == ("repo/a", "repo")


def test_a_policy_that_another_user_left_in_a_shared_folder_does_not_count(found, folder):
    need(root=True)
    assert found("shared/mine", f"shared/{POLICY}") == ("shared", "shared")
    (folder / "shared").chmod(0o1777)
    os.chown(folder / "shared" / POLICY, 61003, 61003)
    assert found("shared/mine") == ("shared/mine", None)
