import os
import re
import subprocess
from pathlib import Path

import pytest

from recorderd_boundary import mounts, syscalls
from tests.support import need
from tests.support.observed import PYTHON

SECRET = "../outside/secret"
PRELUDE = f"""
import ctypes, os, socket, struct
secret, libc = {SECRET!r}, ctypes.CDLL(None, use_errno=True)
def fails(act, *arguments):
    try: act(*arguments)
    except OSError: return
    raise SystemExit("it worked")
"""
READ, WRITE, FOLDER = f"read {SECRET}", f"write {SECRET}", "read ../outside"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open(secret)", {READ}),
        ("open(secret, 'r+')", {WRITE}),
        ("os.open(secret, os.O_RDONLY | os.O_TRUNC)", {WRITE}),
        ("open('héllo \\n', 'w'); open(b'\\xff', 'w')", {"write héllo \\x0a", "write \\xff"}),
        ("os.listdir('.'); os.listdir('..//outside/./')", {"read .", FOLDER}),
        ("os.open('secret', 0, dir_fd=os.open('../outside', os.O_PATH))", {READ}),
        ("os.chdir('../outside'); open('secret')", {READ}),
        ("libc.syscall(437, os.open('..', os.O_PATH), b'/../outside/secret', struct.pack('16xQ', 16), 24)", {READ}),
        ("os.mkdir('a'); os.mkfifo('a/b'); os.unlink(secret)", {"write a", "write a/b", WRITE}),
        ("os.rename(secret, 'a')", {WRITE, "write a"}),
        ("os.link(secret, 'a')", {WRITE, "write a"}),
        ("os.truncate(secret, 0)", {WRITE}),
        ("os.chmod(secret, 0o600)", {WRITE}),
        ("os.chown(secret, -1, -1)", {WRITE}),
        ("os.utime(secret)", {WRITE}),
        ("os.fchmod(os.open(secret, 0), 0o600)", {READ, WRITE}),
        ("os.utime(os.open(secret, 0))", {READ, WRITE}),
        ("os.symlink(secret, 'a'); open('a')", {"write a", READ}),
        ("os.symlink(secret, 'a'); os.utime('a', follow_symlinks=False); os.unlink('a')", {"write a"}),
        ("os.symlink('../outside/new', 'a'); open('a', 'w')", {"write a", "write ../outside/new"}),
        ("os.symlink('../outside', 'a'); open('a/../outside/secret')", {"write a", READ}),
        ("open('/proc/self/cwd/' + secret)", {READ}),
        ("open('/proc/thread-self/root' + os.path.abspath(secret))", {READ}),
        ("os.dup2(os.open(secret, os.O_PATH), 77); open('/dev/fd/77')", {READ}),
        ("os.dup2(os.open(secret, os.O_PATH), 0); os.symlink('/dev/stdin', 'a'); open('a', 'a')", {"write a", WRITE}),
        (
            "a = socket.socket(1); a.bind('../s'); a.listen(); socket.socket(1).connect('../s')",
            {"write ../s", "connect ../s"},
        ),
        ("a = socket.socket(1, 2); a.bind('s'); a.sendmsg([b'x'], [], 0, 's')", {"write s", "connect s"}),
        ("fails(open, 'a'); fails(open, 'a/b', 'w'); fails(os.unlink, 'a'); fails(os.rename, 'a', secret)", set()),
        ("fails(os.mkdir, '../outside'); fails(open, secret, 'x'); fails(os.execv, 'a', ['a'])", set()),
        ("fails(socket.socket(1).connect, 'a'); fails(open, 'a' * 5000); libc.open(None, 0)", set()),
        ("os.symlink('a', 'a'); fails(open, 'a'); open('/dev/fd/%d' % os.pipe()[0])", {"write a"}),
    ],
)
def test_an_access_is_seen_by_its_real_path_and_a_search_is_not(watcher, code, expected):
    watcher.run(*PYTHON, PRELUDE + code)
    assert (watcher.files(), watcher.unseen()) == (expected, set())


def test_a_script_is_seen_with_its_interpreter_and_no_argument(watcher):
    script = watcher.project / "script"
    script.write_text("#! /bin/sh -e\nexit 4\n")
    script.chmod(0o755)
    started = [seen.path for seen in watcher.run("./script", "hush", status=4) if seen.kind == "exec"]
    assert started == ["script", os.path.realpath("/bin/sh")]
    assert b"hush" not in watcher.spool.read_bytes()


