"""A search of 100,000 messages through the `history` tool, beside a raw FTS5 query of the same text."""

import itertools
import random
import sqlite3
import time

from hosts import session_with
from measuring import Figures, median_microseconds

import hostbus
from hostbus import delete_session
from hostbus.strict_json import dumps

MESSAGES = 100_000
SESSIONS = 1000
QUERIES = {"rare": "needle", "common": "word5", "chinese": "数据"}
RAW = "SELECT rowid, snippet(texts, 0, '', '', '…', 32) FROM texts(?) ORDER BY rank LIMIT 10"


def texts() -> list[str]:
    """Forty words each, by Zipf's law. One message in 10,000 has `needle`, and one in 100 is partly Chinese."""
    draw, words = random.Random(0), [f"word{rank}" for rank in range(1, 20_001)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    return [
        " ".join(draw.choices(words, cum_weights=weights, k=40))
        + " needle" * (number % 10_000 == 0)
        + " 迁移数据库之前先备份" * (number % 100 == 1)
        for number in range(MESSAGES)
    ]


async def log(host: hostbus.Host, messages: list[str]) -> None:
    for number, batch in enumerate(itertools.batched(messages, MESSAGES // SESSIONS, strict=True)):
        session = await host.session(f"past-{number}")
        for text in batch:
            session.log.add_message("prompt", dumps({"text": text}))
    await host.store.flush()


def raw_index(messages: list[str]) -> sqlite3.Connection:
    """FTS5 cannot find a Chinese word in a sentence, so it is given that text with spaces."""
    db = sqlite3.connect("raw.sqlite3")
    with db:
        db.execute("CREATE VIRTUAL TABLE texts USING fts5(text)")
        db.executemany("INSERT INTO texts VALUES (?)", ((text.replace("数据", " 数据 "),) for text in messages))
    return db


async def compare(session: hostbus.Session, raw: sqlite3.Connection, name: str, query: str) -> Figures:
    async def ours(_: int) -> None:
        assert (await session.call("history", {"query": query})).value.count("[session past-") == 10

    async def peer(_: int) -> None:
        assert len(raw.execute(RAW, (query,)).fetchall()) == 10

    return {
        name: await median_microseconds(ours, at_least=10),
        f"{name} peer": await median_microseconds(peer, at_least=10),
    }


async def searches() -> Figures:
    messages = texts()
    async with session_with(plugins={"bus": True, "history": True}) as session:
        await log(session.host, messages)
        begun = time.perf_counter()
        assert (await session.call("history")).ok
        indexed = time.perf_counter()
        raw = raw_index(messages)
        figures = {"index": (indexed - begun) * 1e6, "index peer": (time.perf_counter() - indexed) * 1e6}
        for name, query in QUERIES.items():
            figures |= await compare(session, raw, name, query)
        begun = time.perf_counter()
        await delete_session(session.host.store, "past-1")
        return figures | {"delete": (time.perf_counter() - begun) * 1e6}
