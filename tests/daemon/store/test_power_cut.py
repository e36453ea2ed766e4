"""The power is cut under a daemon at work."""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.support import wait_for
from tests.support.daemon import Daemon, labels, message, verdict
from tests.support.faults import Disk


def test_every_acknowledged_line_outlives_a_power_cut(processes, folder):
    acknowledged = []

    def client(number):
        with daemon.connect() as wire:
            for count in range(10**6):  # half go on in an old record, half keep starting new ones
                sent = message("Ping", f"s{number}-{(count + cut * 1000) // 20 * (number % 2)}", id=os.urandom(8).hex())
                if not (answer := wire.ask(sent))["ok"]:
                    return
                acknowledged.append((sent["session_id"], answer["seq"], sent["id"]))

    with Disk(folder / "disk") as disk:
        daemon = Daemon(processes, folder, data=disk.path / "data")
        for cut in range(1, 4):
            with ThreadPoolExecutor(8) as pool:
                clients = [pool.submit(client, number) for number in range(8)]
                wait_for(lambda cut=cut: len(acknowledged) > 300 * cut)
                in_time = len(acknowledged)
                disk.cut_power()
                for each in clients:
                    each.result()
            # A sync that is under way as ext4 stops can still return success. A machine without power would not answer.
            del acknowledged[in_time:]
            daemon.kill()
            disk.restore_power()
            daemon.start()

        records = {path.stem: daemon.lines(path.stem) for path in daemon.all_records()}
        assert [labels(records[session][seq])["id"] for session, seq, _ in acknowledged] == [a[2] for a in acknowledged]
        assert not any("~" in session for session in records)
        for path in daemon.all_records():
            verdict(path)
        daemon.stop()
