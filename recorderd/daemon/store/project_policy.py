"""The admission under which a session starts: its socket's, or the project's own where the daemon is the user's."""

import json
import os
from contextlib import suppress

import structlog

from recorderd.daemon.config import read_admission
from recorderd.daemon.tenant import Sender
from recorderd.datadir.layout import DataFolder
from recorderd_durable import files
from recorderd_format.admission import Admission
from recorderd_format.errors import BadData
from recorderd_format.native import sha256

log = structlog.get_logger()

BAD_POLICY = Admission.parse(b"{}")  # allows nothing; stands in for a policy that cannot be read


def from_client(sender: Sender) -> bool:
    return sender.tenant.takes_policies and not sender.tenant.admission and sender.owner.uid == os.geteuid()


def choose(folder: DataFolder, sender: Sender, policy: str | None) -> Admission | None:
    if not policy or not from_client(sender):
        return sender.tenant.admission
    complaint = folder.bad_policies / f"{sha256(policy.encode()).hexdigest()[:16]}.json"  # `doctor` reads these
    try:
        admission = read_admission(policy, wait=False)
    except BadData as error:
        log.warning("every call of this session will count as outside", cause=str(error))
        with suppress(OSError):
            files.make_dir(folder.bad_policies)
            files.replace(complaint, json.dumps({"policy": policy, "error": str(error)}).encode())
        # With no admission at all, the record would pass as if nothing had been asked for.
        return BAD_POLICY
    complaint.unlink(missing_ok=True)
    return admission
