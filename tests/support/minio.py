"""A real MinIO of one's own, on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import environment, need, run, wait_for
from tests.support.processes import accepts, free_port

MINIO = Path(os.environ.get("MINIO", "/var/cache/recorderd-minio")) / "bin/minio"
USER, PASSWORD, REGION = "test-user", "test-password", "us-east-1"


class Minio:
    """A context manager. Each `bucket()` is the `s3://` URL of a new, empty one, for a process that has `env`."""

    def __init__(self):
        if not MINIO.exists():
            pytest.skip("needs MINIO, the prefix in which micromamba installed minio-server")
        need("curl")
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        # With no credentials, a client would ask the cloud's metadata address for some.
        self.env = {
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "NO_PROXY": "127.0.0.1",
        }
        self._numbers = itertools.count()

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="rd-minio-"))
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def start(self):
        addresses = "--address", f"127.0.0.1:{self.port}", "--console-address", f"127.0.0.1:{free_port()}"
        env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": self._folder}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        command = MINIO, "server", "--quiet", *addresses, self._folder / "data"
        self.process = subprocess.Popen(command, env=environment(env), stdout=subprocess.DEVNULL)
        wait_for(lambda: self.process.poll() is not None or (accepts(self.port) and self.ask("GET", "")[0] == 200))
        assert self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ask(self, method, path, body=None, headers=()):
        """The status and body of a signed request. A query's names must be in order, each with its `=`."""
        signed = "--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{USER}:{PASSWORD}"
        sent = [f"-H{header}" for header in ("x-amz-content-sha256: UNSIGNED-PAYLOAD", *headers)]
        sent += [] if body is None else ["--data-binary", body]
        url = f"{self.endpoint}/{path.removeprefix('s3://')}"
        done = run("curl", "-s", "--noproxy", "*", "-X", method, *signed, *sent, "-w", "%{http_code}", url)
        return int(done.stdout[-3:]), done.stdout[:-3]

    def bucket(self, *, object_lock=False):
        url = f"s3://bucket{next(self._numbers)}"
        status, said = self.ask("PUT", url, headers=["x-amz-bucket-object-lock-enabled: true"] * object_lock)
        assert status == 200, said
        return url

    def store(self, url):
        """An obstore client, to look at a bucket or change it."""
        from obstore.store import S3Store

        keys = {"access_key_id": USER, "secret_access_key": PASSWORD, "region": REGION}
        return S3Store.from_url(url, endpoint=self.endpoint, client_options={"allow_http": True}, **keys)
