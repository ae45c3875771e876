"""`hostbus mcp`."""

import math
import os
from contextlib import closing

import click

from hostbus import ConfigError, open_host
from hostbus_terminal import claim_standard_streams, command, preset_option

from .exchange import Elicitation
from .gateway import Gateway
from .plugin import job_list
from .server import build_server
from .stdio import serve_stdio
lazy from .http import serve_http


@command()
@preset_option
@click.option(
    "--wait", type=float, metavar="SECONDS", help="When a call returns a job id. By default it suits the client."
)
@click.option("--workspace", metavar="FOLDER", help="The workspace, if not the current folder.")
@click.option("--http", "port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve HTTP, with a token.")
@click.option("--bind", metavar="ADDRESS", help="The address for --http, if not 127.0.0.1.")
async def mcp(
    preset: str | None, wait: float | None, workspace: str | None, port: int | None, bind: str | None
) -> None:
    """Serve a preset's tools to an MCP client.

    The default preset is `mcp`. Jobs belong to the workspace, and outlive the connection.
    """
    if wait is not None and (math.isnan(wait) or wait < 0):
        raise ConfigError("--wait takes a number of seconds, 0 or more.")
    if bind is not None and (port is None or not bind):
        raise ConfigError("--bind takes an address, and goes with --http PORT.")
    if port is None and os.isatty(0):
        raise ConfigError("An MCP client starts `hostbus mcp`: add it to your client's servers, or use --http PORT.")
    streams = claim_standard_streams() if port is None else None
    async with open_host(preset or "mcp", workspace=workspace, plugins=[Elicitation()]) as host:
        with closing(Gateway(await host.workspace_session())) as gateway:
            if gateway.bus and "mcp" not in host.preset.settings.plugins and not host.tools.registered(job_list.name):
                host.tools.add(job_list)  # For a preset that was not written with MCP in mind.
            server = build_server(gateway, wait)
            if streams:
                await serve_stdio(server, *streams)
                await gateway.finish_fragile_work()
            else:
                await serve_http(server, bind or "127.0.0.1", port or 0, host.home)
