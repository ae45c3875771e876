"""The page that starts things: a session from a preset's card, or one call with no model."""

from hostbus import HostbusError, known_presets, load_preset

from ..blocks import (
    Badge,
    Block,
    Button,
    Card,
    Facts,
    Field,
    Form,
    Grid,
    Heading,
    Inline,
    Link,
    Mono,
    Notice,
    Section,
    Text,
)
from ..pages import Page, Visit


async def view(visit: Visit) -> list[Block]:
    presets = list(known_presets(visit.console.home))
    fields = [
        Field("preset", "Preset", "coding", choices=[each["name"] for each in presets if not each["error"]]),
        Field("tool", "Tool", hint="bash", required=True),
        Field("arguments", "Arguments, as JSON", kind="text", hint='{"command": "make test"}'),
    ]
    return [
        Heading("New session"),
        Text(["It works in", Mono(str(visit.console.workspace))], quiet=True),
        Grid([await _card(visit, each["name"], each["title"], each["description"]) for each in presets]),
        Section("Or start one job, with no model", [Form("Start the job", fields, "jobs/start")]),
    ]


async def _card(visit: Visit, name: str, title: str, description: str) -> Card:
    console, heading = visit.console, [title or None, Mono(name)]
    try:
        switches = load_preset(name, console.home).settings.plugins
        plugins = [plugin for plugin, settings in switches.items() if settings is not False]
        host = await console.hosts.get(name, console.workspace, connect=False)
    except HostbusError as error:
        return Card(heading, [Text(description), Notice(error.message, "bad")])
    tools: list[Inline] = [Badge(tool.name) for tool in host.tools]
    if "mcp-client" in plugins and not host.connects:
        tools.append("and those of its MCP servers")
    facts = Facts({"Tools": tools, "Plugins": ", ".join(plugins)})
    return Card(heading, [Text(description), facts, Text(Button("Start", "create", {"preset": name}, tone="busy"))])


async def create(visit: Visit) -> Link:
    session = await (await visit.console.hosts.get(visit["preset"], visit.console.workspace)).session()
    return Link("Created.", "sessions", {"id": session.id})


PAGE = Page("new", "New session", view, {"create": create}, live=False)