def test_each_thing_is_reported_once_and_what_the_policy_lists_is_left_out(watcher):
    lists = {"read": ["/usr/**", "/etc/**"]}
    seen = watcher.run(*PYTHON, f"for _ in range(100): open({SECRET!r}); open('a', 'w')", boundary=lists)
    assert [each.path for each in seen] == [str(watcher.secret), "a"]


def test_a_renamed_folder_takes_all_below_it_along(watcher):
    seen = watcher.run("mv", "../outside", "here")
    assert {(each.path, each.tree) for each in seen if each.kind == "write"} == {
        (str(watcher.secret.parent), True),
        ("here", True),
    }


def test_a_processes_own_folder_in_proc_is_self_and_anothers_memory_is_named(watcher):
    code = "open(f'/proc/{os.getpid()}/environ'); pid = os.fork() or os._exit(0); print(pid)\n"
    seen = watcher.run(*PYTHON, PRELUDE + code + "libc.process_vm_readv(pid, 0, 0, 0, 0, 0)")
    in_proc = {each.path for each in seen if each.path.startswith("/proc/")}
    assert in_proc == {"/proc/self/environ", f"/proc/{int(watcher.done.stdout)}/mem"}


@pytest.mark.parametrize(
    "script",
    [
        "mkdir m; unshare -rm sh -c 'mount --bind ../outside m; cat m/secret'",
        f"touch f; unshare -rm sh -c 'mount --bind {SECRET} f; cat f'",
        "mkdir m; unshare -rm sh -c 'mount --bind ../outside m; cd m; umount -l ../m; cat secret'",
        "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --bind ../outside '/a b' "
        "--unshare-pid --proc /proc --chdir '/a b' cat /proc/self/cwd/secret",
        "ln -s /outside/secret ../link; unshare -r /usr/bin/python3 -c "
        "\"import os; os.chroot('..'); os.chdir('/'); print(open('../../link').read())\"",
        f"mkdir d; ln -s ../{SECRET} d/l; chmod 0 d; unshare -r cat d/l",
    ],
)
def test_a_mount_or_a_root_of_a_tools_own_hides_no_file(unprivileged, script):
    need("bwrap", "unshare")
    unprivileged.run("sh", "-c", script)
    assert "s3cret" in unprivileged.done.stdout
    if "umount" in script or "chmod" in script:  # there the observer cannot follow, and says so
        assert unprivileged.unseen() == {("unreadable", None)}
    else:
        assert (READ in unprivileged.files(), unprivileged.unseen()) == (True, set())


@pytest.mark.parametrize(("point", "name"), [(b"/newroot/home", b"/home/dev/a"), (b"/m", b"/data/home/dev/a")])
def test_a_home_that_is_a_bind_mount_keeps_its_name_in_a_tools_sandbox(point, name):
    first = [mounts.Mount(1, b"8:1", b"/", b"/", b"ext4"), mounts.Mount(2, b"8:1", b"/data/home", b"/home", b"ext4")]
    assert mounts.original(point + b"/dev/a", mounts.Mount(3, b"8:1", b"/data/home", point, b"ext4"), first) == name


def test_an_overlay_names_the_folders_that_it_shows(unprivileged):
    need("unshare")
    script = "mkdir m e; unshare -rm sh -c 'mount -t overlay o -o lowerdir=../outside:e m; cat m/secret'"
    seen = unprivileged.run("sh", "-c", script)
    assert (str(unprivileged.secret.parent), True) in {(each.path, each.tree) for each in seen}


def test_a_launchers_set_up_is_left_out_and_paths_are_those_of_the_sandbox(watcher):
    need("bwrap", "setpriv", root=True)
    launcher = ["bwrap", "--ro-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--bind", "../outside", "/mnt"]
    agent = ["setpriv", "--reuid=61002", "cat", "/mnt/secret", "/proc/self/stat"]
    seen = watcher.run(*launcher, *agent, starts_at="cat", boundary={"read": ["/usr/**", "/etc/**"]})
    assert [(each.path, each.by) for each in seen] == [("/mnt/secret", "runtime"), ("/proc/self/stat", "runtime")]
    watcher.run(*launcher, "true", starts_at="cat")
    assert watcher.unseen() == {("launcher", None)}


def test_io_uring_is_absent(watcher):
    watcher.run(*PYTHON, PRELUDE + "print(libc.syscall(425, 1, bytes(120)), ctypes.get_errno())")
    assert watcher.done.stdout == "-1 38\n"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs x86-64")
