"""ext4 can be told to stop at once and drop all that it has not written, as a power cut does."""

import fcntl
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

from tests.support import need, run, wait_for
from tests.support.daemon import Daemon, labels, message, verdict

EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


def cut_power(disk):
    descriptor = os.open(disk, os.O_RDONLY)
    fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING)
    os.close(descriptor)


def test_every_acknowledged_line_outlives_a_power_cut(processes, folder):
    need("mkfs.ext4", "mount", root=True)
    image, disk = folder / "image", folder / "disk"
    disk.mkdir()
    run("mkfs.ext4", "-q", image, "64M", check=True)
    run("mount", "-o", "loop", image, disk, check=True)
    acknowledged = []

    def client(number):
        with daemon.connect() as wire:
            for count in range(10**6):  # half go on in an old record, half keep starting new ones
                sent = message("Ping", f"s{number}-{(count + cut * 1000) // 20 * (number % 2)}", id=os.urandom(8).hex())
                if not (answer := wire.ask(sent))["ok"]:
                    return
                acknowledged.append((sent["session_id"], answer["seq"], sent["id"]))

    try:
        daemon = Daemon(processes, folder, data=disk / "data")
        for cut in range(1, 4):
            with ThreadPoolExecutor(8) as pool:
                clients = [pool.submit(client, number) for number in range(8)]
                wait_for(lambda cut=cut: len(acknowledged) > 300 * cut)
                (disk / f"unsynced{cut}").write_text("this much is lost")
                in_time = len(acknowledged)
                cut_power(disk)
                for each in clients:
                    each.result()
            # A sync that is under way as ext4 stops can still return success. A machine without power would not answer.
            del acknowledged[in_time:]
            daemon.kill()
            run("umount", disk, check=True)
            # A copy, since another test's mount namespace may keep the stopped file system alive.
            image = shutil.copy(image, folder / f"image{cut}")
            run("mount", "-o", "loop", image, disk, check=True)
            assert not (disk / f"unsynced{cut}").exists() or not (disk / f"unsynced{cut}").read_text().strip("\0")
            daemon.start()

        records = {path.stem: daemon.lines(path.stem) for path in daemon.all_records()}
        assert [labels(records[session][seq])["id"] for session, seq, _ in acknowledged] == [a[2] for a in acknowledged]
        assert not any("~" in session for session in records)
        for path in daemon.all_records():
            verdict(path)
        daemon.stop()
    finally:
        run("umount", "--lazy", disk)
