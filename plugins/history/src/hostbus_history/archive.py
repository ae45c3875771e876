"""One workspace's sessions: listing, searching and reading them. The tool, the command and the page all ask here."""

import sqlite3
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from hostbus import Host, Session, ToolError, in_thread, iso_time
from hostbus.strict_json import well_formed

from .entries import Entry
from .index import catch_up
from .periods import ALWAYS, Period
from .screening import HostOf, Screen
from .words import Query

HITS = 10
MAX_HITS = 1000
SESSIONS = 30
PAGE_BYTES = 40_000  # With headings and a closing note, under the 50,000 that a model is shown.
_HEADING_BYTES = 80
_OPENING = 100

_SEARCH = """
    SELECT entry.id FROM history_words(:words) AS words
    CROSS JOIN history_entries AS entry ON entry.id = words.rowid CROSS JOIN sessions ON number = session
    WHERE workspace = :workspace AND at BETWEEN :since AND :until AND session = coalesce(:only, session)
        AND NOT (session = :asker AND at >= :in_mind_since)
    ORDER BY bm25(history_words), at DESC LIMIT :limit
"""
_SESSIONS = """
    SELECT * FROM (
        SELECT id,
            (SELECT max(at) FROM history_entries WHERE session = number AND at BETWEEN ?2 AND ?3) AS last,
            (SELECT id FROM history_entries WHERE session = number AND kind != 'summary' ORDER BY at, id) AS opening
        FROM sessions WHERE workspace = ?1
    ) WHERE last IS NOT NULL ORDER BY last DESC LIMIT ?4 OFFSET ?5
"""
_IN_ORDER = """
    SELECT at, id FROM history_entries
    WHERE session = ? AND (at, id) >= (?, ?) AND at <= ? AND kind != 'summary' ORDER BY at, id LIMIT 200
"""


@attrs.frozen(kw_only=True)
class Listed:
    session: str
    last_at: str
    opening: str


@attrs.frozen
class Page[T]:
    """`next` has the arguments to change for the page after this one, if there is one."""

    items: list[T]
    next: dict[str, int] | None = None


