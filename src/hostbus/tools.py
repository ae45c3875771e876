"""Tools, the `tool` decorator, and the set of tools that a preset offers."""

import inspect
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol, overload

import attrs

from .calls import ID_RULE, Call, is_id
from .convert import suggest
from .errors import ConfigError, ToolError, describe
from .presets import Preset
from .schema import Signature
from .strict_json import MAX_NODES
from .threads import awaited_in_thread


class Parameters(Protocol):
    @property
    def schema(self) -> Mapping[str, Any]:
        """The JSON Schema of the arguments."""

    def bind(self, arguments: Mapping[str, Any]) -> Any:
        """Check frozen *arguments*, and return what the tool's `run` takes. Raise `Invalid` or `ToolError`."""


@attrs.frozen(kw_only=True, eq=False)
class Tool:
    """Something that a model or a program can call. `@tool` makes one from a function."""

    name: str
    description: str
    parameters: Parameters
    run: Callable[[Call, Any], Awaitable[Any]]  # Returns a value or a `Result`, or raises `ToolError`.
    read_only: bool = False  # It changes nothing.
    exclusive: bool = False  # Within a model's reply it runs alone, after the calls before it.
    durable: bool = False  # It logs its call itself before it acts (`Call.log`), and it handles keys.
    max_nodes: int = MAX_NODES


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, read_only: bool = False, exclusive: bool = False
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **traits: Any) -> Any:
    """Make a tool of a function: its docstring is the description, and its signature the schema.

    A parameter annotated `Call` receives the call. A plain `def` runs in a thread.
    """
    if function is None:
        return partial(tool, name=name, **traits)
    signature = Signature(function, (Call,))
    is_async = inspect.iscoroutinefunction(function)

    async def run(call: Call, bound: dict[str, Any]) -> Any:
        if signature.context_name:
            bound[signature.context_name] = call
        if is_async:
            return await function(**bound)
        try:
            return await awaited_in_thread(partial(function, **bound))
        except CancelledError as cancelled:
            if not traits.get("read_only"):
                cancelled.add_note("The tool could not be stopped, so it may still finish its work.")
                call.note_left_running()
            raise

    description = inspect.getdoc(function) or ""
    return Tool(name=name or function.__name__, description=description, parameters=signature, run=run, **traits)


class Toolbox:
    """The tools of one host. Iterating gives those that its preset allows."""

    def __init__(self, preset: Preset) -> None:
        self._preset = preset
        self._registered: dict[str, Tool] = {}
        self._allowed: dict[str, Tool] = {}

    def __iter__(self) -> Iterator[Tool]:
        return iter(list(self._allowed.values()))

    def get(self, name: str) -> Tool | None:
        return self._allowed.get(name)

    def registered(self, name: str) -> Tool | None:
        """Like `get`, but also if the preset hides it."""
        return self._registered.get(name)

    def add(self, new: Tool) -> Callable[[], None]:
        """Check and add a tool. The function returned removes it, and may be called again."""
        if not isinstance(new, Tool):
            name = getattr(new, "__name__", getattr(new, "name", new))
            advice = "decorate it with @hostbus.tool, or return a handler from hostbus_register_handlers"
            raise ConfigError(f"{name!r} is not a tool; {advice}")
        if not is_id(new.name):
            raise ConfigError(f"the tool name {new.name!r} is not {ID_RULE}")
        if new.name in self._registered:
            raise ConfigError(f"there is already a tool named {new.name!r}; rename one, or switch its plugin off")
        try:
            _ = new.parameters.schema
        except Exception as error:
            raise ConfigError(f"the parameters of the tool {new.name!r} are unusable: {describe(error)}") from error
        self._registered[new.name] = new
        if self._preset.settings.tools.admits(new.name):
            self._allowed[new.name] = new

        def remove() -> None:
            if self._registered.get(new.name) is new:
                del self._registered[new.name]
                self._allowed.pop(new.name, None)

        return remove

    def refusal(self, name: str) -> ToolError:
        """Why *name*, which `get` does not find, cannot be called."""
        if name in self._registered:
            message = f"The preset {self._preset.name} does not allow the tool {name!r} (see its `tools` key)"
            return ToolError("DENIED", f"{message}; {suggest('', list(self._allowed))}")
        return ToolError("UNKNOWN_TOOL", f"There is no tool {name!r}; {suggest(name, list(self._allowed))}")
