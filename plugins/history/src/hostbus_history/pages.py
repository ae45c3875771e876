"""The console's page: a search, its hits, and a session in pages."""

from functools import partial
from pathlib import Path

from hostbus import ToolError
from hostbus_web import (
    Badge,
    Block,
    Card,
    Code,
    Details,
    Field,
    Form,
    Inline,
    Link,
    Message,
    Moment,
    Notice,
    Page,
    Table,
    Text,
    Visit,
)

from .archive import Archive
from .entries import Entry
from .periods import period

_NAME = "history"


async def _view(visit: Visit) -> list[Block]:
    workspace, sql = _workspace(visit), "SELECT workspace FROM sessions GROUP BY 1 ORDER BY max(number) DESC LIMIT 100"
    workspaces = list(dict.fromkeys([workspace, *(each for (each,) in visit.store.read(sql))]))
    fields = [
        Field("query", "Words", visit.get("query")),
        Field("session", "Session", visit.get("session")),
        Field("since", "Since", visit.get("since"), kind="date"),
        Field("until", "Until", visit.get("until"), kind="date"),
        Field("workspace", "Workspace", workspace, choices=workspaces),
    ]
    try:
        blocks, following = await _results(visit, Path(workspace))
    except ToolError as error:  # The form stays, so that the mistake can be mended.
        blocks, following = [Notice(error.message)], None
    if following:
        blocks.append(Text(Link("Next page", _NAME, {**{each.name: each.value for each in fields}, **following})))
    return [Form("Search", fields), *blocks]


def _workspace(visit: Visit) -> str:
    """That of the session that is named, or else the chosen one, or else the console's."""
    named = visit.store.read("SELECT workspace FROM sessions WHERE id = ?", visit.get("session"))
    return str(named[0][0]) if named else visit.get("workspace", str(visit.host.workspace))


async def _results(visit: Visit, workspace: Path) -> tuple[list[Block], dict[str, int] | None]:
    during, offset = period(visit.get("since"), visit.get("until")), visit.number("offset")
    archive = await Archive.open(visit.host, workspace, partial(visit.reading_host, workspace=workspace))
    query, session = visit.get("query").strip(), visit.get("session")
    rows: list[list[Inline]]
    if query:
        hits = await archive.search(query, session, during, offset)
        rows = [[_link(each.session, each), Moment(each.at), Badge(each.kind), each.text] for each in hits.items]
        return [Table(["Session", "When", "Kind", "Text"], rows, "Nothing matches. Every word must occur.")], hits.next
    if session:
        page = await archive.read(session, visit.number("entry"), offset, during)
        blocks: list[Block] = [Text(Link("From the start", _NAME, {"session": session}))] * bool(visit.get("entry"))
        if summaries := await archive.summaries(archive.session(session)):
            shown: list[Block] = [Message(_link("Read the original", each), each.text, each.at) for each in summaries]
            blocks.append(Details("Summaries", shown))
        return [*blocks, *map(_block, page.items)], page.next
    listed = await archive.sessions(during, offset)
    rows = [
        [Link(each.session, _NAME, {"session": each.session}), Moment(each.last_at), each.opening]
        for each in listed.items
    ]
    return [Table(["Session", "Last used", "Opening"], rows, f"No sessions in {archive.workspace}.")], listed.next


def _link(text: str, entry: Entry) -> Link:
    return Link(text, _NAME, {"session": entry.session, "entry": entry.entry})


def _block(entry: Entry) -> Block:
    if entry.kind == "call":
        return Card(["Call", Moment(entry.at)], [Code(entry.text)])
    author = {"prompt": "User", "reply": "Agent"}.get(entry.kind, "Notice")
    return Message(author, entry.text, entry.at, from_user=entry.kind == "prompt")


history_page = Page(_NAME, "History", _view, live=False)  # Results that reorder themselves cannot be read.