def test_a_call_of_another_abi_is_recorded_as_unseen(watcher):
    watcher.run(*PYTHON, PRELUDE + "libc.syscall(0x40000000 + 39)")
    assert watcher.unseen() == {("abi", None)}


def test_an_unreadable_process_is_put_down_to_its_true_program_whatever_it_calls_itself(unprivileged):
    unprivileged.run(*PYTHON, PRELUDE + "libc.prctl(15, b'ssh-agent'); libc.prctl(4, 0); open(secret)")
    assert unprivileged.unseen() == {("unreadable", os.path.realpath(PYTHON[0]))}


def test_a_setuid_program_is_told_of_once(unprivileged):
    program = unprivileged.folder / "id"
    subprocess.run(["install", "-m", "4755", "/usr/bin/id", program], check=True)
    unprivileged.run("sh", "-c", "../id -u; ../id -u")
    assert unprivileged.done.stdout == "61002\n61002\n"
    assert unprivileged.done.stderr == f"{program} is setuid or setgid, and gains no privilege while it is observed\n"


@pytest.mark.parametrize(
    ("machine", "header"), [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")]
)
def test_the_numbers_of_calls_are_those_of_the_kernels_headers(machine, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"needs {path}")
    known = {name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text())}
    ours = syscalls.ARCHITECTURES[machine].numbers | syscalls.ABSENT
    newest = known["set_mempolicy_home_node"]  # of Linux 6.1
    assert all(known.get(name) == number for name, number in ours.items() if name in known or number <= newest)
    assert known.keys() & syscalls.ARCHITECTURES["x86_64"].numbers.keys() <= ours.keys()


@pytest.mark.parametrize(
    ("commands", "shown"),
    [
        ("ps; ps aux; ps -ef; ps -ef --forest; ps auxww --sort=-%mem; ps -eo pid,etime,args; ps -p $$ -o user=", False),
        ("ps axeww", True),
        ("ps -exww", True),
        ("PS_PERSONALITY=bsd ps -eww", True),
        ("cp /usr/bin/ps .; ./ps aux; cat /proc/$$/environ", True),
    ],
)
def test_ps_reads_other_processes_environments_only_where_it_shows_them(watcher, commands, shown):
    need("ps")
    seen = watcher.run("env", "MARK=hidden", "setsid", "-w", "sh", "-c", f"{commands}; sleep 0")
    assert any(re.fullmatch(r"/proc/\d+/environ", each.path or "") for each in seen) == shown
    if not shown:  # but for the command lines that set it
        assert all("MARK=hidden setsid" in line for line in watcher.done.stdout.splitlines() if "MARK=hidden" in line)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("grep -az ^PATH= /proc/$$/environ", False),
        ("grep -az ^MARK= /proc/$$/environ", True),
        ("grep -az ^PATH= /proc/$$/environ -v", True),
        ("touch ^PATH=; grep -az ^PATH= -f/proc/$$/environ", True),
        ("GREP_OPTIONS=-v grep -az ^PATH= /proc/$$/environ", True),
        ("LD_PRELOAD=./mine.so grep -az ^PATH= /proc/$$/environ", True),
        ("cp /usr/bin/grep .; ./grep -az ^PATH= /proc/$$/environ", True),
    ],
)
def test_grep_reads_another_processs_environment_unless_it_shows_only_the_path(watcher, command, shown):
    seen = watcher.run("sh", "-c", f"{command}; sleep 0")
    assert any(re.fullmatch(r"/proc/\d+/environ", each.path or "") for each in seen) == shown


def test_writing_to_the_output_that_the_command_was_given_is_no_access_and_reading_it_is(watcher):
    for script, expected in (("echo a > /dev/stderr; echo b | tee /dev/stdout", set()), ("cat /dev/stderr", {READ})):
        with watcher.secret.open("w") as log:
            command = watcher.command("sh", "-c", script)
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=log, check=True, **watcher.options)
        assert watcher.files() == expected


def test_a_command_that_is_no_known_runtime_has_no_right_to_a_runtimes_credentials(watcher):
    (credentials := watcher.folder / ".codex/auth.json").parent.mkdir()
    credentials.touch()
    seen = watcher.run("cat", credentials, boundary={"write": ["/**"]})
    assert [(each.path, each.protected) for each in seen] == [(str(credentials), "credentials")]
