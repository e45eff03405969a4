"""The values that a function holds or reads, apart from its arguments.

In the user's own code, that includes the global variables that it names. Installed packages are
not searched so: their globals are caches, not inputs.
"""

import contextlib
import dataclasses
import dis
import functools
import sys
from argparse import Namespace
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

# Beside one of these, a global float may be a start time or a deadline.
_CLOCKS = {"time", "monotonic", "perf_counter"}


def _is_own(module: dict[str, Any]) -> bool:
    """Whether the module with these globals is the user's script, notebook or helper."""
    package, file = str(module.get("__name__")).partition(".")[0], module.get("__file__")
    installed = "site-packages" in str(file) or "dist-packages" in str(file)
    return not (installed or package == "jaxiq" or package in sys.stdlib_module_names)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _fields(item: Any) -> dict[str, Any]:
    """The attributes of a plain holder of settings, and none of any other object."""
    own = isinstance(item, ModuleType) and _is_own(vars(item))
    if own or isinstance(item, Namespace | SimpleNamespace):
        return vars(item)
    fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
    return {field.name: getattr(item, field.name, None) for field in fields}


class Reach:
    """A walk through what functions hold, which meets each object once.

    Code that is not `pure` may read flags, counters and logs. So of its global variables and
    settings only floats, arrays and functions count.
    """

    def __init__(self, pure: bool) -> None:
        self._pure = pure
        self._seen: dict[int, Any] = {}
        self._unread: list[dict[str, Any]] = []
        self._attributes: set[str] = set()

    def _counts(self, value: Any) -> bool:
        quantity = isinstance(value, float) or hasattr(type(value), "dtype")
        return self._pure or quantity or callable(value) or bool(_fields(value))

    def _globals(self, function: FunctionType) -> list:
        """The globals that it reads. A name that it also assigns, as a counter, is no input."""
        names = defaultdict(set)
        for step in _instructions(function.__code__):
            if isinstance(step.argval, str):
                names[step.opname].add(step.argval)
        self._attributes |= (names["LOAD_ATTR"] | names["LOAD_METHOD"]) - names["STORE_ATTR"]
        read = sorted(names["LOAD_GLOBAL"] - names["STORE_GLOBAL"])
        values = filter(self._counts, map(function.__globals__.get, read))
        timed = not self._pure and _CLOCKS & {*read, *function.__code__.co_names}
        return [value for value in values if not (timed and type(value) is float)]

    def settings(self) -> tuple:
        """The attributes of the holders met so far that any code met so far names, each once."""
        found = [
            fields.pop(name)
            for fields in self._unread
            for name in sorted(self._attributes & set(fields))
        ]
        return tuple(filter(self._counts, found))

    def enclosed(self, item: Any) -> tuple:
        """What a function, a list or a dictionary holds, if it is met for the first time."""
        if id(item) in self._seen:
            return ()
        self._seen[id(item)] = item
        if isinstance(item, list):
            return tuple(item)
        if isinstance(item, dict):
            # JAX sorts the keys too, but for those of an OrderedDict.
            sort = set(map(type, item)) in ({str}, {int}) and not isinstance(item, OrderedDict)
            return tuple((key, item[key]) for key in (sorted(item) if sort else item))
        if isinstance(item, functools.partial):
            return item.func, item.args, item.keywords
        if isinstance(item, CodeType):
            return item.co_code, item.co_names, item.co_consts
        if fields := _fields(item):
            # A dataclass's methods read its fields too.
            self._unread.append({**vars(type(item)), **fields})
        if not callable(item):
            return ()
        names = "__wrapped__", "__defaults__", "__kwdefaults__", "__code__", "__self__"
        values = [getattr(item, name, None) for name in names]
        for cell in getattr(item, "__closure__", None) or ():
            with contextlib.suppress(ValueError):
                values.append(cell.cell_contents)
        function = getattr(item, "__func__", item)
        if isinstance(function, FunctionType) and _is_own(function.__globals__):
            values += self._globals(function)
        return *values, type(item).__call__ if fields else None
