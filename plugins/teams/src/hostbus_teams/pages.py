"""The console's page of teams."""

from collections.abc import Coroutine
from functools import partial
from typing import Any

from hostbus import ConfigError, Result, require_session
from hostbus_subagents import value_of
from hostbus_web import (
    Badge,
    Block,
    Button,
    Details,
    Facts,
    Field,
    Form,
    Heading,
    Inline,
    Link,
    Markdown,
    Message,
    Page,
    Table,
    Text,
    Visit,
)

from . import records
from .records import Team
from .settings import DIRECTORS, MODES

_LISTED = 100


def _team(visit: Visit) -> Team:
    for team in records.newest(visit.store, 1, require_session(visit.store, visit["session"])["number"], visit["name"]):
        return team
    raise ConfigError(f"The session {visit['session']} has no team {visit['name']}.")


def _address(team: Team) -> dict[str, str | int]:
    return {"session": team.session, "name": team.name}


async def _view(visit: Visit) -> list[Block]:
    if visit.get("name"):
        return await _detail(visit, _team(visit))
    rows: list[list[Inline]] = []
    for team in reversed(records.newest(visit.store, _LISTED)):
        about, session = records.summary(visit.store, team), Link(team.session, "sessions", {"id": team.session})
        name = Link(team.name, "teams", _address(team))
        rows.append([name, Badge(about["state"]), about["post_count"], about["turns_left"], session])
    empty = "No teams yet. Make one with hostbus teams create, or ask a model to."
    return [Table(["Team", "State", "Posts", "Turns left", "Session"], rows, empty)]


async def _detail(visit: Visit, team: Team) -> list[Block]:
    offset = visit.number("offset") if visit.get("offset") else None
    about, own = await records.page(await visit.reader(team.session, team.preset), team, offset), _address(team)
    members: list[list[Inline]] = [
        [Link(each["name"], "subagents", {"id": each["session"]}), each["role"]] for each in about["members"]
    ]
    facts: dict[str, Inline] = {
        "Session": Link(team.session, "sessions", {"id": team.session}),
        "Turns left": about["turns_left"] or None,
    }
    blocks: list[Block] = [Heading(team.name, _controls(about, team)), Markdown(team.brief), Facts(facts)]
    blocks.append(Table(["Member", "Role"], members))
    if about["offset"]:
        blocks.append(Text(Link("Earlier posts", "teams", own | {"offset": max(0, about["offset"] - records.PAGE)})))
    blocks += [
        Message(each["author"], each["text"], each["at"], from_user=each["author"] in DIRECTORS)
        for each in about["posts"]
    ]
    return blocks if about["state"] == "closed" else blocks + _forms(about, team)


def _controls(about: dict[str, Any], team: Team) -> list[Inline]:
    state, own = about["state"], _address(team)
    controls: list[Inline] = [Badge(state)]
    if state == "running":
        controls.append(Button("Pause", "pause", own))
    elif state != "closed" and about["turns_left"]:
        controls.append(Button("Resume", "run", own | {"rounds": "0"}))
    if state != "closed":
        controls.append(Button("Close", "close", own, tone="bad", confirm="Stop this team for good?"))
    return controls


def _forms(about: dict[str, Any], team: Team) -> list[Block]:
    own, names = _address(team), [each["name"] for each in about["members"]]
    post = Field("text", "Post", kind="text", hint="Members see it at their next turn.", required=True)
    hint = "This pauses the team. The answer is on the member's page, and is not posted."
    private = [Field("member", "Member", choices=names), Field("message", "Message", kind="text", hint=hint)]
    rounds = [Field("rounds", "Rounds", "1", required=True), Field("mode", "Mode", choices=MODES)]
    return [
        Form("Post", [post], "post", own),
        Details("Run new rounds", [Form("Run", rounds, "run", own)], open=about["state"] == "idle"),
        Details("Ask a member in private", [Form("Ask", private, "ask", own)]),
    ]


async def _call(visit: Visit, tool: str, **arguments: Any) -> Coroutine[Any, Any, Result]:
    """A call in the team's session, which is not yet made."""
    team = _team(visit)
    return (await visit.session(team.session, team.preset)).call(tool, {"name": team.name, **arguments})


async def _run(visit: Visit) -> str:
    visit.start(await _call(visit, "team_run", rounds=visit.number("rounds", 1), mode=visit.get("mode", MODES[0])))
    return "Started."


async def _ask(visit: Visit) -> Link | None:
    sessions = {each["name"]: each["session"] for each in records.members(visit.store, _team(visit))}
    visit.start(await _call(visit, "team_ask", member=(member := visit["member"]), message=visit["message"]))
    return Link(member, "subagents", {"id": sessions[member]}) if member in sessions else None


async def _manage(action: str, visit: Visit) -> str:
    made = await _call(visit, "teams", action=action, text=visit.get("text") or None)
    value = value_of(await made)
    return "Posted." if action == "post" else f"{value['name']} is {value['state']}."


_changes = {action: partial(_manage, action) for action in ("post", "pause", "close")}
page = Page("teams", "Teams", _view, {"run": _run, "ask": _ask, **_changes})
