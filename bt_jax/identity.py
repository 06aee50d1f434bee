"""A hash of code, and of all the code and constants that it names.

It reads the objects in memory and not their files, so it is right in a notebook, and for a file
that was edited after its import. Comments, docstrings and line numbers do not count. Installed
libraries count by name, and `versions` stands for their contents.
"""

import contextlib
import dataclasses
import dis
import functools
import importlib.metadata
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from bt_jax import store
from bt_jax.registry import Registry

# These compute no result, and hold state that changes as a run goes on.
BYSTANDERS = {
    f"bt_jax.{name}"
    for name in (
        *("errors", "host", "identity", "progress", "registry", "store"),
        *("training.checkpoints", "training.cluster", "stages.events"),
    )
}
INSTALLED = sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")
PLAIN = type(None), bool, int, float, complex, str, bytes, range, slice, re.Pattern, np.generic
# Where decorators, `partial`, properties, methods and `custom_vjp` keep what they wrap.
WRAPPED = "__wrapped__", "func", "args", "keywords", "fget", "__func__", "fwd", "bwd", "jvp"


class Code(NamedTuple):
    digest: str
    is_ours: bool  # all of it is in this package or its libraries


@functools.cache
def versions(names: tuple[str, ...]) -> dict[str, str]:
    """Of those distributions that are installed."""
    found = {}
    for name in names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "bt_jax"


def is_library(module: str) -> bool:
    if is_ours(module) or module == "__main__":
        return module in BYSTANDERS
    if file := getattr(sys.modules.get(module), "__file__", None):
        return file.startswith(INSTALLED) or "site-packages" in file or "dist-packages" in file
    # The type of all compiled Cython functions has a module of its own, without a file.
    return module.partition(".")[0] in sys.stdlib_module_names or module.startswith("_cython_")


@functools.cache
def instructions(code: types.CodeType) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """A hash of a function's steps, the globals that it loads, and every name that it uses."""
    steps: list[Any] = [code.co_varnames[: code.co_argcount], code.co_exceptiontable.hex()]
    loaded, names = list[str](), list(code.co_names)
    for step in dis.get_instructions(code):
        value = step.argval
        if isinstance(value, types.CodeType):
            value, inner_loaded, inner_names = instructions(value)
            loaded += inner_loaded
            names += inner_names
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.append(value)
        value = sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
        steps.append([step.opname, value])
    return store.digest(steps), tuple(sorted(set(loaded))), tuple(sorted(set(names)))


class Walk:
    """Describes objects as plain values. One that comes again is described by its number."""

    def __init__(self) -> None:
        self.seen: dict[tuple, tuple[int, Any]] = {}
        self.is_ours = True

    def follows(self, module: str) -> bool:
        if is_library(module):
            return False
        self.is_ours &= is_ours(module)
        return True

    def each(self, values: Iterable[Any], names: tuple[str, ...] = ()) -> list:
        return [self.describe(value, names) for value in values]

    def describe(self, value: Any, names: tuple[str, ...] = ()) -> Any:
        """Of a module, only the attributes in `names` count."""
        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, PurePath):
            return value.name  # a checkout may move
        if isinstance(value, set | frozenset):
            return sorted(map(repr, self.each(value)))
        if isinstance(value, tuple):
            return [self.describe(type(value)), self.each(value)]
        is_module = isinstance(value, types.ModuleType)
        if (key := (id(value), names if is_module else ())) in self.seen:
            return self.seen[key][0]
        self.seen[key] = len(self.seen), value  # held, so that no other object takes its id
        if is_module:
            used = [vars(value)[name] for name in names if name in vars(value)]
            return self.each(used, names) if self.follows(value.__name__) else value.__name__
        if isinstance(value, list | dict) and not isinstance(value, Registry):
            return self.each(value.items() if isinstance(value, dict) else value)
        if isinstance(value, type):
            return self.of_class(value)
        if isinstance(value, types.FunctionType):
            return self.of_function(value)
        return self.of_instance(value)

    def of_function(self, function: types.FunctionType) -> Any:
        if not self.follows(function.__globals__.get("__name__") or "builtins"):
            return [function.__qualname__, self.describe(getattr(function, "__wrapped__", None))]
        digest, loaded, names = instructions(function.__code__)
        reached = [function.__globals__.get(name) for name in loaded]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                reached.append(cell.cell_contents)
        # The annotations lead to the classes whose methods it may call.
        given = function.__defaults__, function.__kwdefaults__, *function.__annotations__.values()
        return [digest, self.each([*reached, *given], names)]

    def of_class(self, kind: type) -> Any:
        if not self.follows(kind.__module__):
            return kind.__qualname__
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if not name.startswith(("__", "_abc")) or inspect.isfunction(member)
            if not (name.startswith("__") and member.__code__.co_filename.startswith("<string>"))
        }
        fields = list(inspect.get_annotations(kind).values())
        return self.each([members, fields, kind.__bases__])

    def of_instance(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(value, "__array__"):
            array = np.asarray(value) if "key" not in str(getattr(value, "dtype", "")) else None
            is_numeric = array is not None and not array.dtype.hasobject
            return store.digest(array) if is_numeric else repr(value)
        if isinstance(value, types.GenericAlias | types.UnionType):
            return self.each(value.__args__)
        if dataclasses.is_dataclass(value):
            own = [getattr(value, f.name) for f in dataclasses.fields(value) if f.name != "parent"]
        elif not is_library(kind.__module__):
            own = sorted(getattr(value, "__dict__", {}).items())
        else:
            own = [getattr(value, name, None) for name in ("__name__", *WRAPPED)]
        return self.each([kind, *own])


def of_code(*objects: Any) -> Code:
    """For functions, classes and instances such as Flax modules."""
    walk = Walk()
    return Code(store.digest(walk.each(objects)), walk.is_ours)
