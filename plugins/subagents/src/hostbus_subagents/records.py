"""The subagents' tables. Each function that takes `db` runs in one transaction, so processes can race."""

import itertools
from sqlite3 import Connection
from typing import Any

import attrs

from hostbus import Session, Store, ToolError, iso_time, suggest
from hostbus.strict_json import dumps, loads, well_formed

_MIGRATIONS = [
    """
    CREATE TABLE subagents (  -- A child's rights are all in its own row.
        session INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
        parent INTEGER REFERENCES sessions ON DELETE SET NULL,
        name TEXT NOT NULL,
        lineage TEXT NOT NULL,  -- The sessions from the root down to this one.
        inherited INTEGER NOT NULL,  -- The position of the last message that a fork copied.
        role TEXT NOT NULL,
        model TEXT,
        tools TEXT NOT NULL,
        node TEXT,
        max_tokens INTEGER,
        tokens INTEGER NOT NULL DEFAULT 0,  -- With those of its descendants.
        UNIQUE (parent, name)
    ) STRICT;
    CREATE TABLE subagent_jobs (  -- The bus's requests, in the parent's session, that each run one turn of a child.
        number INTEGER PRIMARY KEY,
        unique_id TEXT NOT NULL UNIQUE,
        agent INTEGER NOT NULL REFERENCES subagents ON DELETE CASCADE,
        id TEXT NOT NULL,
        owner TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'running',
        prompt TEXT,
        position INTEGER  -- That of the child's last message when this job's turn came.
    ) STRICT;
    CREATE INDEX subagent_jobs_by_agent ON subagent_jobs (agent);
    CREATE INDEX open_subagent_jobs ON subagent_jobs (agent) WHERE state IN ('running', 'waiting');
    CREATE TRIGGER subagents_count_tokens AFTER INSERT ON messages  -- So that no crash and no route escapes the count.
    WHEN new.kind IN ('reply', 'summary') AND EXISTS (SELECT 1 FROM subagents WHERE session = new.session)
    BEGIN
        UPDATE subagents
        SET tokens = tokens + (new.data ->> '$.usage.input_tokens') + (new.data ->> '$.usage.output_tokens')
        WHERE session IN (SELECT value FROM subagents, json_each(lineage) WHERE session = new.session);
    END;
    CREATE TRIGGER subagents_count_side_tokens AFTER INSERT ON side_requests BEGIN
        UPDATE subagents SET tokens = tokens + (new.usage ->> 'input_tokens') + (new.usage ->> 'output_tokens')
        WHERE session IN (SELECT value FROM subagents, json_each(lineage) WHERE session = new.session);
    END;
    -- Triggers, because a session can be deleted by a process that has not loaded this plugin.
    CREATE TRIGGER subagents_go_with_parent BEFORE DELETE ON sessions BEGIN
        DELETE FROM sessions WHERE number IN (
            SELECT session FROM subagents, json_each(lineage) WHERE value = old.number AND session != old.number
        );
    END;
    CREATE TRIGGER subagents_keep_busy_sessions BEFORE DELETE ON sessions
    WHEN EXISTS (SELECT 1 FROM subagents WHERE session = old.number) AND (
        is_alive(old.driver) OR EXISTS (
            SELECT 1 FROM calls WHERE session = old.number AND finished IS NULL AND is_alive(owner)
        )
    )
    BEGIN SELECT RAISE(ABORT, 'one of its subagents is at work; `hostbus agents` shows which'); END;
    """,
]
SESSION_PREFIX = "agent-"  # The rest of a child's id is that of the call that made it.
_OPEN = "state IN ('running', 'waiting')"
_AGENTS = """
    SELECT session, own.id, above.id, name, lineage, inherited, role, model, tools, node, max_tokens, tokens,
           own.created
    FROM subagents JOIN sessions own ON own.number = session LEFT JOIN sessions above ON above.number = parent
"""
_JOBS = "SELECT number, agent, id, prompt, position FROM subagent_jobs"


