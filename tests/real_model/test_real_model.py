"""A real model calls a handler on the bus and answers with its result. This proves the wire, not good judgement."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

import hostbus
from hostbus_bus import handler
from real_model import parts

STARTUP_SECONDS = 120


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Run llama.cpp on loopback."""
    program = parts.find_server()
    if not (program and parts.WEIGHTS.exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no real model: run `tests/real_model/run --setup`")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [program, "--model", parts.WEIGHTS, "--offline", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--chat-template-file", parts.HERE / "chatml_tools.jinja", "--ctx-size", "2048"]
    # Reusing a prompt's cache changes the rounding, and so could change the reply.
    command += ["--parallel", "1", "--seed", "1", "--no-cache-prompt"]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            if not _becomes_ready(server, url):
                pytest.fail(f"llama-server did not start:\n{log.read_text()[-3000:]}")
            yield url
        finally:
            server.kill()


def _becomes_ready(server, url):
    deadline = time.monotonic() + STARTUP_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(f"{url}/health", trust_env=False).is_success:
                return True
        time.sleep(0.1)
    return False


class Weather:
    def __init__(self, degrees):
        self.degrees = degrees
        self.asked = []

    @hostbus.hookimpl
    def hostbus_register_handlers(self):
        @handler
        async def get_weather(city: str) -> str:
            """Get the current temperature in a city."""
            self.asked.append(city)
            return f"It is {self.degrees} degrees in {city}."

        return [get_weather]


@pytest.mark.parametrize(("provider", "degrees"), [("openai", 37), ("anthropic", 14)])
async def test_real_model_calls_a_handler_and_answers_with_its_result(
    provider, degrees, address, monkeypatch, tmp_path
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", f"{address}/v1" if provider == "openai" else address)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "none")
    plugins = {"bus": True, provider: {"max_tokens": 80, "extra_body": {"temperature": 0}}}
    preset = tmp_path / "weather.yaml"
    preset.write_text(json.dumps({"plugins": plugins, "tools": {"allow": ["get_weather"]}, "turn_limit": 3}))
    weather = Weather(degrees)

    async with hostbus.open_host(preset, home=tmp_path / "home", workspace=tmp_path, plugins=[weather]) as host:
        session = await host.session()
        answer = await session.run("What is the weather in Paris? Use the get_weather tool.", model=f"{provider}:smol")

    assert weather.asked == ["Paris"]
    assert str(degrees) in answer.text
    assert answer.usage.requests == 2
    assert answer.usage.input_tokens > answer.usage.output_tokens > 0
