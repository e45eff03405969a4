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
from collections import OrderedDict
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any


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


def _read(code: CodeType, *kinds: str) -> list[str]:
    """The names that the code loads. One that it also assigns, as a counter, is no input."""
    steps = [(step.opname, step.argval) for step in _instructions(code)]
    loaded, stored = (
        {name for action, name in steps if action.removeprefix(verb) in kinds}
        for verb in ("LOAD_", "STORE_")
    )
    return sorted(loaded - stored)


def _settings(item: Any, names: list[str], depth: int = 4) -> list:
    """The attributes of these names, if the item is a plain holder of settings."""
    own = isinstance(item, ModuleType) and _is_own(vars(item))
    if own or isinstance(item, Namespace | SimpleNamespace):
        held = vars(item)
    elif dataclasses.is_dataclass(item):
        held = {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
    else:
        return []
    values = [held[name] for name in names if name in held]
    return values + [inner for one in values if depth for inner in _settings(one, names, depth - 1)]


def _is_quantity(value: Any) -> bool:
    return isinstance(value, float) or hasattr(type(value), "dtype") or callable(value)


def enclosed(item: Any, pure: bool) -> tuple:
    """What a function, a list or a dictionary holds. It may hold itself.

    A function that is not `pure` may read flags, counters and logs. So of its global variables and
    settings only floats, arrays and functions count.
    """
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
    if not callable(item):
        return ()
    names = "__wrapped__", "__defaults__", "__kwdefaults__", "__code__", "__self__"
    values = [getattr(item, name, None) for name in names]
    for cell in getattr(item, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    function = getattr(item, "__func__", item)
    if isinstance(function, FunctionType) and _is_own(module := function.__globals__):
        read = [module.get(name) for name in _read(function.__code__, "GLOBAL")]
        attributes = _read(function.__code__, "ATTR", "METHOD")
        for holder in (*read, *values, *(function.__defaults__ or ())):
            read += _settings(holder, attributes)
        values += [value for value in read if pure or _is_quantity(value)]
    return tuple(values)