@attrs.frozen(kw_only=True)
class Profile:
    """What a child is, and may do. `None` for its tools means all that the preset has."""

    role: str = ""
    model: str | None = None
    tools: list[str] | None = None
    node: str | None = None
    token_limit: int | None = None


@attrs.frozen
class Agent:
    number: int
    session: str
    parent: str
    name: str
    lineage: list[int]
    inherited: int
    profile: Profile
    tokens: int
    created: float

    @property
    def depth(self) -> int:
        return len(self.lineage) - 1


@attrs.frozen
class Job:
    number: int
    agent: int
    id: str
    prompt: str | None
    position: int | None


async def migrate(store: Store) -> None:
    await store.migrate("subagents", _MIGRATIONS)


def select(store: Store, clauses: str, *parameters: object) -> list[Agent]:
    return [_agent(*row) for row in store.read(f"{_AGENTS} {clauses}", *parameters)]


def _agent(number: int, session: str, parent: str, name: str, lineage: str, inherited: int, *rest: Any) -> Agent:
    role, model, tools, node, token_limit, tokens, created = rest
    profile = Profile(role=role, model=model, tools=loads(tools), node=node, token_limit=token_limit)
    return Agent(number, session, parent, name, loads(lineage), inherited, profile, tokens, created)


def numbered(store: Store, number: int) -> Agent | None:
    return next(iter(select(store, "WHERE session = ?", number)), None)


def of(session: Session) -> Agent | None:
    """The child that *session* is, if it is one."""
    return numbered(session.host.store, session.number)


def newest(store: Store, limit: int, parent: int | None = None) -> list[Agent]:
    """Oldest first, of one *parent* or of all."""
    condition, parameters = ("", ()) if parent is None else ("WHERE parent = ?", (parent,))
    return select(store, f"{condition} ORDER BY session DESC LIMIT ?", *parameters, limit)[::-1]


def left_by(store: Store) -> list[Agent]:
    """The top-level children that this host was working on."""
    working = f"SELECT agent FROM subagent_jobs WHERE {_OPEN} AND state = 'running' AND owner = ?"
    return select(store, f"WHERE session IN ({working}) AND json_array_length(lineage) = 2", store.owners.mine)


def child_of(parent: Session, name: str) -> Agent:
    """By its session's id, or else its name."""
    store = parent.host.store
    for column in ("own.id", "name"):
        for agent in select(store, f"WHERE parent = ? AND {column} = ?", parent.number, well_formed(name)):
            return agent
    known = [agent.name for agent in newest(store, 100, parent.number)]
    advice = suggest(name, known) if known else "start one with `agent`"
    raise ToolError("NOT_FOUND", f"This session has no subagent {name[:128]!r}; {advice}")


def summary(store: Store, agent: Agent) -> dict[str, Any]:
    about = {"name": agent.name, "session": agent.session, "state": state_of(store, agent), "tokens": agent.tokens}
    return about | {"parent": agent.parent, "created_at": iso_time(agent.created)}


def state_of(store: Store, agent: Agent) -> str:
    sql = f"""SELECT coalesce(
        (SELECT 'running' FROM sessions WHERE number = ?1 AND is_alive(driver)),
        (SELECT iif(state = 'waiting' OR is_alive(owner), state, 'interrupted') FROM subagent_jobs
         WHERE agent = ?1 AND {_OPEN} ORDER BY number),
        (SELECT state FROM subagent_jobs WHERE agent = ?1 ORDER BY number DESC),
        'idle')"""
    return str(store.read(sql, agent.number)[0][0])


def add(db: Connection, child: int, parent: int, name: str | None, profile: Profile, *, fork: bool) -> None:
    above = db.execute("SELECT lineage FROM subagents WHERE session = ?", (parent,)).fetchone()
    lineage = [*(loads(above[0]) if above else [parent]), child]
    if name is None:
        (count,) = db.execute("SELECT count(*) FROM subagents WHERE parent = ?", (parent,)).fetchone()
        names = (f"agent-{number}" for number in itertools.count(count + 1))
        name = next(each for each in names if not _is_taken(db, parent, each))
    _check_name(db, parent, name)
    if fork:
        _copy_history(db, parent, child)
    identity = (child, parent, name, dumps(lineage), _last_position(db, child))
    rights = (profile.role, profile.model, dumps(profile.tools), profile.node, profile.token_limit)
    db.execute("INSERT INTO subagents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", (*identity, *rights))


