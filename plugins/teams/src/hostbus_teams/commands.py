"""`hostbus teams`: the user's view of teams. What changes one is a call in the session that made it."""

from typing import Any

import attrs
import click

from hostbus import ConfigError, Invalid, Store, read_yaml, require_session, suggest
from hostbus_subagents import call_in_session, show_result, viewed_session
from hostbus_terminal import (
    calling_session,
    command,
    group,
    json_option,
    limit_option,
    local_time,
    migrated_store,
    preset_option,
    print_fields,
    print_json,
    print_table,
    say,
    session_option,
)

from . import records
from .records import Team
from .roster import Member, check_names
from .settings import MODES

_DEFAULT_PRESET = "assistant"
_owner_option = click.option("--session", "session_id", metavar="ID", help="Only among this session's teams.")
_name_argument = click.argument("name", metavar="TEAM")


@attrs.frozen(kw_only=True)
class _TeamFile:
    name: str
    brief: str
    members: list[Member]


def _select(store: Store, limit: int, session_id: str | None, name: str | None = None) -> list[Team]:
    return records.newest(store, limit, require_session(store, session_id)["number"] if session_id else None, name)


def _find(store: Store, name: str, session_id: str | None) -> Team:
    if not (found := _select(store, 10, session_id, name)):
        known = [team.name for team in _select(store, 100, session_id)]
        raise ConfigError(f"There is no team {name!r}; {suggest(name, known)}")
    if len(found) > 1:
        sessions = ", ".join(team.session for team in found)
        raise ConfigError(f"Several sessions have a team {name}: {sessions}. Choose one with --session.")
    return found[0]


async def _call(name: str, session_id: str | None, as_json: bool, tool: str, **arguments: Any) -> int:
    async with migrated_store(records.migrate) as store:
        team = _find(store, name, session_id)
    return await call_in_session(team.session, team.preset, tool, {"name": name, **arguments}, _show, as_json)


def _show(value: dict[str, Any]) -> None:
    _print_posts(value.get("posts", []))
    if "answer" in value:
        say(value["answer"])
    left = f", with {value['turns_left']} turns left" if value["turns_left"] else ""
    say(f"{value['name']}: {value.get('outcome', value['state'])}{left}", err=True)


def _print_posts(posts: list[dict[str, str]]) -> None:
    for each in posts:
        say(f"{local_time(each['at'])}  {each['author']}\n    {each['text'].rstrip().replace('\n', '\n    ')}")


@group
@_owner_option
@limit_option
@json_option
async def teams(session_id: str | None, limit: int, as_json: bool) -> None:
    """List teams, and create, run, read, pause or close one."""
    async with migrated_store(records.migrate) as store:
        found = [records.summary(store, team) for team in _select(store, limit, session_id)]
    if as_json:
        return print_json(found)
    rows = ([str(each[key]) for key in ("name", "state", "post_count", "turns_left", "session")] for each in found)
    return print_table(["TEAM", "STATE", "POSTS", "TURNS LEFT", "SESSION"], rows, "No teams.")


@command(teams)
@click.argument("file")
@click.option("--model", metavar="PROVIDER:NAME", help="For the members that name none.")
@preset_option
@session_option
@json_option
async def create(file: str, model: str | None, preset: str | None, session_id: str | None, as_json: bool) -> int:
    """Make a team from a YAML file with its name, brief and members."""
    document = read_yaml(file)
    team: _TeamFile = document.structure(_TeamFile)
    try:
        check_names(team.name, team.members)
    except Invalid as problem:
        raise document.error(problem.reason, *problem.location) from None
    arguments = attrs.asdict(team)
    for member in arguments["members"]:
        member["model"] = member["model"] or model
    async with calling_session(preset, session_id, _DEFAULT_PRESET) as session:
        result = await session.call("team_create", arguments)
    return show_result(result, _show, as_json)


_concurrency_option = click.option("--concurrency", type=int, help="How many members work at once, if parallel.")
_deadline_option = click.option("--deadline", type=float, metavar="SECONDS", help="When members are stopped.")


@command(teams)
@_name_argument
@click.option("--rounds", type=click.IntRange(1), default=1, show_default=True)
@click.option("--mode", type=click.Choice(MODES, case_sensitive=False), default=MODES[0], show_default=True)
@_concurrency_option
@_deadline_option
@_owner_option
@json_option
async def run(name: str, session_id: str | None, as_json: bool, **options: Any) -> int:
    """Run a team for some rounds, and print its posts."""
    return await _call(name, session_id, as_json, "team_run", **options)


@command(teams)
@_name_argument
@_concurrency_option
@_deadline_option
@_owner_option
@json_option
async def resume(name: str, session_id: str | None, as_json: bool, **options: Any) -> int:
    """Finish a run that was paused, stopped or cut off by a crash."""
    return await _call(name, session_id, as_json, "team_run", rounds=0, **options)


@command(teams)
@_name_argument
@click.option("--offset", type=click.IntRange(0, 2**53), help="The first post to show. By default the last 50.")
@_owner_option
@json_option
async def read(name: str, offset: int | None, session_id: str | None, as_json: bool) -> None:
    """Show a team's brief, members and posts."""
    async with migrated_store(records.migrate) as store:
        team = _find(store, name, session_id)
    async with viewed_session(team.session, team.preset) as session:
        page = await records.page(session, team, offset)
    if as_json:
        return print_json(page)
    posts, members = page.pop("posts"), "\n".join(f"{each['name']}: {each['role']}" for each in page["members"])
    print_fields(page | {"members": members, "offset": page["offset"] or None})
    return _print_posts(posts)


@command(teams)
@_name_argument
@click.argument("text")
@_owner_option
@json_option
async def post(name: str, text: str, session_id: str | None, as_json: bool) -> int:
    """Add to a team's log. This asks no model."""
    return await _call(name, session_id, as_json, "teams", action="post", text=text)


@command(teams)
@_name_argument
@click.argument("member")
@click.argument("message")
@_owner_option
@json_option
async def ask(name: str, member: str, message: str, session_id: str | None, as_json: bool) -> int:
    """Pause a team, and ask one member in private."""
    return await _call(name, session_id, as_json, "team_ask", member=member, message=message)


@command(teams)
@_name_argument
@_owner_option
@json_option
async def pause(name: str, session_id: str | None, as_json: bool) -> int:
    """Let the turns that have begun end, and begin no more."""
    return await _call(name, session_id, as_json, "teams", action="pause")


@command(teams)
@_name_argument
@_owner_option
@json_option
async def close(name: str, session_id: str | None, as_json: bool) -> int:
    """Stop a team for good. Its log can still be read."""
    return await _call(name, session_id, as_json, "teams", action="close")
