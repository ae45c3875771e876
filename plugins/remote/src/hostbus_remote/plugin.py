"""Remote work as a plugin: it routes handlers, and lists nodes."""

from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import attrs

from hostbus import ConfigError, Host, HostbusError, Job, Session, Tool, hookimpl, require_extra, suggest, tool
from hostbus_bus import Bus
lazy from hostbus_web import Page

from . import hookspecs, records
from .routing import routed
from .settings import Settings, check_node_name
lazy from .dispatch import Dispatcher
lazy from .link import Link
lazy from .pages import nodes_page

_SHELL = "bash"


class OnWorker:
    """Marks a worker's host. It follows no route, so both ends can share a preset and no request goes round."""

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await host.store.migrate("remote", records.MIGRATIONS)
        yield


@attrs.define(kw_only=True, eq=False)
class Remote(Settings):
    """Runs handlers and commands on other machines, through Temporal."""

    hostbus_needs = ("bus",)
    hostbus_hookspecs = hookspecs

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        require_extra("remote", "temporalio")
        for node in self.known_nodes:
            check_node_name(node)
        await host.store.migrate("remote", records.MIGRATIONS)
        yield

    @hookimpl
    async def hostbus_register_tools(self, host: Host) -> list[Tool]:
        if any(isinstance(plugin, OnWorker) for plugin in host.hooks.plugins.values()):
            return []
        bus = Bus.of(host)
        for name in self.routes.keys() - bus.handlers.keys():
            raise ConfigError(
                f"there is no handler {name!r} to route. Its plugin must be on here too, since it supplies the "
                f"parameters; {suggest(name, list(bus.handlers))}"
            )
        dispatcher = cache(lambda: Dispatcher(self))  # Temporal's SDK is slow to import, so not before it is needed.
        for name, local in list(bus.handlers.items()):
            route, choices = self.routes.get(name), self.known_nodes if name == _SHELL and self.nodes else []
            # Whatever can recover must first look for a binding: another host may have sent it under another route.
            if route or choices or local.recovery or records.was_ever_remote(host.store, name):
                local = routed(local, route, choices, dispatcher)
            # Routed or not, so that a request is taken up after its route has changed, but never without this plugin.
            bus.replace(attrs.evolve(local, variant=f"remote {local.variant}".strip()))

        @tool(read_only=True)
        async def nodes() -> list[dict[str, Any]]:
            """List the other machines that work can run on. A node with no workers is offline.

            Each worker has its roots (working folders), its handlers, and how many requests it has now.
            """
            online = await dispatcher().link.online()
            return [
                {"node": node, "workers": [each for each in online if each["node"] == node]}
                for node in self.known_nodes
            ]

        return [nodes]

    @hookimpl
    async def hostbus_job_find(self, session: Session, job_id: str) -> Job | None:
        """A worker's handler names a job by its id there, as `bash` does when it cuts its output."""
        binding = records.binding_of(session, job_id)
        if binding is None or binding.request_id == job_id:
            return None
        job: Job | None = await session.host.hooks["hostbus_job_find"].first(session=session, job_id=binding.request_id)
        return job

    @hookimpl
    async def hostbus_doctor(self) -> list[str]:
        try:
            online = {each["node"] for each in await Link().online()}
        except HostbusError as error:
            return [error.message]
        absent = [node for node in self.known_nodes if node not in online]
        return [f"The node {node} is offline. Run `hostbus worker --node {node}` there." for node in absent]

    @hookimpl(optionalhook=True)
    def hostbus_web_pages(self) -> list[Page]:
        return [nodes_page(self)]
