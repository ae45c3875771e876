"""The host that the cases are timed on: default durability, validation, three policy hooks and the log."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from measuring import IN_FLIGHT

import hostbus
from hostbus_bus import Handler, handler

HOSTBUS = str(Path(sys.executable).with_name("hostbus"))
QUICK_CALL = ("call", "test", "delayMs=0", "fail=false", "--preset=xiaohe")


class Rule:
    @hostbus.hookimpl
    async def hostbus_pre_execute(self, call: hostbus.Call) -> hostbus.Deny | None:
        return hostbus.Deny("no") if call.tool == "forbidden" else None


class Offers:
    def __init__(self, offers: tuple[hostbus.Tool | Handler, ...]) -> None:
        self._offers = offers

    @hostbus.hookimpl
    def hostbus_register_tools(self) -> list[hostbus.Tool]:
        return [offer for offer in self._offers if isinstance(offer, hostbus.Tool)]

    @hostbus.hookimpl
    def hostbus_register_handlers(self) -> list[Handler]:
        return [offer for offer in self._offers if isinstance(offer, Handler)]


@asynccontextmanager
async def session_with(
    *offers: hostbus.Tool | Handler, rule: type = Rule, **preset: Any
) -> AsyncIterator[hostbus.Session]:
    if not Path("preset.yaml").exists():
        Path("preset.yaml").write_text(json.dumps({"plugins": {"bus": True}, "turn_limit": 100_000} | preset))
    async with hostbus.open_host("./preset.yaml", plugins=[Offers(offers), rule(), rule(), rule()]) as host:
        yield await host.session("benchmark")


@handler
async def nothing(number: int) -> int:
    return number


async def fill(session: hostbus.Session, numbers: range) -> None:
    """Store finished requests, under keys that lie among those which are timed."""
    remaining = iter(numbers)

    async def lane() -> None:
        for number in remaining:
            assert (await session.call("nothing", {"number": number}, key=f"key{number}-old")).value == number

    await asyncio.gather(*(lane() for _ in range(4 * IN_FLIGHT)))
