import asyncio
from unittest.mock import Mock

import pytest
from structlog.testing import capture_logs

from recorderd.control import Control
from recorderd.daemon.control_server import ControlServer
from recorderd_format import limits
from recorderd_format.errors import BadData


@pytest.mark.parametrize("fault", [KeyError, ValueError])
async def test_a_fault_of_the_daemon_is_logged_and_answered_as_one(folder, fault):
    server = ControlServer(Mock(), Mock(listing=Mock(side_effect=fault)), guarded_by_mode=True)
    async with await asyncio.get_running_loop().create_unix_server(server.protocol, folder / "control.sock"):
        with capture_logs() as logged, pytest.raises(BadData, match=f"the daemon failed with {fault.__name__}"):
            await asyncio.to_thread(Control(folder / "control.sock").sandboxes)
    assert [entry["event"] for entry in logged] == ["a control request failed"]


async def test_a_request_that_is_too_long_is_refused_with_the_limit(folder):
    server = ControlServer(Mock(), Mock(), guarded_by_mode=True)
    async with await asyncio.get_running_loop().create_unix_server(server.protocol, folder / "control.sock"):
        reader, writer = await asyncio.open_unix_connection(folder / "control.sock")
        writer.write(b" " * (2 * limits.POLICY_BYTES + 1))
        assert b"a request is at most" in await reader.readline()
        writer.close()
