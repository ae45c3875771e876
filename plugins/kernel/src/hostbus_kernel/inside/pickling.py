"""cloudpickle, mended where what a cell defined would come back changed, or not at all."""

from __future__ import annotations

import builtins
import enum
import functools
import io
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CellType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

_DISPATCHER_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
# An older Python lacks some of these, and nothing is an instance of ().
_ALIAS: Any = getattr(typing, "TypeAliasType", ())
_SENTINEL: Any = getattr(builtins, "sentinel", ())


class LeftOut(BaseException):
    """Not an `Exception`, which an object's own pickling code might swallow."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: object) -> None:
        super().__init__(file)
        self._cells: dict[int, CellType] = {}  # One stand-in for each cell. The memo keeps their functions alive.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            raise LeftOut("a file")  # cloudpickle would make a StringIO of it.
        if isinstance(value, FunctionType):
            return self._reduce_function(value)
        if isinstance(value, type):
            reduced = super().reducer_override(value)
            is_whole = reduced is not NotImplemented and reduced[-1] is cloudpickle.cloudpickle._class_setstate
            return _reduce_class(value, reduced) if is_whole else reduced
        if isinstance(value, (functools._lru_cache_wrapper, typing.NewType, _ALIAS, _SENTINEL)) and _is_own(value):
            return _reduce_named(value)
        if isinstance(value, BaseException) and _needs_its_own_arguments(type(value)):
            return type(value).__new__, (type(value), *value.args), vars(value)
        return super().reducer_override(value)

    def _reduce_function(self, function: Any) -> Any:
        """cloudpickle gives each function copies of its globals and of its closure, so it would miss later changes."""
        if function.__code__ is _DISPATCHER_CODE and _is_own(function):  # Its cache holds weak references.
            return functools.singledispatch, (function.__wrapped__,), dict(function.registry), None, None, _register
        with _readable_annotations(function):
            reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        make, (code, namespace, name, defaults, _), (attributes, slots), *rest = reduced
        if function.__globals__ is _live_namespace():
            namespace, slots["__globals__"] = _Namespace(), {}
        if parameters := getattr(function, "__type_params__", ()):
            slots["__type_params__"] = parameters
        closure = tuple(self._cells.setdefault(id(cell), CellType()) for cell in function.__closure__ or ())
        return make, (code, namespace, name, defaults, closure or None), (attributes, slots), *rest


def _is_own(value: object) -> bool:
    return getattr(value, "__module__", None) == "__main__"


def _live_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _Namespace:
    def __reduce__(self) -> tuple[Any, ...]:
        return _live_namespace, ()


def _register(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _needs_its_own_arguments(kind: type[BaseException]) -> bool:
    """pickle would call its `__init__` with `args`, which may be anything else."""
    return _is_own(kind.__init__) and kind.__reduce__ is BaseException.__reduce__


# What pickle would keep only the name of


def _reduce_named(value: Any) -> tuple[Any, ...]:
    if isinstance(value, functools._lru_cache_wrapper):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if isinstance(value, _ALIAS) and not value.__type_params__:  # In two steps, since its value may name it.
        box: list[object] = []
        return _alias, (value.__name__, box), (box, value.__value__), None, None, _fill_box
    if isinstance(value, _ALIAS):
        return _made_in_a_cell, (_ALIAS, (value.__name__, value.__value__), {"type_params": value.__type_params__})
    arguments = (value.__name__,) if isinstance(value, _SENTINEL) else (value.__name__, value.__supertype__)
    return _made_in_a_cell, (type(value), arguments, {})


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _alias(name: str, box: list[object]) -> Any:
    scope = {"__name__": "__main__", "__box__": box}
    exec(f"type {name} = __box__[0]", scope)
    return scope[name]


def _fill_box(_: object, state: tuple[list[object], object]) -> None:
    state[0].append(state[1])


def _made_in_a_cell(make: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """These take their module from the caller's frame."""
    return FunctionType((lambda f, a, o: f(*a, **o)).__code__, _live_namespace())(make, arguments, options)


# Annotations, which Python evaluates on demand since 3.14


def _annotations(owner: Any) -> dict[str, Any]:
    """As text, if they name something that does not exist."""
    try:
        return dict(owner.__annotations__)
    except Exception:
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)


@contextmanager
def _readable_annotations(function: Any) -> Iterator[None]:
    with ExitStack() as undo:
        try:
            function.__annotations__  # noqa: B018
        except Exception:
            undo.callback(setattr, function, "__annotate__", function.__annotate__)
            function.__annotations__ = _annotations(function)
        yield


# Classes


def _reduce_class(kind: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    make, arguments, (attributes, slots), *_ = reduced
    sets_its_own_slots = typing.NamedTuple in vars(kind).get("__orig_bases__", ())
    if make is cloudpickle.cloudpickle._make_skeleton_class and "__slots__" in vars(kind) and not sets_its_own_slots:
        arguments[3]["__slots__"] = kind.__slots__  # Set on the finished class, it would have no effect.
    attributes["__qualname__"] = kind.__qualname__
    if getattr(kind, "__annotate__", None):
        attributes.pop("__annotate__", None)
        attributes["__annotations__"] = _annotations(kind)
    members = {
        name: {key: value for key, value in vars(member).items() if not (key.startswith("_") and key.endswith("_"))}
        for name, member in (kind.__members__.items() if issubclass(kind, enum.Enum) else ())
    }
    state = ((attributes, slots), members)
    return _make_class, (make, arguments, kind.__bases__, type(kind)), state, None, None, _fill_class


def _make_class(make: Callable[..., type], arguments: tuple[Any, ...], bases: tuple[type, ...], meta: type) -> type:
    """A cell's own hooks have run once for this class, and what they did is in the snapshot."""
    hooks = {(each, "__init_subclass__") for base in bases for each in base.__mro__}
    hooks |= {(each, name) for each in meta.__mro__ for name in ("__new__", "__init__")}
    with ExitStack() as undo:
        for owner, name in hooks:
            if _is_own(owner) and name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
                delattr(owner, name)
        return make(*arguments)


def _fill_class(kind: Any, state: tuple[Any, dict[str, dict[str, Any]]]) -> None:
    cloudpickle.cloudpickle._class_setstate(kind, state[0])
    for name, attributes in state[1].items():
        vars(kind[name]).update(attributes)