@attrs.frozen
class Archive:
    host: Host
    workspace: Path
    screen: Screen

    @classmethod
    async def open(cls, host: Host, workspace: Path, host_of: HostOf | None = None) -> Archive:
        """With *host_of*, each entry passes the policies of its own preset as well as those of *host*."""
        await catch_up(host.store)
        return cls(host, workspace, Screen(host, host_of))

    def session(self, session_id: str) -> Session:
        """Another workspace's session gets the same answer as one that does not exist."""
        sql = "SELECT * FROM sessions WHERE id = ? AND workspace = ?"
        if rows := self.host.store.read(sql, well_formed(session_id), self._folder):
            return Session(self.host, rows[0])
        raise ToolError("NOT_FOUND", f"This workspace has no session {session_id[:128]!r}. List its sessions first.")

    @property
    def _folder(self) -> str:
        return well_formed(str(self.workspace))

    async def sessions(self, during: Period = ALWAYS, offset: int = 0) -> Page[Listed]:
        """The most recently used first."""
        rows, listed = self.host.store.read(_SESSIONS, self._folder, *during, SESSIONS + 1, offset), []
        for name, last, opening in rows[:SESSIONS]:
            if shown := await self.screen.show(opening):
                text = " ".join(shown[0].text[: _OPENING * 10].split())
                text = text[:_OPENING] + "…" * (len(text) > _OPENING)
                listed.append(Listed(session=name, last_at=iso_time(last), opening=text))
        return Page(listed, {"offset": offset + SESSIONS} if len(rows) > SESSIONS else None)

    async def search(
        self, words: str, only: str | None = None, during: Period = ALWAYS, offset: int = 0, asker: int = 0
    ) -> Page[Entry]:
        """The best hits first. What the model of the session numbered *asker* still has in its context is left out."""
        query, hits = Query.parse(words), list[Entry]()
        compacted = "SELECT coalesce(max(at), 0) FROM messages WHERE session = ? AND kind = 'summary'"
        candidates = await self._ranked(
            words=query.expression,
            workspace=self._folder,
            since=during[0],
            until=during[1],
            only=self.session(only).number if only else None,
            asker=asker,
            in_mind_since=self.host.store.read(compacted, asker)[0][0],
            limit=MAX_HITS,
        )
        following = None
        async with aclosing(self._still_matching(candidates, query, offset)) as matching:
            async for entry in matching:
                if len(hits) == HITS:
                    following = {"offset": offset + HITS}
                    break
                hits.append(entry)
        snippets = await in_thread(partial(query.snippets, [hit.text for hit in hits]))
        return Page([attrs.evolve(hit, text=text) for hit, text in zip(hits, snippets, strict=True)], following)

    async def _ranked(self, **parameters: Any) -> list[int]:
        """Ranking a common word takes long enough to hold up other calls, so it gets a thread and a connection."""
        store = self.host.store

        def rank(db: sqlite3.Connection) -> list[int]:
            return [entry for (entry,) in db.execute(_SEARCH, parameters)]

        def rank_apart(path: Path) -> list[int]:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
                return rank(db)

        return await in_thread(partial(rank_apart, store.path)) if store.path else store.look(rank)

    async def _still_matching(self, candidates: list[int], query: Query, skip: int) -> AsyncGenerator[Entry]:
        """A hit on words that a policy takes out is dropped and not counted, or it would confirm a guess at them."""
        for candidate in candidates:
            if not (shown := await self.screen.show(candidate)):
                continue
            entry, changed = shown
            if changed and not await in_thread(partial(query.matches, entry.text)):
                continue
            if (skip := skip - 1) < 0:
                yield entry

    async def read(
        self, session_id: str, entry: int | None = None, offset: int = 0, during: Period = ALWAYS
    ) -> Page[Entry]:
        """A page of the session, from character *offset* of *entry*. A long entry goes over several pages."""
        items, room = list[Entry](), PAGE_BYTES
        async with aclosing(self.entries(self.session(session_id), entry, during)) as entries:
            async for each in entries:
                rest = each.text[offset : offset + PAGE_BYTES]
                fits = rest.encode()[: max(0, room := room - _HEADING_BYTES)].decode(errors="ignore")
                is_whole = room >= 0 and offset + len(fits) >= len(each.text)
                if items and not is_whole:
                    return Page(items, {"entry": each.entry, "offset": 0})
                items.append(attrs.evolve(each, text=fits))
                if not is_whole:
                    return Page(items, {"entry": each.entry, "offset": offset + len(fits)})
                room, offset = room - len(fits.encode()), 0
        return Page(items)

    async def entries(self, session: Session, start: int | None, during: Period = ALWAYS) -> AsyncGenerator[Entry]:
        """The session's original entries in order, from the one whose id is *start*."""
        store, place = self.host.store, (during[0], 0)
        if start:
            sql = "SELECT at, id FROM history_entries WHERE id = ? AND session = ?"
            if not (found := store.read(sql, start, session.number)):
                raise ToolError(
                    "NOT_FOUND", f"The session {session.id} has no entry {start}. Use one that a hit names."
                )
            place = max(place, tuple(found[0]))
        while rows := store.read(_IN_ORDER, session.number, *place, during[1]):
            for _, entry_id in rows:
                if shown := await self.screen.show(entry_id):
                    yield shown[0]
            place = rows[-1]["at"], rows[-1]["id"] + 1

    async def summaries(self, session: Session) -> list[Entry]:
        sql = "SELECT id FROM history_entries WHERE session = ? AND kind = 'summary' ORDER BY at, id"
        shown = [await self.screen.show(entry) for (entry,) in self.host.store.read(sql, session.number)]
        return [each[0] for each in shown if each]
