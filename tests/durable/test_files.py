import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd_durable import files
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_durable.lock import Busy


def fail(*_):
    raise OSError(errno.EIO, "I/O error")


def test_of_several_that_create_a_file_one_wins_and_nothing_else_is_left(folder):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: files.create(folder / "key", b"%d" % number), range(8)))
    assert won.count(True) == 1
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("key", str(won.index(True)))]


def test_a_folder_of_many_files_is_published_without_syncing_every_file_system(folder, monkeypatch):
    monkeypatch.setattr(files, "_MANY_FILES", 0)
    monkeypatch.setattr(os, "sync", fail)
    (folder / "draft").mkdir()
    (folder / "draft/a").write_text("a")
    files.publish_dir(folder / "draft", folder / "done")
    assert (folder / "done/a").read_text() == "a"


def test_a_replacement_that_fails_half_way_leaves_the_old_file(folder):
    def chunks():
        yield b"new"
        raise ValueError

    files.replace(folder / "file", b"old")
    with pytest.raises(ValueError):
        files.replace(folder / "file", chunks())
    assert [path.read_bytes() for path in folder.iterdir()] == [b"old"]


def test_a_file_has_one_writer(folder):
    with LineFile(folder / "lines"), pytest.raises(Busy):
        LineFile(folder / "lines")


def test_a_fresh_file_has_no_name_before_its_sync_and_never_takes_anothers(folder):
    with LineFile(folder / "lines", fresh=True) as first, LineFile(folder / "lines", fresh=True) as second:
        first.append(b"first\n")
        second.append(b"second\n")
        assert not (folder / "lines").exists()
        first.sync()
        with pytest.raises(FileExistsError):
            second.sync()
    assert [path.read_bytes() for path in folder.iterdir()] == [b"first\n"]


@pytest.mark.parametrize("cut_fails", [False, True])
def test_what_a_failed_sync_covered_is_cut_off_before_anything_is_added(folder, monkeypatch, cut_fails):
    with LineFile(folder / "lines") as file:
        file.append(b"kept\n")
        file.sync()
        file.append(b"in doubt\n")
        with monkeypatch.context() as faults, pytest.raises(OSError):
            faults.setattr(os, "fdatasync", fail)
            if cut_fails:
                faults.setattr(os, "ftruncate", fail)
            file.sync()
        file.append(b"next\n")
    assert (folder / "lines").read_bytes() == b"kept\nnext\n"


@given(st.lists(st.sampled_from([0, 1, 4094, 4095, 4096, 20_000]), min_size=1, max_size=6))
def test_lines_read_the_same_from_either_end(folder, sizes):
    *whole, tail = pieces = [bytes([65 + number]) * size for number, size in enumerate(sizes)]
    (folder / "lines").write_bytes(b"\n".join(pieces))
    with LineReader(folder / "lines") as file:
        assert (list(file.forwards()), list(file.backwards())[::-1], file.torn_tail()) == (whole, whole, tail)
