"""The page of nodes, through a real console."""

import json
import socket

from hostbus_web.testing import serve_console


def preset_in(home):
    path = home / "p.yaml"
    path.write_text(
        json.dumps({"extends": "coding", "plugins": {"remote": {"routes": {"bash": "big"}, "nodes": ["gone"]}}})
    )
    return path


async def test_it_lists_workers_absent_nodes_and_routes(
    big, server, no_temporal_settings, monkeypatch, hostbus_home, tmp_path
):
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)

    async with serve_console(preset_in(hostbus_home), tmp_path) as console:
        text = await console.text("/nodes")

    assert "online big/" in text
    assert str(big.root) in text
    assert ("offline gone" in text, "offline big" in text) == (True, False)
    assert "Handler Runs on bash big" in text


async def test_without_temporal_it_says_what_to_check(
    installed, no_temporal_settings, monkeypatch, hostbus_home, tmp_path
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{closed.getsockname()[1]}")
        async with serve_console(preset_in(hostbus_home), tmp_path) as console:
            text = await console.text("/nodes")

    assert "Check the server, any tunnel and TEMPORAL_ADDRESS" in text
    assert "Handler Runs on bash big" in text
