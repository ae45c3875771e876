"""The console's page of nodes."""

from functools import cache

from hostbus import ToolError
from hostbus_web import Badge, Block, Inline, Meter, Mono, Notice, Page, Section, Table, Text, Visit

from .settings import Settings
lazy from .link import Link


def nodes_page(settings: Settings) -> Page:
    link = cache(lambda: Link())  # Temporal's SDK is slow to import, so not before it is needed.
    routes: list[list[Inline]] = [[Mono(handler), node] for handler, node in settings.routes.items()]
    routing = [Section("Routes", [Table(["Handler", "Runs on"], routes)])] if routes else []

    async def view(visit: Visit) -> list[Block]:
        try:
            online = await link().online()
        except ToolError as error:
            return [Notice(error.message, "bad"), *routing]
        rows: list[list[Inline]] = [
            [
                Badge("online"),
                each["worker"],
                each["machine"],
                [Meter(100 * each["requests"] / each["concurrency"]), f"{each['requests']}/{each['concurrency']}"],
                ", ".join(each["handlers"]),
                Mono(", ".join(each["roots"])),
            ]
            for each in online
        ]
        present = {each["node"] for each in online}
        rows += [[Badge("offline"), node, *[None] * 4] for node in settings.known_nodes if node not in present]
        return [
            Text("These answered a roll call just now. Reload the page for another.", quiet=True),
            Table(["State", "Node/worker", "Machine", "Load", "Handlers", "Roots"], rows, "No worker is online."),
            *routing,
        ]

    return Page("nodes", "Nodes", view, live=False)
