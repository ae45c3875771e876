"""Loading the plugins that a preset switches on, and checking them completely before any runs."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any
lazy from difflib import get_close_matches

import pluggy

from .convert import Invalid, suggest
from .entry_points import installed
from .errors import ConfigError, describe
from .hooks import Hooks
from .plugins import GROUP, configure, import_plugin, new_manager
from .presets import Preset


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
            _register(manager, name, plugins[name])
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


def _register(manager: pluggy.PluginManager, name: str, plugin: object) -> None:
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
