"""`python watch.py SPOOL SETUP COMMAND…` observes a command with no daemon, so that all stays in the spool."""

import json
import os
import signal
import sys

from recorderd_boundary.launch import Channels, ObservedCommand, ObservedProcess
from recorderd_boundary.observer import Setup
from recorderd_format.observations import Surroundings, Welcome

spool, given, *argv = sys.argv[1:]
options = json.loads(given)
policy = {"paths": ["**"], "boundary": options.get("boundary", {})}
setup = Setup(
    Welcome("test", policy, Surroundings(root=options["root"])),
    starts_at=options["starts_at"].encode() if "starts_at" in options else None,
)
before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
channels = Channels(None, os.open(spool, os.O_RDWR | os.O_CREAT | os.O_TRUNC), 2)
process = ObservedProcess(
    ObservedCommand(argv, os.environ, before), setup, channels, lambda text: print(text, file=sys.stderr)
)
while process.poll() is None:
    signal.sigtimedwait({signal.SIGCHLD}, 0.5)
process.finish()
sys.exit(process.returncode)
