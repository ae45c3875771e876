import os
import types

import pytest

import hostbus
from hostbus_bus import handler

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGSMITH_TRACING_V2": "false"}


@pytest.fixture
def deployed():
    return []


@pytest.fixture
def start_host(open_session, deployed):
    """Each call opens another host on the same store and session, as a restarted program would."""

    @handler(name="site.deploy")
    async def deploy(target: str) -> str:
        """Deploy the site."""
        deployed.append(target)
        return f"release {len(deployed)}"

    site = types.ModuleType("site")
    site.hostbus_register_handlers = hostbus.hookimpl(lambda: [deploy])
    return lambda: open_session({"plugins": {"bus": True}}, plugins=[site], session="nightly")


@pytest.fixture
def call_id():
    """As from a gateway that gives every call the same id, and one that could not be a key."""
    return "call 0/é" * 20
