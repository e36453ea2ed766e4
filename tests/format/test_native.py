import sys

from tests.support import ROOT, run

# In a process of its own, which starts on CPython's hash and goes over to OpenSSL's part of the way through.
AGREEMENT = """
import random, sys
from recorderd_format.native import hmac_sha256, sha256
chance = random.Random(1)
sizes = [0, 1, 55, 56, 64, 65, 1000, 600_000]
cases = [(chance.randbytes(key), chance.randbytes(size)) for size in sizes + sizes for key in (0, 32, 64, 65)]
ours = [(hmac_sha256(key, text), sha256(key, text).digest(), "_hashlib" in sys.modules) for key, text in cases]
import hashlib, hmac
assert [each[:2] for each in ours] == [(hmac.digest(k, t, "sha256"), hashlib.sha256(k + t).digest()) for k, t in cases]
print(ours[0][2], ours[-1][2])
"""


def test_both_hashes_agree_with_the_standard_library():
    done = run(sys.executable, "-S", "-c", AGREEMENT, env={"PYTHONPATH": ROOT / "format"})
    assert done.stdout == "False True\n", done.stderr
