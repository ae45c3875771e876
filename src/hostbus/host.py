"""A host: one preset's plugins and tools, on a store."""

import asyncio
import inspect
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
lazy import tempfile

from .errors import ConfigError, StoreError, describe
from .hooks import Hook, Hooks
from .loading import load_plugins
from .observers import Observer, Observers
from .pipeline import Pipeline
from .plugins import chain_of
from .policy import Policy
from .presets import DEFAULT_PRESET, Preset, load_preset
from .session import Session
from .sessions import Folder, enter_session, home_folder, open_store, workspace_session_id
from .store import Store
from .tools import Toolbox
lazy from .models import Model


@asynccontextmanager
async def open_host(
    preset: Folder = DEFAULT_PRESET,
    *,
    home: Folder | None = None,
    workspace: Folder | None = None,
    plugins: Sequence[object] = (),
    connect: bool = True,
) -> AsyncIterator[Host]:
    """Load *preset*, a name or a path, with the extra modules or objects in *plugins*.

    With *connect* false, as for reading what is stored, it starts or reaches no MCP server and lacks their tools.

    Leaving the block is a shutdown: running work is cancelled unless it can be recovered, and queued work is kept.
    """
    try:
        home, workspace = home_folder(home), Path(workspace or ".").expanduser().resolve()
    except FileNotFoundError:
        raise ConfigError("The current folder has been deleted. Change to another.") from None
    if not workspace.is_dir():
        raise ConfigError(f"The workspace {workspace} is not a folder.")
    loaded = load_preset(preset, home)
    hooks = load_plugins(loaded, plugins)
    async with open_store(home if loaded.settings.store == "disk" else None) as store:
        host = Host(loaded, hooks, store, home, workspace, connects=connect)
        try:
            await host.start()
            yield host
        finally:
            await host.close()


class Host:
    def __init__(
        self, preset: Preset, hooks: Hooks, store: Store, home: Path, workspace: Path, *, connects: bool = True
    ) -> None:
        self.preset = preset
        self.hooks = hooks
        self.store = store
        self.home = home
        self.workspace = workspace
        self.connects = connects  # If false, no plugin may start or reach a server as it loads.
        self.controls = list(preset.files)  # Files that decide what runs. No tool may write them; plugins add theirs.
        self.tools = Toolbox(preset)
        self.observers = Observers()
        self.policy = Policy(hooks, preset.settings.policy_timeout)
        self.pipeline = Pipeline(self.tools, self.policy, self.observers, hooks, store.owners)
        self._models: dict[str, Model] = {}
        self._opening_model = asyncio.Lock()
        self._lifespans = AsyncExitStack()
        self._resources = AsyncExitStack()

    @cached_property
    def files(self) -> Path:
        """The folder that holds each session's folder."""
        if self.store.path:
            return self.home / "sessions"
        return Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="hostbus-")))

    async def session(self, session_id: str | None = None, *, workspace: Path | None = None) -> Session:
        """Open or create a session, in the host's workspace by default. Without a name it is a new one."""
        if session_id is None:
            session_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        return Session(self, await enter_session(self.store, session_id, self.preset.name, workspace or self.workspace))

    async def workspace_session(self) -> Session:
        """The workspace's own session, whose keys hold from one command to the next under any preset."""
        return await self.session(workspace_session_id(self.workspace))

    def observe(self, callback: Callable[[Any], object]) -> Observer:
        """Pass each event to *callback* until the observer is detached, as `async with` does. See `hostbus_observe`."""
        return self.observers.attach(callback, inspect.iscoroutinefunction(callback))

    async def model(self, reference: str) -> Model:
        """The model `PROVIDER:NAME`."""
        provider, _, name = reference.partition(":")
        if not provider or not name:
            raise ConfigError(
                f"Name a model as PROVIDER:NAME, such as openai:NAME or anthropic:NAME, not {reference!r}."
            )
        async with self._opening_model:
            if reference not in self._models:
                opener = await self._find_model(provider.lower(), name)
                self._models[reference] = await self._resources.enter_async_context(opener)
        return self._models[reference]

    async def _find_model(self, provider: str, name: str) -> Any:
        opener = await self.hooks["hostbus_model"].first(provider=provider, name=name)
        if opener is None and provider not in self.preset.settings.plugins:
            try:
                chain = chain_of(provider, "hostbus_model")
            except ConfigError as error:
                raise ConfigError(f"The model provider {provider!r} is unusable: {error}") from error
            opener = await chain.first(provider=provider, name=name)
        if opener is None:
            raise ConfigError(f"The plugin {provider!r} is switched off in this preset, or it provides no model.")
        return opener

    async def start(self) -> None:
        for hook in self.hooks["hostbus_observe"]:
            self.observers.attach(partial(_tell, hook), hook.is_async)
        for hook in reversed(self.hooks["hostbus_lifespan"]):
            with self.loading(hook.plugin):
                lifespan = hook.call({"host": self})
                await anext(lifespan)
                self._lifespans.push_async_callback(_stop, hook, anext(lifespan, None))
        for hook in reversed(self.hooks["hostbus_register_tools"]):
            with self.loading(hook.plugin):
                for tool in await hook.answer({"host": self}) or ():
                    self.tools.add(tool)

    @contextmanager
    def loading(self, plugin: str) -> Iterator[None]:
        """Turn any exception into a `ConfigError` that names *plugin* and the preset's line for it."""
        try:
            yield
        except StoreError, _Blamed:
            raise
        except Exception as error:
            if plugin in self.preset.settings.plugins:
                raise _Blamed(self.preset.document.error(describe(error), "plugins", plugin).message) from error
            raise _Blamed(f"plugin {plugin}: {describe(error)}") from error

    async def close(self) -> None:
        """Shut down. Calls that are still waiting end with `CLOSED`, or stay open if a model made them."""
        if self.pipeline.closed:
            return
        self.pipeline.closed = True
        async with aclosing(self.store), self._resources, self._lifespans:
            self._resources.push_async_callback(self.observers.close)
            for hook in self.hooks["hostbus_shutdown"]:
                await _stop(hook, hook.answer({"host": self}))
            await self.pipeline.drain()
            with suppress(StoreError):  # Closing the store tries once more, and reports it.
                await self.store.flush()


async def _stop(hook: Hook, stopping: Awaitable[object]) -> None:
    """A plugin that fails to stop is reported. It keeps no other from stopping, and no result from its caller."""
    try:
        await stopping
    except Exception as error:
        report = {"message": f"The plugin {hook.plugin} failed to stop", "exception": error}
        asyncio.get_running_loop().call_exception_handler(report)


class _Blamed(ConfigError):
    """It already names its plugin."""


def _tell(hook: Hook, event: object) -> Any:
    return hook.call({"event": event})
