"""What is compared with what. A figure is named MODULE:CASE/FIGURE."""

from typing import NamedTuple


class Row(NamedTuple):
    """`ours` is compared with the best of `against`. It meets its target if it is at most `limit` times that."""

    work: str
    ours: str
    peer: str
    against: tuple[str, ...]
    limit: float | None = None


def _dbos(figure: str) -> tuple[str, ...]:
    return f"peers:dbos_async/{figure}", f"peers:dbos_blocking/{figure}"


PEER_CASES = ("peers:", "mcp_stdio:fastmcp", "mcp_stdio:sdk")

TARGETS = [
    Row("Bus request, one at a time", "calls:requests/one", "DBOS", _dbos("one"), 1 / 4),
    Row("Bus requests, 64 in flight", "calls:requests/many", "DBOS", _dbos("many"), 1 / 20),
    Row("A finished key, sent again", "calls:requests/replay", "DBOS", _dbos("replay"), 1 / 2),
    *(
        Row(
            f"100,000 stored: {name}",
            f"calls:requests_in_full_store/{key}",
            "empty store",
            (f"calls:requests/{key}",),
            1.25,
        )
        for key, name in (("one", "one at a time"), ("many", "64 in flight"), ("replay", "a finished key"))
    ),
    Row("10,000 waiting: memory for each", "calls:waiting/kib", "DBOS", ("peers:dbos_waiting/kib",), 1 / 2),
    Row("10,000 waiting: idle CPU", "calls:waiting/idle", "1% of a core", ("1",), 1),
    Row("Plain tool call, `store: memory`", "calls:plain_call/call", "FastMCP", ("peers:fastmcp/call",), 1 / 5),
    Row("Durable agent turn, 10 turns", "calls:turns/turn10", "OpenAI Agents", ("peers:openai_agents/turn10",), 1 / 2),
    Row("The same at 1,000 turns", "calls:turns/turn1000", "10 turns", ("calls:turns/turn10",), 1.5),
    Row("Agent step over HTTP", "calls:http_steps/step", "raw POST", ("calls:http_steps/post",), 3),
    Row("Cold `hostbus call`", "calls:cold_call/cold", "`import dbos`", ("peers:dbos_import/cold",), 1 / 3),
    Row("Durable call over MCP stdio", "mcp_stdio:ours/one", "FastMCP", ("mcp_stdio:fastmcp/one",), 1),
    Row("MCP server's first result", "mcp_stdio:ours/first", "MCP SDK", ("mcp_stdio:sdk/first",), 1.3),
    Row("`bash` running `true`", "shell:commands/true", "bubblewrap", ("shell:commands/bubblewrap",), 1.75),
    Row("`bash` printing 1 GB", "shell:commands/gigabyte", "`cat`", ("shell:commands/cat",), 1.5),
    Row("The memory that it adds", "shell:commands/kib", "30 MiB", ("30720",), 1),
    Row("Remote request", "remote:requests/one", "raw Temporal", ("remote:requests/raw_one",), 1 / 0.8),
    Row(
        "Remote requests, 64 in flight", "remote:requests/many", "raw Temporal", ("remote:requests/raw_many",), 1 / 0.8
    ),
    Row("Kernel cell", "kernel:cells/cell", "jupyter_client", ("kernel:cells/bare_cell",), 1.5),
    Row("Tool call from a cell", "kernel:cells/tool_call", "a bare cell", ("kernel:cells/bare_cell",), 1),
    Row("Console, 100,000 jobs: first page in Chromium", "web:pages/load", "empty store", ("web:pages/load empty",), 2),
    Row("Console: the server's part of that", "web:pages/get", "empty store", ("web:pages/get empty",), 2),
    Row("Console, 3 idle pages: the server's CPU", "web:pages/idle", "1% of a core", ("1",), 1),
]

