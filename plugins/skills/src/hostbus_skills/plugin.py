"""Skills as a plugin: their names in the prompt, and a tool that loads one."""

from collections.abc import Iterable
from functools import partial

import attrs

from hostbus import Call, Host, Session, Tool, hookimpl, in_thread, tool

from . import hookspecs
lazy from .catalog import Catalog, read_catalog
lazy from .resources import describe_files
lazy from .shelves import shelves_of

_OPENING = "When a task fits one of these skills, first call `skill` with its name, and follow what it says."


def _usable_paths(_: object, field: attrs.Attribute[tuple[str, ...]], paths: Iterable[str]) -> None:
    if any(not path or "\0" in path for path in paths):
        raise ValueError(f"{field.name!r} has an entry that is empty or holds a NUL character")


@attrs.frozen(kw_only=True, eq=False)
class Skills:
    """Names the skills of the workspace, the user and packages in the prompt, and loads one on demand."""

    hostbus_hookspecs = hookspecs

    folders: tuple[str, ...] = attrs.field(default=(), validator=_usable_paths)
    exclude: tuple[str, ...] = ()

    async def catalog(self, session: Session) -> Catalog:
        """It is read afresh each time, so a new skill needs no restart."""
        chain = session.host.hooks.get("hostbus_skill_folders")
        shipped = [folder for folders in (await chain.all() if chain else ()) for folder in folders]
        return await in_thread(partial(read_catalog, shelves_of(session, self.folders, shipped), self.exclude))

    async def workspace_catalog(self, host: Host) -> Catalog:
        """What a new session would find. None is made."""
        (row,) = host.store.read("SELECT '' AS id, 0 AS number, 0 AS shared, ? AS workspace", str(host.workspace))
        return await self.catalog(Session(host, row))

    async def skill(self, call: Call, name: str) -> str:
        """Load a skill: its instructions, and where its other files are."""
        skill, shelf = (await self.catalog(call.session)).find(name, by_model=call.chosen_by_model)
        files = await in_thread(partial(describe_files, skill.file, shelf))
        return f"{files}\n\n{skill.body or skill.description}".lstrip()

    @hookimpl
    def hostbus_register_tools(self) -> list[Tool]:
        return [tool(read_only=True)(self.skill)]

    @hookimpl
    async def hostbus_offer(self, session: Session, tool: Tool) -> bool | None:
        return False if tool.name == "skill" and not (await self.catalog(session)).for_model() else None

    @hookimpl
    async def hostbus_prompt(self, session: Session) -> str | None:
        if not session.host.tools.get("skill"):
            return None
        catalog = await self.catalog(session)
        catalog.require_no_errors()
        lines = [f"- {skill.name}: {skill.description}" for skill in catalog.for_model()]
        return "\n".join([_OPENING, *lines]) if lines else None

    @hookimpl
    async def hostbus_doctor(self, host: Host) -> list[str]:
        return (await self.workspace_catalog(host)).errors
