"""A witness and an authority on loopback, and the strict check against them."""

from tests.support import recorderd
from tests.support.authority import AuthorityServer
from tests.support.witness import Witness


class Attested:
    def __init__(self, processes, folder):
        self.witness = Witness(processes, folder / "witness")
        self.authority = AuthorityServer(processes, folder / "authority")
        self.env = {"HIVE_WITNESS_URL": self.witness.url, "HIVE_TSA_URL": self.authority.url}

    def strict(self, *records, key):
        pins = "--key", key, "--witness-key", self.witness.key, "--ca-file", self.authority.root_pem
        asking = "--ask-witness", self.witness.url
        return recorderd("verify", *records, "--strict", *pins, *asking, env={"HIVE_WITNESS_TOKEN": self.witness.token})

    def assert_strict(self, *records, key):
        done = self.strict(*records, key=key)
        assert done.returncode == 0, done.stdout + done.stderr
