"""Reaching Temporal as its own tools do, but never in the clear by accident."""

import ipaddress
from functools import cache
from urllib.parse import urlsplit

from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, PayloadLimitsConfig

from hostbus import ConfigError, describe

DEFAULT_ADDRESS = "127.0.0.1:7233"


def configuration() -> ClientConnectConfig:
    """From the TEMPORAL_ variables and Temporal's configuration file. It sends nothing."""
    try:
        config = ClientConfig.load_client_connect_config()
        address = config.setdefault("target_host", DEFAULT_ADDRESS)
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.netloc != address:
            raise ValueError(f"the address {address!r} is not HOST:PORT")
    except (RuntimeError, ValueError, OSError) as error:
        raise ConfigError(f"Temporal's settings, such as TEMPORAL_ADDRESS, are unusable: {describe(error)}") from error
    if config.get("tls") is None and not _is_loopback(parts.hostname):
        raise ConfigError(
            f"{address} is beyond loopback, so it needs TLS. Set TEMPORAL_TLS=true, or reach it through an SSH tunnel. "
            "TEMPORAL_TLS=false sends commands and results in the clear."
        )
    return config


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Unreachable(Exception):
    """Temporal itself gave no answer, or refused."""


@cache
def _silent_runtime() -> Runtime:
    return Runtime(telemetry=TelemetryConfig(logging=None))


async def connect(config: ClientConnectConfig, *, logs: bool = False) -> Client:
    """The SDK's own *logs* go to stdout, where they would spoil a caller's JSON or protocol."""
    options = {
        "runtime": None if logs else _silent_runtime(),
        "grpc_compression": GrpcCompression.NONE,  # Artifacts are mostly compressed already.
        "payload_limits": PayloadLimitsConfig(payloads_warn_size=0),
    }
    try:
        return await Client.connect(**config, **options)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise Unreachable(str(error)) from error
