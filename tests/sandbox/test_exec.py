"""`sandbox exec` around the real bubblewrap, with the agent under a user of its own."""

import os
import signal
from subprocess import PIPE

import pytest

from recorderd_boundary import procfs
from tests.daemon.test_boundary_record import recorded
from tests.sandbox.support import CONTROL_GID, POLICY, SECRET, job, observer_below
from tests.support import need, run, wait_for
from tests.support.users import AGENT_UID, STRANGER_UID, as_user

AS_AGENT = "setpriv", f"--reuid={AGENT_UID}", f"--regid={AGENT_UID}", "--clear-groups"


def confined(host, script, *options, starts_at="sh", user=AS_AGENT):
    """It shares the machine's process ids, so that its user alone keeps the agent from the observer."""
    need("bwrap", "setpriv")
    readable = "/usr", "/bin", "/lib", "/lib64", host.programs.parent
    return host.command(
        *("exec", "--starts-at", starts_at, "--", *user, "bwrap", "--unshare-net", "--dev", "/dev", "--clearenv"),
        *(word for path in readable for word in ("--ro-bind-try", path, path)),
        *(word for pair in host.inside.items() for word in ("--setenv", *pair)),
        *("--bind", host.work, "/work", "--ro-bind", host.vault, "/vault", "--chdir", "/work"),
        *("--bind", host.box["hook_dir"], "/run/hook", *options, "sh", "-c", script),
    )


def started(host, script, *options):
    """It has got as far as the script, which waits for a line."""
    command = confined(host, f"echo ready; read line; {script}", *options)
    agent = host.processes.start(*command, stdin=PIPE, stdout=PIPE, text=True)
    assert agent.stdout.readline() == "ready\n"
    return agent


