import asyncio
import ssl
import subprocess
from contextlib import suppress

import pytest

from hostbus import ConfigError
from hostbus.testing import require_program
lazy from hostbus_remote.connection import configuration
lazy from hostbus_remote.link import Link
lazy from hostbus_remote.messages import ROSTER_QUEUE

from .machines import answer_of
from .temporal_server import Server


@pytest.fixture
def configured(installed, no_temporal_settings, monkeypatch):
    """The settings that these variables give. Reading them sends nothing."""

    def read(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"TEMPORAL_{name.upper()}", value)
        return configuration()

    return read


@pytest.mark.parametrize("address", ["localhost:7233", "LOCALHOST:1", "127.0.0.2:7233", "[::1]:7233"])
def test_loopback_needs_no_tls(configured, address):
    assert "tls" not in configured(address=address)


@pytest.mark.parametrize("address", ["192.0.2.1:7233", "localhost.invalid:7233", "[2001:db8::1]:7233"])
def test_beyond_loopback_tls_is_needed_unless_it_is_turned_off(configured, address):
    with pytest.raises(ConfigError, match="needs TLS"):
        configured(address=address)
    assert configured(api_key="key")["tls"]
    assert configured(tls="false")["tls"] is False


@pytest.mark.parametrize("address", ["localhost", "localhost:x", "http://localhost:7233", "localhost:1/path"])
def test_a_malformed_address_is_named(configured, address):
    with pytest.raises(ConfigError, match="TEMPORAL_ADDRESS"):
        configured(address=address)


async def test_tls_with_a_private_authority(big, server, machine, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    options += " -addext basicConstraints=CA:FALSE"
    making = [require_program("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(making, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])

    async def pour(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*server.address.split(":"))
        await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as front:
        host = machine(f"127.0.0.1:{front.sockets[0].getsockname()[1]}", remote={"routes": {"repeat": "big"}})
        host.env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"] = str(certificate)
        answer = await asyncio.to_thread(answer_of, host.call("repeat", {"text": "a", "times": 2}, "k"))

    assert answer["value"] == "aa"


def test_a_server_without_standalone_activities_is_not_taken_for_an_absent_worker(installed, machine, tmp_path):
    with Server(tmp_path, settings=["activity.enableStandalone=false"]) as server:
        machine(server.address).serve("big").wait_until_serving()
        host = machine(server.address, remote={"routes": {"repeat": "big"}, "absent_seconds": 5})

        error = answer_of(host.call("repeat", {"text": "a", "times": 2}, "k"))["error"]

    assert error["code"] == "TEMPORAL_UNAVAILABLE"
    assert "standalone" in error["message"].lower()


async def test_every_worker_is_listed_whichever_partition_it_polls(
    installed, no_temporal_settings, tmp_path, monkeypatch
):
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
    from temporalio.client import Client

    names = [f"n/{number:02}" for number in range(20)]
    with Server(tmp_path) as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        poll = (await Client.connect(server.address)).workflow_service.poll_activity_task_queue
        place = {"namespace": "default", "task_queue": TaskQueue(name=ROSTER_QUEUE)}
        polls = [asyncio.create_task(poll(PollActivityTaskQueueRequest(identity=name, **place))) for name in names]
        link = Link()
        try:
            async with asyncio.timeout(20):
                while await link.workers() != names:
                    await asyncio.sleep(0.1)
        finally:
            for each in polls:
                each.cancel()
