"""What the three adapters share: a call that runs once for each step of an agent."""

import hashlib
import json

import hostbus


async def call_once(session: hostbus.Session, tool: str, arguments: object, *step: object) -> str:
    """The result as text for a model. *step* is what a replay repeats and any other step does not."""
    # A digest, since a key has at most 128 plain characters and a gateway's call ids can be anything.
    key = hashlib.sha256(json.dumps([tool, arguments, *step], sort_keys=True, default=repr).encode()).hexdigest()
    result = await session.call(tool, arguments, key=key)
    return hostbus.excerpt(result, key, can_read_on=False)


def find_tool(session: hostbus.Session, name: str) -> hostbus.Tool:
    if tool := session.host.tools.get(name):
        return tool
    raise session.host.tools.refusal(name)


def model_name(name: str) -> str:
    """Providers refuse the dots and colons that a handler's name may have."""
    return name.replace(".", "_").replace(":", "_")
