"""What many tests share: plugins made on the spot, bus messages, and a handler that a test steps through."""

import asyncio
import itertools
import types
from collections import defaultdict

import hostbus
from hostbus_bus import Context, Handler, handler

_message_ids = itertools.count()


def plugin(*offers, name="trial", **hooks):
    """A plugin with these tools and handlers, and a hook `hostbus_X` for each keyword X."""
    module = types.ModuleType(name)
    if tools := [offer for offer in offers if not isinstance(offer, Handler)]:
        hooks["register_tools"] = lambda: tools
    if handlers := [offer for offer in offers if isinstance(offer, Handler)]:
        hooks["register_handlers"] = lambda: handlers
    for hook, function in hooks.items():
        setattr(module, f"hostbus_{hook}", hostbus.hookimpl(function))
    return module


def bus_preset(**limits):
    return {"plugins": {"bus": limits or True, "handler-test": True}}


def message(kind, request_id, payload=None, message_id=None):
    message_id = message_id or f"m{next(_message_ids)}"
    return {
        "protocolVersion": 1,
        "messageId": message_id,
        "requestId": request_id,
        "type": kind,
        "payload": payload or {},
    }


def request(request_id, name="gated", message_id=None, **arguments):
    arguments = arguments or ({"name": request_id} if name == "gated" else {})
    return message("request", request_id, {"handler": name, "input": arguments}, message_id)


async def send(session, body):
    return await session.call("execution_bus", body)


async def ask(session, kind, request_id):
    """The snapshot that a control message gets."""
    result = await send(session, message(kind, request_id))
    assert result.ok, result
    return result.value


def code(result):
    return result.error and result.error.code


class Gates:
    """The handler `gated` notes its start and waits for `open`."""

    def __init__(self, **traits):
        self.started = []
        self.contexts = {}
        self._entered = defaultdict(asyncio.Event)
        self._opened = defaultdict(asyncio.Event)

        async def gated(ctx: Context, name: str) -> str:
            self.started.append(name)
            self.contexts[name] = ctx
            self._entered[name].set()
            await self._opened[name].wait()
            return f"{name} done"

        self.handler = handler(**traits)(gated)
        self.plugin = plugin(self.handler, name="gates")

    def open(self, *names):
        for name in names:
            self._opened[name].set()

    async def entered(self, name):
        await asyncio.wait_for(self._entered[name].wait(), 30)
