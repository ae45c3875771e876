"""Names that the host has yet to make public."""

from typing import Any

from hostbus import Store
from hostbus.commands.sessions import _summary as session_summary
from hostbus.commands.setup import _known_presets as known_presets
from hostbus.commands.work import _presets_with_work as presets_with_work
from hostbus.presets import load_preset

__all__ = ["known_presets", "load_preset", "presets_with_work", "session_summary", "session_usage"]


def session_usage(store: Store, number: int) -> dict[str, Any]:
    sql = """SELECT key, sum(value) FROM messages, json_each(data, '$.usage')
             WHERE session = ? AND kind IN ('reply', 'summary') GROUP BY key"""
    return dict(map(tuple, store.read(sql, number)))
