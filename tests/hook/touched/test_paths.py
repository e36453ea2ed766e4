import pytest

from tests.hook.support import call


@pytest.fixture
def project(folder, monkeypatch):
    monkeypatch.setenv("HOME", "/home/dev")
    (folder / "p/sub").mkdir(parents=True)
    return folder / "p"


def paths(tool, given, project, cwd=""):
    message = call(tool, given, cwd=project / cwd, project=project)
    assert "partial" not in message
    return [path.replace(str(project.parent), "/up") for path in message["touched"]["paths"]]


@pytest.mark.parametrize(
    ("tool", "given", "cwd", "expected"),
    [
        ("Read", {"file_path": "..foo"}, "", ["..foo"]),
        ("Read", {"file_path": "~/.ssh/id"}, "", ["/home/dev/.ssh/id"]),
        ("Read", {"file_path": "notes.txt"}, "sub", ["sub/notes.txt"]),
        ("Read", {"file_path": "../../p2/x"}, "sub", ["/up/p2/x"]),
        ("Read", {"file_path": "//etc/./x/../hosts"}, "", ["/etc/hosts"]),
        ("Read", {"file_path": "caf\ud800"}, "", ["caf\ufffd"]),
        ("NotebookEdit", {"notebook_path": "a.ipynb"}, "", ["a.ipynb"]),
        ("mcp__fs__read", {"paths": ["a", "/b"], "files": [{"filePath": "c"}]}, "", ["/b", "a", "c"]),
        ("WebFetch", {"url": "file:///etc/pass%77d?x=secret"}, "", ["/etc/passwd"]),
        ("mcp__api__get", {"path": "/v1/users?token=secret"}, "", ["/v1/users?"]),
        ("Read", {"file_path": "what?/../../x"}, "", ["/up/x"]),
        ("Grep", {"pattern": "/etc"}, "sub", ["sub"]),
        ("Grep", {"pattern": "x", "path": "/opt"}, "", ["/opt"]),
        ("Grep", {"pattern": "x", "path": "sub/.."}, "", ["."]),
        ("Glob", {"pattern": "src/**/*.py"}, "", ["."]),
        ("Glob", {"pattern": "/etc/**"}, "", ["/etc"]),
        ("Glob", {"pattern": "/e*c/x"}, "", ["/"]),
        ("Glob", {"pattern": "~/.aws/*"}, "", ["/home/dev/.aws"]),
        ("Glob", {"pattern": "../*"}, "", [".", "/up"]),
        ("Glob", {"pattern": "*/**/../../x/*"}, "", [".", "/up/x"]),
        ("Glob", {"pattern": "{/etc,src}/*"}, "", [".", "/etc"]),
        ("Glob", {"pattern": "../x/*", "path": "/opt/a"}, "", ["/opt/a", "/opt/x"]),
        ("read_many_files", {"include": ["*.md", "/etc/*"]}, "", [".", "/etc"]),
        ("Bash", {"command": "cat /etc/passwd"}, "", ["/etc/passwd"]),
    ],
)
def test_a_path_is_relative_inside_the_project_and_absolute_outside(project, tool, given, cwd, expected):
    assert paths(tool, given, project, cwd) == expected


def test_a_link_is_also_named_by_where_it_leads(project):
    (project / "out").symlink_to(project.parent / "secret/deep")
    (project / "loop").symlink_to("loop")
    assert paths("Write", {"file_path": "out/new"}, project) == ["/up/secret/deep/new", "out/new"]
    assert paths("Write", {"file_path": "out/../x"}, project) == ["/up/secret/x", "x"]
    assert paths("Glob", {"pattern": "out/*"}, project) == [".", "/up/secret/deep"]
    assert paths("Read", {"file_path": "loop/x"}, project) == ["loop/x"]


def test_a_space_at_the_end_of_a_links_name_does_not_hide_it(project):
    (project / "out ").symlink_to("/opt")
    assert "/opt" in paths("Read", {"file_path": "out "}, project)


def test_a_project_that_is_reached_through_a_link_is_still_inside(project):
    (project.parent / "link").symlink_to(project)
    for cwd in (project, project.parent / "link"):
        message = call("Read", {"file_path": "a"}, cwd=cwd, project=project.parent / "link")
        assert message["touched"]["paths"] == ["a"]


def test_with_no_project_known_nothing_passes_for_being_inside():
    assert call("Read", {"file_path": "passwd"}, cwd="/etc", project="")["touched"]["paths"] == ["/etc/passwd"]


def test_a_patch_names_its_files_and_none_of_its_lines(project):
    patch = """*** Begin Patch
*** Add File: a b.txt
+*** Add File: content
+ssh host https://a.example
  *** Update File: ../b\r
*** Move to: /c
*** Delete File: d
*** End Patch"""
    assert paths("apply_patch", {"command": patch}, project, "sub") == ["/c", "b", "sub/a b.txt", "sub/d"]
    assert call("apply_patch", {"command": patch})["touched"]["hosts"] == []


@pytest.mark.parametrize(
    "path",
    [
        "secret/" * 15000,
        "secret" * 100,
        "a secret\nof two lines",
        "secret\0",
        "secret\0/../b",
        "~" + "secret" * 20 + "\0",
    ],
)
def test_what_is_no_path_is_left_out_and_makes_the_call_partial(path):
    message = call("Read", {"file_path": path, "path": "other"})
    assert message["partial"]
    assert message["touched"]["paths"] == ["other"]


def test_padding_a_path_does_not_hide_it():
    assert call("Read", {"file_path": "./" * 50000 + "../etc/x"})["touched"]["paths"] == ["/etc/x"]
