import json

from recorderd.datadir.layout import DataFolder
from tests.support import wait_for
from tests.support.daemon import Daemon, labels, lines_of, message


def test_an_on_demand_daemon_takes_in_a_spool_that_no_later_hook_would_deliver(processes, folder):
    data = DataFolder(folder / "data")
    Daemon(processes, folder, "--on-demand", data=data.root, env={"HIVE_RECORDER_SOCKET": ""}, start=False).spawn()
    wait_for(data.socket.exists)
    data.hook_dir.mkdir(exist_ok=True)
    for count, name, sent in (
        (2, "spool.jsonl", message("PreToolUse", late=True, id="a" * 16)),
        (3, "lost.jsonl", {"session_id": "s", "lost": 2, "id": "b" * 16}),
    ):
        (folder / name).write_text(json.dumps(sent) + "\n")
        (folder / name).rename(data.hook_dir / name)
        wait_for(lambda count=count: len(lines_of(data.records / "s.jsonl")) == count)
    _, call, loss = lines_of(data.records / "s.jsonl")
    assert (call["event"], labels(call)["late"], labels(loss)["lost"]) == ("PreToolUse", True, 2)
    wait_for(lambda: not list(data.hook_dir.glob("*.jsonl")))
