"""`hostbus doctor`."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import attrs

from hostbus import (
    INSTALL_THE_EXTRA,
    HostbusError,
    home_folder,
    known_plugins,
    known_presets,
    load_plugins,
    load_preset,
    open_host,
    open_store,
    session_summary,
)
from hostbus_terminal import command, json_option, preset_option, print_json, say


@attrs.frozen
class _Finding:
    state: Literal["ok", "note", "problem"]
    subject: str
    message: str | None = None

    def __str__(self) -> str:
        label = "PROBLEM" if self.state == "problem" else self.state
        return f"{label:9}{self.subject}{f': {self.message}' if self.message else ''}"


@command()
@preset_option
@json_option
async def doctor(preset: str | None, as_json: bool) -> int:
    """Check the store, plugins and presets, and say how to mend them."""
    findings = []
    async for finding in _examine(home_folder(), preset):
        findings.append(finding)
        if not as_json:
            say(str(finding))
    if as_json:
        print_json(list(map(attrs.asdict, findings)))
    return int(any(finding.state == "problem" for finding in findings))


async def _examine(home: Path, preset: str | None) -> AsyncIterator[_Finding]:
    store_works = True
    try:
        for name in await _check_store(home):
            yield _Finding("note", f"session {name}", f"it was interrupted; `hostbus resume {name}` finishes it")
        yield _Finding("ok", f"store in {home}")
    except HostbusError as error:
        store_works = False
        yield _Finding("problem", "store", error.message)
    for plugin in known_plugins():
        problem = plugin["error"] and f"{plugin['error']}. Reinstall or remove {plugin['package']}."
        yield _Finding("problem" if problem else "ok", f"plugin {plugin['name']}", problem)
    for name in [preset] if preset else [each["name"] for each in known_presets(home)]:
        problems = await _preset_problems(name, home, store_works)
        if not problems:
            yield _Finding("ok", f"preset {name}")
        elif not preset and all(INSTALL_THE_EXTRA in problem for problem in problems):
            # A plain install is sound, although a preset that nobody has asked for needs more.
            yield _Finding("note", f"preset {name}", problems[0])
        else:
            for problem in problems:
                yield _Finding("problem", f"preset {name}", problem)


async def _check_store(home: Path) -> list[str]:
    """Return the interrupted sessions of a sound store."""
    async with open_store(home) as store:
        await store.check()
        sessions = (session_summary(store, row) for row in store.read("SELECT * FROM sessions"))
        return [session["id"] for session in sessions if session["state"] == "interrupted"]


async def _preset_problems(name: str, home: Path, store_works: bool) -> list[str]:
    try:
        if not store_works:
            load_plugins(load_preset(name, home))
            return []
        async with open_host(name) as host:
            return [problem for found in await host.hooks["hostbus_doctor"].all(host=host) for problem in found]
    except HostbusError as error:
        return [error.message]
