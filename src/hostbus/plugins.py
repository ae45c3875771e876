"""Loading the plugins that a preset switches on."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
lazy from difflib import get_close_matches

import pluggy

from . import hookspecs
from .convert import Invalid, suggest
from .entry_points import installed
from .errors import ConfigError, describe
from .hooks import Chain, Hooks
from .schema import Signature

if TYPE_CHECKING:
    from .presets import Preset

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


def load_plugins(preset: Preset, extras: Sequence[object] = ()) -> Hooks:
    """Import, configure and check every plugin of *preset*, and then *extras*. Any fault raises `ConfigError`."""
    plugins: dict[str, Any] = {}

    def blame(name: str, error: BaseException) -> ConfigError:
        reason, location = (error.reason, error.location) if isinstance(error, Invalid) else (describe(error), ())
        if name in preset.settings.plugins:
            return preset.document.error(reason, "plugins", name, *location)
        return ConfigError(f"plugin {name}: {describe(error)}")

    name = ""
    manager = new_manager()
    try:
        for name, settings in preset.settings.plugins.items():
            if settings is not False:
                plugins[name] = configure(import_plugin(name), {} if settings is True else settings)
            elif name not in installed(GROUP) and get_close_matches(name.lower(), plugins, cutoff=0.8):
                import_plugin(name)  # Raises, since a misspelling would leave the plugin that was meant on.
        for extra in extras:
            name = getattr(extra, "__name__", type(extra).__name__)
            name += f"#{len(plugins)}" * (name in plugins)
            plugins[name] = configure(extra, {})
        for name in plugins:
            _check_needs(plugins[name], plugins)
            if specs := getattr(plugins[name], "hostbus_hookspecs", None):
                manager.add_hookspecs(specs)
        for name in _needed_first(plugins):
            register(manager, name, plugins[name])
    except Exception as error:
        raise blame(name, error) from error
    return Hooks(manager)


def _check_needs(plugin: object, plugins: Mapping[str, Any]) -> None:
    for needed in getattr(plugin, "hostbus_needs", ()):
        if needed not in plugins:
            raise ConfigError(f"needs the plugin {needed!r}; add `{needed}: true` under `plugins`")


def _needed_first(plugins: Mapping[str, Any]) -> list[str]:
    ordered: dict[str, None] = {}

    def visit(name: str, waiting: tuple[str, ...]) -> None:
        if name not in ordered and name not in waiting:
            for needed in getattr(plugins[name], "hostbus_needs", ()):
                visit(needed, (*waiting, name))
            ordered[name] = None

    for name in plugins:
        visit(name, ())
    return list(ordered)


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(hookspecs)
    return manager


def register(manager: pluggy.PluginManager, name: str, plugin: object) -> None:
    """Register *plugin*, refusing every mistake that would otherwise leave a policy silently unused."""
    known = [hook for hook, caller in vars(manager.hook).items() if caller.has_spec()]
    manager.register(plugin, name)
    for attribute in dir(plugin):
        options = manager.parse_hookimpl_opts(plugin, attribute)
        if options is None:
            if attribute in known or (attribute.startswith(f"{GROUP}_") and _is_function(getattr(plugin, attribute))):
                raise ConfigError(f"{attribute} lacks the decorator @hostbus.hookimpl")
        elif options.get("wrapper") or options.get("hookwrapper"):
            raise ConfigError(f"{attribute} is a wrapper, which could undo another plugin's denial; make it plain")
        elif (options.get("specname") or attribute) not in known and not options.get("optionalhook"):
            hint = suggest(attribute, known)
            raise ConfigError(f"{attribute} is not a hook, or the plugin that declares it is off; {hint}")
    if not manager.get_hookcallers(plugin) and not hasattr(plugin, "hostbus_hookspecs"):
        raise ConfigError(
            "has no hooks, so it would do nothing; if they are in a class, name that (`module:Class` in an entry "
            "point), and return tools and handlers from hostbus_register_tools and hostbus_register_handlers"
        )


def _is_function(value: object) -> bool:
    return inspect.isfunction(value) or inspect.ismethod(value)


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
