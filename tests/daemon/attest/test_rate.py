"""How often a busy record's head goes to a witness."""

import os
import time

from recorderd.daemon.attest.submissions import Submission, TrackedRecord
from recorderd.daemon.attest.witness import WitnessAttester
from recorderd.daemon.store.record import WriteBatch
from recorderd.daemon.tenant import Owner
from recorderd.datadir.layout import DataFolder
from recorderd_format.signing import SigningKey
from recorderd_net.rate_limit import TokenBucket
from tests.support.witness import head_of


async def test_a_call_that_comes_just_as_a_request_is_made_waits_for_the_next_turn(folder):
    attester = WitnessAttester("http://127.0.0.1:1/", DataFolder(folder), print)  # closed before it connects
    key, batch = SigningKey(os.urandom(32)), WriteBatch()
    batch.call = True
    submission = Submission(TrackedRecord("s.jsonl", key, head_of(key), Owner("plugin", 0, None)))
    submission.rate_limit = TokenBucket(0.01, burst=0)
    attester.lines_durable(submission, batch)
    attester.lines_durable(submission, batch)
    await attester.close()
    assert submission.due > time.monotonic() + 50