def discard(db: Connection, session_id: str) -> None:
    """Delete a child that was made for nothing, before it has had a task."""
    db.execute("DELETE FROM sessions WHERE id = ?", (session_id,))


def rename(db: Connection, agent: Agent, name: str) -> None:
    if name != agent.name:
        _check_name(db, agent.lineage[-2], name)
        db.execute("UPDATE subagents SET name = ? WHERE session = ?", (name, agent.number))


def _is_taken(db: Connection, parent: int, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM subagents WHERE parent = ? AND name = ?", (parent, name)).fetchone())


def _check_name(db: Connection, parent: int, name: str) -> None:
    if not (0 < len(name) <= 128 and name.isprintable() and name == name.strip()):
        rule = "1 to 128 printable characters, with no space at either end"
        raise ToolError("INVALID_INPUT", f"A name is {rule}, unlike {name[:128]!r}.")
    if _is_taken(db, parent, name):
        raise ToolError("NAME_TAKEN", f"There is a subagent {name} already. Use agent_message, or another name.")


def _copy_history(db: Connection, parent: int, child: int) -> None:
    """Up to a reply whose calls are still open, which a provider would reject. Its tokens stay the parent's."""
    still_open = db.execute(
        """SELECT position FROM (SELECT * FROM messages WHERE session = ?1 AND kind = 'reply' ORDER BY position DESC
                                 LIMIT 1) AS reply
           WHERE json_array_length(data, '$.uses') > (
               SELECT count(*) FROM messages WHERE session = ?1 AND position > reply.position AND kind = 'output')""",
        (parent,),
    ).fetchone()
    db.execute(
        """INSERT INTO messages (session, at, kind, data)
           SELECT ?, at, kind, json_replace(data, '$.usage', json('{}')) FROM messages
           WHERE session = ? AND position < ? ORDER BY position""",
        (child, parent, still_open[0] if still_open else _last_position(db, parent) + 1),
    )


def _last_position(db: Connection, session: int) -> int:
    return int(db.execute("SELECT max(position) FROM messages WHERE session = ?", (session,)).fetchone()[0] or 0)


def find_job(store: Store, unique_id: str) -> Job | None:
    return next((Job(*row) for row in store.read(f"{_JOBS} WHERE unique_id = ?", unique_id)), None)


def open_jobs(store: Store, agent: int) -> list[Job]:
    return [Job(*row) for row in store.read(f"{_JOBS} WHERE agent = ? AND {_OPEN} ORDER BY number", agent)]


def add_job(db: Connection, agent: int, unique_id: str, job_id: str, owner: str, prompt: str | None) -> None:
    sql = "INSERT INTO subagent_jobs (unique_id, agent, id, owner, prompt) VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (unique_id, agent, job_id, owner, prompt))


def live_relatives(db: Connection, agent: int) -> int:
    """How many other children are at work under the same root."""
    sql = f"""SELECT count(DISTINCT agent) FROM subagent_jobs INDEXED BY open_subagent_jobs
              JOIN subagents ON session = agent
              WHERE {_OPEN} AND state = 'running' AND agent != ?1 AND is_alive(owner)
              AND lineage ->> 0 = (SELECT lineage ->> 0 FROM subagents WHERE session = ?1)"""
    return int(db.execute(sql, (agent,)).fetchone()[0])


def begin_turn(db: Connection, job: Job, prompt: str | None) -> None:
    row = (prompt, _last_position(db, job.agent), job.number)
    db.execute("UPDATE subagent_jobs SET prompt = ?, position = ? WHERE number = ?", row)


def set_state(db: Connection, job: Job, state: str, owner: str) -> None:
    sql = f"UPDATE subagent_jobs SET state = ?, owner = ? WHERE number = ? AND {_OPEN}"
    db.execute(sql, (state, owner, job.number))
