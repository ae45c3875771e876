"""Handlers: the functions that do the bus's slow work."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, overload

import attrs

from hostbus import Call, ConfigError, Invalid, Parameters, Signature, ToolError, awaited_in_thread

from .context import BlockingContext, Context


class HandlerError(ToolError):
    """Raise it to end the request `failed`, with a code and a message that the caller can read."""


class OutcomeUnknown(ToolError):
    """Raise it, usually from `recover`, to end the request `unknown`: the work may or may not have been done."""

    def __init__(self, message: str, code: str = "INTERRUPTED") -> None:
        super().__init__(code, message)


@attrs.frozen
class Output:
    """A page of what a job has printed. `next_offset` is where the following page starts."""

    text: str
    next_offset: int
    more: bool = False


@attrs.frozen
class Step:
    """A handler's function, or its `recover`. It takes the context and the validated input."""

    start: Callable[[Context, Any], Awaitable[Any]]
    interruptible: bool = True
    signature: Signature | None = None


def _step(function: Callable[..., Any], signature: Signature) -> Step:
    is_async = inspect.iscoroutinefunction(function)

    async def start(context: Context, bound: dict[str, Any]) -> Any:
        if signature.context_name:
            bound = bound | {signature.context_name: context if is_async else BlockingContext(context)}
        return await (function(**bound) if is_async else awaited_in_thread(partial(function, **bound)))

    return Step(start, interruptible=is_async, signature=signature)


def _signature(function: Callable[..., Any]) -> Signature:
    return Signature(function, (Context, BlockingContext))


@attrs.define(kw_only=True, eq=False)
class Handler:
    """`@handler` makes one from a function."""

    name: str
    description: str
    parameters: Parameters
    work: Step
    recovery: Step | None = None
    recovery_limit: int | None = 3  # Recoveries that may die with their host before the request ends `unknown`.
    read_output: Callable[[Call, int], Awaitable[Output]] | None = None
    input_error: str | Callable[[Mapping[str, Any]], str] = "INVALID_INPUT"
    read_only: bool = False
    exclusive: bool = False
    variant: str = ""  # Tells implementations of one name apart, so that none takes up what another was given.

    def recover[F: Callable[..., Any]](self, function: F) -> F:
        """Decorate the function that takes over after a crash. It has the handler's parameters."""
        self.recovery = _step(function, _signature(function))
        return function

    def check(self) -> None:
        """Refuse a `recover` that cannot take the handler's input. After a crash it would be too late to mend."""
        ours, theirs = self.work.signature, self.recovery and self.recovery.signature
        if ours and theirs and ours.defaults != theirs.defaults:
            raise ConfigError(f"the recover of {self.name!r} must take the same parameters, with the same defaults")

    def output[F: Callable[[Call, int], Awaitable[Output]]](self, function: F) -> F:
        """Decorate `async def (call, offset)`, which reads a request's output for `job_output`.

        Any process may call it, during the work or after it. `call.id` is the handler's `ctx.unique_id`.
        """
        self.read_output = function
        return function

    @property
    def schema(self) -> Mapping[str, Any]:
        return self.parameters.schema

    def bind(self, arguments: object) -> Any:
        if not isinstance(arguments, Mapping):
            raise self._refusal({}, "expected an object")
        try:
            return self.parameters.bind(arguments)
        except Invalid as problem:
            raise self._refusal(arguments, str(problem)) from None

    def _refusal(self, arguments: Mapping[str, Any], problem: str) -> ToolError:
        code = self.input_error if isinstance(self.input_error, str) else self.input_error(arguments)
        return ToolError(code, f"Invalid input for {self.name}: {problem}")


@overload
def handler(function: Callable[..., Any], /) -> Handler: ...
@overload
def handler(
    *,
    name: str | None = None,
    idempotent: bool = False,
    recovery_limit: int | None = 3,
    input_error: str | Callable[[Mapping[str, Any]], str] = "INVALID_INPUT",
    read_only: bool = False,
    exclusive: bool = False,
) -> Callable[[Callable[..., Any]], Handler]: ...
def handler(
    function: Callable[..., Any] | None = None, /, *, name: str | None = None, idempotent: bool = False, **traits: Any
) -> Any:
    """Make a handler of a function: its docstring is the description, and its signature the schema.

    A parameter annotated `Context` receives the context. A plain `def` runs in a thread. An *idempotent* handler is
    its own `recover`, so after a crash it runs again.
    """
    if function is None:
        return partial(handler, name=name, idempotent=idempotent, **traits)
    signature = _signature(function)
    work = _step(function, signature)
    return Handler(
        name=name or function.__name__,
        description=inspect.getdoc(function) or "",
        parameters=signature,
        work=work,
        recovery=work if idempotent else None,
        **traits,
    )
