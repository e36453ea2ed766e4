"""Runs in the guest: takes one shell script a line from the second serial port, and answers with what it did."""

import json
import subprocess
import tempfile
import tty


def main():
    with open("/dev/ttyS1", "rb") as scripts, open("/dev/ttyS1", "w", buffering=1) as answers:
        tty.setraw(scripts)
        print(json.dumps("ready"), file=answers)
        for line in scripts:
            # Files and not pipes, which a command left in the background would keep open.
            with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
                command = "bash", "-euo", "pipefail", "-c", json.loads(line)
                status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
                out.seek(0)
                err.seek(0)
                print(
                    json.dumps([status, *(file.read().decode(errors="replace") for file in (out, err))]), file=answers
                )


if __name__ == "__main__":
    main()