OTHERS = [
    Row("Bus request, one at a time", "calls:requests/one", "two bare commits", ("calls:sqlite_floor/one",)),
    Row("The same with `def` policies", "calls:requests_with_def_policies/one", "`async def`", ("calls:requests/one",)),
    Row("Durable agent turn", "calls:turns/turn10", "two bare commits", ("calls:sqlite_floor/one",)),
    Row("Waiting, each with a caller", "calls:waiting_with_callers/kib", "no caller", ("calls:waiting/kib",)),
    Row("Loop's delay on a slow disk, p99", "calls:slow_disk/stall", "a commit", ("calls:slow_disk/commit",)),
    Row("MCP stdio, 64 in flight", "mcp_stdio:ours/many", "FastMCP", ("mcp_stdio:fastmcp/many",)),
    *(
        Row(work, f"files:tools/{key}", peer, (f"files:tools/{key} peer",))
        for key, work, peer in (
            ("read", "`read`, the end of 100 MB", "`tail -n +N`"),
            ("edit", "`edit`, one line of 100 MB", "`sed -i`, `sync`"),
            ("grep", "`grep`, 50,000 files", "ripgrep"),
            ("glob", "`glob`, 50,000 files", "`rg --files`"),
        )
    ),
    *(
        Row(
            f"History of 100,000 messages: {work}",
            f"history:searches/{key}",
            "raw FTS5",
            (f"history:searches/{key} peer",),
        )
        for key, work in (
            ("rare", "a rare word"),
            ("common", "a common word"),
            ("chinese", "Chinese"),
            ("index", "indexing"),
        )
    ),
    Row("A workflow's step", "delegation:work/step", "a bus request", ("delegation:work/request",)),
    Row("A subagent that answers at once", "delegation:work/agent", "a bus request", ("delegation:work/request",)),
    Row("Each of 50 subagents at once", "delegation:work/agent of 50", "one alone", ("delegation:work/agent",)),
    Row("A team member's turn", "delegation:work/team turn", "a subagent", ("delegation:work/agent",)),
    Row("Cold call under `assistant`", "delegation:cold/assistant", "`coding`", ("delegation:cold/coding",)),
    Row("Cold `workflows run`, 10 commands", "delegation:cold/workflow", "one command", ("delegation:cold/assistant",)),
]


def _growth(work: str, case: str, large: str, small: str, name: str) -> Row:
    return Row(work, f"wide:{case}/{large}", name, (f"wide:{case}/{small}",))


WIDE = [
    *(
        _growth(f"Argument and result: {size} of {shape}", "sizes", f"{shape} {size}", f"{shape} {less}", less)
        for shape in ("text", "objects")
        for size, less in (("10KiB", "100B"), ("100KiB", "10KiB"), ("1MiB", "100KiB"))
    ),
    *(_growth(f"1MiB by {way}", "interfaces", f"{way} 1MiB", f"{way} 100B", "100B") for way in ("CLI", "MCP")),
    _growth("A `def` handler", "sizes", "def handler", "text 100B", "`async def`"),
    _growth("A call among 500 tools", "tools", "call 500", "call 1", "1 tool"),
    _growth("Opening a host with 500 tools", "tools", "open 500", "open 1", "1 tool"),
    _growth("Cold call, 50 more plugins installed", "plugins", "call 50", "call 0", "none"),
    _growth("8 processes: time for each request", "processes", "request 8", "request 1", "1 process"),
    _growth("8 processes: the slowest request", "processes", "slowest 8", "slowest 1", "1 process"),
    _growth("A turn after 10,000 calls", "history", "turn 10000", "turn 10", "10 calls"),
    _growth("`resume` after 10,000 calls", "history", "resume 10000", "resume 10", "10 calls"),
    *(
        _growth(f"A million requests: {name}", "million", f"{key} 1M", f"{key} 10k", "10,000")
        for key, name in (
            ("kib", "the host's memory"),
            ("call test", "`call`"),
            ("resume benchmark", "`resume`"),
            ("jobs", "`jobs`"),
            ("jobs --state=unknown", "`jobs --state`"),
            ("jobs --session", "`jobs --session`"),
            ("jobs show", "`jobs show`"),
            ("sessions", "`sessions`"),
        )
    ),
]

TABLES = {"targets": TARGETS, "others": OTHERS, "wide": WIDE}
