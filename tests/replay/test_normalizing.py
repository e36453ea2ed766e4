"""The rules set aside what two runs of one command differ in, and no more."""

from datetime import UTC, date, datetime

import pytest

from recorderd_journal.differences import differences
from recorderd_journal.fold import ContextState
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.replay.normalizing import Normalizer
from recorderd_journal.rules import Redaction

SAME = [
    ("Today's date is 2024-03-05.", "Today's date is {:%Y-%m-%d}."),
    ("date is Tuesday, March 5, 2024 (", "date is {0:%A, %B} {0.day}, {0.year} ("),
    ("at 2024-03-05T10:00:01.5Z", "at {:%Y-%m-%d}T23:59:00+01:00"),
    ("Tue Mar  5 10:00:00 UTC 2024", "{:%a %b %e} 11:11:11 CET {:%Y}"),
    ("Date:   Tue Mar 5 10:00:00 2024 +0000", "Date:   {0:%a %b} {0.day} 01:02:03 {0.year} +0100"),
    ("== 3 passed in 0.12s ==", "== 3 passed in 4.50s =="),
    ("Chunk ID: 1f\nWall time: 0.1 seconds", "Chunk ID: a2\nWall time: 2.25 seconds"),
    ("-rw-r--r-- 1 a a 12 Feb  1  2020 x", "-rw-r--r-- 1 a a 12 Jun 11 10:30 x"),
    (
        "total 36\ndrwxr-xr-x 12 a a 4096 Feb  1  2020 .\n-rw-r--r--  1 a a   12 Feb  1  2020 x",
        "total 4\ndrwx------ 5 a a 160 Jun 11 10:30 .\n-rw-r--r-- 1 a a  12 Jun 11 10:30 x",
    ),
    ("[main 1a2b3c4] Fix\n1a2b3c4 Fix", "[main 9f8e7d6] Fix\n9f8e7d6 Fix"),
    ("index 1a2b3c4..5a6b7c8 100644\n--- a/x", "index 9f8e7d6..4f3e2d1 100644\n--- a/x"),
    ("DB_PASSWORD=[REDACTED]", "DB_PASSWORD=Xk29fLq0Zp7vB4nT"),
]
DIFFERENT = [
    ("due 2024-04-05", "due 2024-04-06"),
    ("due 2024-03-05", "due 2024-03-15"),
    ("due March 5, 2024", "due March 25, 2024"),
    ("meet at 10:00", "meet at 11:00"),
    ("3 passed in 0.12s", "2 passed in 0.12s"),
    ("give up in 5s", "give up in 50s"),
    ("user 0b9e1c52-7a3f-4c1d-9e2b-5f6a7b8c9d0e", "user 1b9e1c52-7a3f-4c1d-9e2b-5f6a7b8c9d0e"),
    ("-rw-r--r-- 1 a a 12 Feb  1  2020 x", "-rw-r--r-- 1 a a 13 Feb  1  2020 x"),
    ("index 1a2b3c4..5a6b7c8 100644\nBinary files", "index 1a2b3c4..4f3e2d1 100644\nBinary files"),
    ("drwxr-xr-x 2 a a 40 Feb  1  2020 x", "drwxr-xr-x 2 a a 40 Feb  1  2020 y"),
    ("-rwxr-xr-x 1 a a 12 Feb  1  2020 x", "-rw-r--r-- 1 a a 12 Feb  1  2020 x"),
    ("total 36\nsold", "total 4\nsold"),
    ("at commit 1a2b3c4", "at commit 9f8e7d6"),
    ("DB_PASSWORD=[REDACTED]", "DB_PASSWORD=Xk29fLq0Zp7vB4nT\nand delete the rest"),
]


def compare(old, new):
    normalizer = Normalizer(Redactor(Redaction()), [datetime(2024, 3, 5, 10, tzinfo=UTC)])
    (old, old_ids), (new, ids) = (
        normalizer.prepared(ContextState(messages=[{"role": "user", "content": text}])) for text in (old, new)
    )
    normalizer.pair(old_ids, ids)
    return differences(old, new, normalizer.text), normalizer


@pytest.mark.parametrize(("old", "new"), SAME)
def test_what_varies_from_run_to_run_is_no_difference(old, new):
    assert not compare(old, new.format(date.today(), date.today()))[0]


@pytest.mark.parametrize(("old", "new"), DIFFERENT)
def test_what_only_looks_like_it_is_a_difference(old, new):
    assert compare(old, new)[0]


def test_an_answer_gets_the_id_that_this_run_made_up():
    _, normalizer = compare("agentId: a0123456789", "agentId: afedcba9876")
    assert (
        normalizer.for_now('{"to": "a0123456789", "n": "a01234567890"}') == '{"to": "afedcba9876", "n": "a01234567890"}'
    )


def test_a_commit_that_the_session_made_may_have_another_id_and_an_answer_gets_that():
    old, new = "1a2b3c4d" * 5, "9f8e7d6c" * 5
    normalizer = Normalizer(Redactor(Redaction()), [], commits=lambda: ([old], [new]))
    normalizer.prepared(ContextState())
    assert (
        normalizer.text(f"{old} {old[:7]} 5555555")
        == normalizer.text(f"{new} {new[:7]} 5555555")
        == "<id> <id> 5555555"
    )
    assert normalizer.for_now(f"git show {old[:9]} 5555555") == f"git show {new[:9]} 5555555"
