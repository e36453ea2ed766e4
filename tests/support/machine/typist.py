"""`typist.py DIALOGUE COMMAND...` runs a command on a terminal, and prints what it showed.

DIALOGUE is a JSON list of steps: a text to wait for, and then the keys to type. Spaces on the screen are ignored,
since runtimes draw them by moving the cursor.
"""

import json
import os
import pty
import re
import select
import sys
import termios
import time

PATIENCE = 90
ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\))|\s")
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}  # where the cursor is, and what terminal this is


def main():
    child, screen = pty.fork()
    if not child:
        os.execvpe(sys.argv[2], sys.argv[2:], {**os.environ, "TERM": "xterm-256color"})
    termios.tcsetwinsize(screen, (50, 160))
    shown = bytearray()

    def watch(seconds, until=None):
        start, deadline = len(shown), time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and select.select([screen], [], [], left)[0]:
            shown.extend(more := os.read(screen, 65536))
            os.write(screen, b"".join(answer for query, answer in ANSWERS.items() if query in more))
            if until and until.replace(" ", "") in ESCAPES.sub("", shown[start:].decode(errors="replace")):
                return True
        return False

    try:
        for text, *strokes in json.loads(sys.argv[1]):
            if not watch(PATIENCE, text):
                sys.exit(f"never saw {text!r}")
            for keys in strokes:
                watch(0.5)  # or they are taken for a paste
                os.write(screen, keys.encode())
        watch(PATIENCE)
        sys.exit("it did not end")
    except OSError:  # the terminal has closed
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        print(ESCAPES.sub(lambda found: found[0] if found[0].isspace() else " ", shown.decode(errors="replace")))


if __name__ == "__main__":
    main()
