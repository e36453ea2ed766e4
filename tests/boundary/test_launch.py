from tests.support import need, run


def test_no_zombie_is_left_where_the_first_process_collects_no_orphans(watcher):
    need("unshare", root=True)
    first = "import os, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(*os.listdir('/proc'))"
    done = run("unshare", "-pf", "--mount-proc", "/usr/bin/python3", "-c", first, *watcher.command("true"))
    assert [name for name in done.stdout.split() if name.isdigit()] == ["1"], done.stderr
