"""The console's page: the runs, and one run with its steps."""

from collections.abc import Mapping
from typing import Any

from hostbus_bus import rescreened
from hostbus_web import (
    Badge,
    Block,
    Button,
    Code,
    Details,
    Facts,
    Heading,
    Link,
    Moment,
    Mono,
    Page,
    Section,
    Table,
    Visit,
)

from . import records
from .showing import outcome, took

_SHOWN_RUNS = 100


async def _view(visit: Visit) -> list[Block]:
    if visit.get("id"):
        return await _one_run(visit)
    rows = [
        [
            Link(run["run"], "workflows", _address(run)),
            run["workflow"],
            Badge(run["state"]),
            f"{run['steps_succeeded']} of {run['step_count']}",
            Link(run["session"], "sessions", {"id": run["session"]}),
            Moment(run["started_at"]),
        ]
        for run in records.newest(visit.store, _SHOWN_RUNS)
    ]
    headings = ["Run", "Workflow", "State", "Steps done", "Session", "Started"]
    return [Table(headings, rows, empty="No runs yet. Start one with: hostbus workflows run FILE")]


def _address(run: Mapping[str, Any]) -> dict[str, str]:
    return {"session": run["session"], "id": run["run"]}


async def _one_run(visit: Visit) -> list[Block]:
    found = records.find(visit.store, visit["id"], visit["session"])
    run, steps = records.summary(visit.store, found), records.steps(visit.store, found)
    session = await visit.reader(found["session"], found["preset"])
    for step in steps:
        if result := await rescreened(session, step["call_id"]):
            step["result"] = result.to_json()
    facts = Facts(
        {
            "Job": Link(run["run"], "jobs", _address(run)),
            "Session": Link(run["session"], "sessions", {"id": run["session"]}),
            "Started": Moment(run["started_at"]),
            "Finished": run["finished_at"] and Moment(run["finished_at"]),
        }
    )
    buttons = [Button("Resume", "resume", _address(run))] if found["left_alone"] else []
    rows = [
        [each["step"], Mono(each["tool"]), Badge(each["state"]), ", ".join(each["needs"]), took(each)] for each in steps
    ]
    results = [
        Details(each["step"], [Code(text)], open=each["state"] != "succeeded")
        for each in steps
        if (text := outcome(each))
    ]
    return [
        Heading(run["workflow"], aside=[Badge(run["state"]), *buttons]),
        facts,
        Section("Steps", [Table(["Step", "Tool", "State", "Needs", "Took"], rows)]),
        *([Section("Results", results)] if results else []),
    ]


async def _resume(visit: Visit) -> str:
    found = records.find(visit.store, visit["id"], visit["session"])
    visit.start(records.send_again(await visit.session(found["session"], found["preset"]), found))
    return "Resumed."


page = Page("workflows", "Workflows", _view, {"resume": _resume})