def test_an_honest_job_and_its_hooks_raise_no_alarm_and_the_set_up_is_not_recorded(host):
    done = run(*confined(host, job("echo made > out; cat /work/out"), "--unshare-pid", "--proc", "/proc"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "made\n", "")
    status, said, _ = host.close()
    assert (status, set(host.seen)) == (0, {("out", False)}), said
    assert "PostToolUse" in host.daemon.events("job")


def test_the_hook_as_it_is_installed_raises_no_alarm_though_it_has_to_spool(host):
    code = "import shlex; from recorderd.install.runtimes.base import hook_command; print(shlex.join(hook_command()))"
    installed = run(host.programs / "python", "-I", "-c", code, check=True).stdout.strip()
    agent = started(host, job(": > out").replace("recorderd-hook", installed))
    host.daemon.stop()
    agent.communicate("\n", 120)
    host.start_daemon()
    status, said, _ = host.close()
    assert (status, set(host.seen)) == (0, {("out", False)}), said
    assert "PostToolUse" in host.daemon.events("job")


def test_a_read_outside_through_a_link_exits_3_and_is_named_as_the_agent_sees_it(host):
    assert run(*confined(host, job("ln -s /vault door; cat door/secret"))).stdout == "hush\n"
    status, said, outside = host.close()
    assert (status, outside) == (3, [SECRET])
    assert SECRET in said


def test_the_set_up_ends_once_and_a_tool_has_no_pass_to_the_hook_folder(host):
    run(*confined(host, job(f"cat {SECRET}; sh -c 'cat /run/hook/fingerprint.key'")))
    assert host.close()[2] == [SECRET, "/run/hook/fingerprint.key"]


def test_a_program_that_is_never_seen_leaves_the_sandbox_unobserved_and_its_record_says_so(host):
    done = run(*confined(host, job("true"), starts_at="claude"))
    assert done.returncode == 0
    assert "claude was never seen to start" in done.stderr
    status, said, outside = host.close()
    assert (status, outside) == (3, ["launcher", "unwatched"])
    assert "never seen to start" in said


def test_status_and_signals_pass(host):
    assert run(*confined(host, "exit 7")).returncode == 7
    assert host.run("exec", "--starts-at", "sh", "--", "no-such-launcher").returncode == 127
    agent = started(host, "true", "--die-with-parent")
    agent.terminate()
    assert agent.wait(60) == -signal.SIGTERM
    assert host.close()[2] == []


def test_sigkill_ends_the_launcher_too_and_the_record_is_whole(host):
    agent = started(host, "true", "--die-with-parent")
    inside = [pid for pid, name in procfs.descendants(agent.pid).items() if name in ("bwrap", "sh")]
    agent.kill()
    wait_for(lambda: inside and not any(os.path.exists(f"/proc/{pid}/exe") for pid in inside))
    assert host.close()[2] == []


@pytest.mark.parametrize("is_agents", [False, True])
def test_a_hook_at_another_path_raises_no_alarm_unless_the_agent_could_have_put_it_there(host, is_agents):
    script = host.folder / "hook"
    script.write_text("#!/opt/tools/bin/python\nfrom recorderd_hook.main import main\nmain()\n")
    script.chmod(0o755)
    os.chown(script, AGENT_UID, AGENT_UID)
    mounts = "--ro-bind", host.programs.parent, "/opt/tools", "--bind" if is_agents else "--ro-bind", script
    moved = *mounts, "/opt/tools/bin/recorderd-hook", "--setenv", "PATH", "/opt/tools/bin:/usr/bin"
    code = "import shlex; from recorderd.install.runtimes.base import hook_command; print(shlex.join(hook_command()))"
    installed = run(host.programs / "python", "-I", "-c", code, check=True).stdout.strip()
    installed = installed.replace(str(host.programs.parent), "/opt/tools")
    done = run(*confined(host, job(": > out").replace("recorderd-hook", installed, 1), *moved))
    assert (done.returncode, done.stderr) == (0, "")
    outside = host.close()[2]
    assert "/run/hook/fingerprint.key" in outside if is_agents else outside == []
    assert {"SessionStart", "PostToolUse"} <= set(host.daemon.events("job"))


def test_the_agent_can_neither_kill_nor_starve_the_observer_nor_reach_its_spool(host):
    spools = host.box["observer_dir"]
    attempts = [
        *("kill -KILL $line", "kill -STOP $line", "renice 19 $line", "prlimit --nofile=0 --pid $line"),
        "ls /spools",  # even where an orchestrator mounts it by mistake
    ]
    tries = "; ".join(f"{attempt} 2>/dev/null || echo refused" for attempt in attempts)
    flood = "for n in 1 2 3 4; do (for i in $(seq 1500); do : > f$n; done) & done"
    agent = started(host, f"{tries}; {flood}; cat {SECRET}; wait", "--ro-bind", spools, "/spools")
    said = agent.communicate(f"{observer_below(agent)}\n", 120)[0]
    assert said.split() == ["refused"] * len(attempts) + ["hush"]
    assert host.close()[2] == ["/spools", SECRET]


def test_the_agent_outlives_an_observer_that_root_kills_and_the_gap_is_recorded(host):
    agent = started(host, f"cat {SECRET}; exit 5")
    os.kill(observer_below(agent), signal.SIGKILL)
    assert (agent.communicate("\n", 60)[0], agent.returncode) == ("hush\n", 5)
    assert host.close()[2] == ["gap"]


def test_what_is_seen_while_the_daemon_is_away_is_taken_in_by_close(host):
    agent = started(host, f"cat {SECRET}")
    host.daemon.stop()
    assert agent.communicate("\n", 60)[0] == "hush\n"
    host.start_daemon()
    assert recorded(host.record) == []
    assert host.close()[2] == [SECRET]


def test_the_observer_finds_a_daemon_that_has_come_back(host):
    agent = started(host, f"cat {SECRET}; read line")
    host.daemon.stop()
    print(file=agent.stdin, flush=True)
    assert agent.stdout.readline() == "hush\n"
    host.start_daemon()
    wait_for(lambda: SECRET in host.record.read_text())
    agent.communicate("\n", 60)
    assert host.close()[2] == [SECRET]


def test_an_agent_that_outlives_its_sandbox_is_a_gap_there_and_nothing_in_the_next_of_that_name(host):
    agent = started(host, f"cat {SECRET}; sleep 2")
    assert host.close()[2] == ["gap"]
    host.open()
    assert agent.communicate("\n", 60)[0] == "hush\n"
    assert host.close()[2] == ["uncovered"]


def test_a_member_of_the_control_group_observes_without_root(host):
    host.control.close("box")
    host.box = host.control.open("box", admission=POLICY, root="/work", uid=STRANGER_UID)
    host.record = host.daemon.record(host.box["boundary"])
    assert run(*confined(host, f"cat {SECRET}", user=()), **as_user(STRANGER_UID, CONTROL_GID)).stdout == "hush\n"
    assert host.close()[2] == [SECRET]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (None, "no sandbox named other"),
        ({"admission": {"paths": ["**"]}, "root": "/work"}, 'no "boundary" section'),
        ({"admission": POLICY}, "--root"),
    ],
)
def test_a_sandbox_that_cannot_be_observed_is_refused_before_the_launcher_runs(host, terms, cause):
    if terms:
        host.control.open("other", **terms)
    done = host.run("exec", "--starts-at", "touch", "--", "touch", host.work / "ran", name="other")
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (host.work / "ran").exists()
