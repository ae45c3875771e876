"""The installed plugins, one at a time and apart from any preset."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pluggy

from . import hookspecs
from .convert import Invalid, suggest
from .entry_points import installed
from .errors import ConfigError, describe
from .hooks import Chain, Hooks
from .schema import Signature

GROUP = "hostbus"


def import_plugin(name: str) -> Any:
    """Import the module or class of the entry point *name*, or raise `ConfigError`."""
    available = installed(GROUP)
    entries = available.get(name)
    if not entries:
        raise ConfigError(
            f"no such plugin is installed; {suggest(name, list(available))} (a new one needs an entry point in the "
            f"group `{GROUP}`, and its package in {sys.prefix})"
        )
    if len(entries) > 1:
        raise ConfigError(f"several packages claim this name ({', '.join(each.value for each in entries)}); remove one")
    try:
        return entries[0].load()
    except (Exception, SystemExit) as error:
        raise ConfigError(f"cannot be imported: {describe(error)}") from error


def known_plugins() -> Iterator[dict[str, Any]]:
    """Each installed plugin, with its description or else its `error`. This imports them all."""
    for name, entries in installed(GROUP).items():
        about = {"name": name, "package": entries[0].dist and entries[0].dist.name, "description": "", "error": None}
        try:
            yield about | {"description": (inspect.getdoc(import_plugin(name)) or "").partition("\n")[0]}
        except ConfigError as error:
            yield about | {"error": error.message}


def configure(target: Any, settings: Mapping[str, Any]) -> Any:
    """Return the plugin object for a module or class. Wrong settings raise `Invalid`."""
    if not inspect.isclass(target):
        if settings:
            reason = "unknown key; only a class takes settings, and this plugin's entry point names no class"
            raise Invalid(reason, (next(iter(settings)),))
        return target
    bound = Signature(target).bind(settings)
    try:
        return target(**bound)
    except (ValueError, TypeError) as error:
        reason = str(error.args[0] if error.args else error)  # attrs validators quote the field's name in it.
        raise Invalid(reason, tuple(name for name in settings if repr(name) in reason)[:1]) from error


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(hookspecs)
    return manager


def chain_of(name: str, hook: str) -> Chain:
    """One hook of the installed plugin *name*, with default settings and without switching the plugin on."""
    manager = new_manager()
    target = import_plugin(name)
    try:
        manager.register(configure(target, {}), name)
    except Exception as error:
        raise ConfigError(f"cannot be loaded: {describe(error)}") from error
    return Hooks(manager)[hook]


def bundled_presets() -> Iterator[Path]:
    """The preset files and folders that other packages ship."""
    for name, entries in installed(GROUP).items():
        if entries[0].dist and entries[0].dist.name == "hostbus":
            continue
        try:
            for hook in chain_of(name, "hostbus_preset_bundles"):
                yield from map(Path, hook.call({}) or ())
        except Exception:
            continue  # A broken package must not hide the presets of others. `hostbus plugins` reports it.
