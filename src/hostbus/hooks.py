"""Calling hooks. pluggy registers, checks and orders them; it cannot await them, so a `Chain` does."""

import inspect
from collections.abc import Mapping
from typing import Any

import pluggy


class Hook:
    """One plugin's implementation of a hook."""

    __slots__ = ("_argnames", "_function", "is_async", "plugin")

    def __init__(self, implementation: pluggy.HookImpl) -> None:
        self.plugin = implementation.plugin_name
        self.is_async = inspect.iscoroutinefunction(implementation.function)
        self._function = implementation.function
        self._argnames = implementation.argnames

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """Call it with those of *arguments* that it takes."""
        return self._function(*[arguments[name] for name in self._argnames])

    async def answer(self, arguments: Mapping[str, Any]) -> Any:
        answer = self.call(arguments)
        return await answer if hasattr(answer, "__await__") else answer


class Chain(tuple[Hook, ...]):
    """The implementations of one hook, in pluggy's order: the last registered comes first."""

    async def all(self, **arguments: Any) -> list[Any]:
        """Every answer but `None`."""
        return [answer for hook in self if (answer := await hook.answer(arguments)) is not None]

    async def first(self, **arguments: Any) -> Any:
        """The first answer that is not `None`. Later implementations are not called."""
        for hook in self:
            if (answer := await hook.answer(arguments)) is not None:
                return answer
        return None


class Hooks(dict[str, Chain]):
    """The chains of one preset by hook name, and its plugins."""

    def __init__(self, manager: pluggy.PluginManager) -> None:
        super().__init__(
            (name, Chain(map(Hook, reversed(caller.get_hookimpls())))) for name, caller in vars(manager.hook).items()
        )
        self.plugins: Mapping[str, Any] = dict(manager.list_name_plugin())
