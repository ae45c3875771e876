"""Waiting for a request that another process on the same store runs."""

import asyncio
from functools import partial

from hostbus import Call, Progress

from . import records
from .pool import POLL_SECONDS, Pool
from .records import Record


async def watch(pool: Pool, call: Call, record: Record, *, to_end: bool) -> None:
    """Poll until the request ends, loses its owner or, unless *to_end*, goes to the background."""
    store = pool.host.store
    guest = (record.number, store.owners.mine)
    pause, shown = 0.001, None
    try:
        await store.write(partial(records.add_guest, guest=guest))
        while not (record.ended or pool.is_orphan(record) or (record.background and not to_end)):
            if record.progress is not None and shown != (record.progress, record.progress_text):
                shown = (record.progress, record.progress_text)
                pool.host.observers.emit(Progress(call, record.id, *shown))
            await asyncio.sleep(pause := min(2 * pause, POLL_SECONDS))
            pool.refuse_if_closed()
            latest = await pool.find(call.session, record.id)
            if latest is None or record.key in pool.runs:
                return
            record = latest
    finally:
        if pool.callers.count(record) <= 1:
            store.write_soon(partial(records.drop_guest, guest=guest))
