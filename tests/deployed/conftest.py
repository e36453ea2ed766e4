import shutil
import tempfile
from pathlib import Path

import pytest

from tests.deploy.conftest import own_network  # noqa: F401
from tests.deployed import base, manual
from tests.deployed.engine import Engine
from tests.support.authority import AuthorityServer
from tests.support.processes import Processes

pytest.register_assert_rewrite("tests.deployed.outcomes")

# Takes the name of the Dockerfile's own base, so that file is built as it is.
STAND_IN = """
FROM debian
COPY wheels /wheels
RUN ln -s /usr/bin/python3 /usr/local/bin/python
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
"""


@pytest.fixture(scope="session")
def builder():
    """An engine that has built both images, from its folder `checkout`."""
    with tempfile.TemporaryDirectory(prefix="rd-images-") as temporary:
        with Processes() as processes:
            engine = Engine(processes, Path(temporary, "engine"))
            engine.run("sh", "-c", 'tar -c -C "$0" . | podman import - debian', base.base())
            shutil.copytree(base.dependencies(), engine.folder / "base/wheels")
            (engine.folder / "base/Dockerfile").write_text(STAND_IN)
            dockerfile = base.copy_checkout(engine.folder / "checkout") / "deploy/Dockerfile"
            (name,) = {line.split()[1] for line in dockerfile.read_text().splitlines() if line.startswith("FROM ")}
            engine.podman("build", "--tag", name, "base")
            engine.run("sh", "-ec", f'docker() {{ podman "$@"; }}; cd checkout\n{manual.commands("docker build -f")}')
        yield engine


@pytest.fixture
def engine(builder, own_network, processes, folder):  # noqa: F811
    return Engine(processes, folder / "engine", builder)


@pytest.fixture
def authority(own_network, processes, folder):  # noqa: F811
    return AuthorityServer(processes, folder / "tsa")
