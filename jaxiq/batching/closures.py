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
    return [(value, *(_settings(value, names, depth - 1) if depth else ())) for value in values]


def enclosed(item: Any) -> tuple:
    """What a function, a list or a dictionary holds. It may hold itself."""
    if isinstance(item, list):
        return tuple(item)
    if isinstance(item, dict):
        named = all(isinstance(key, str) for key in item)
        return tuple((key, item[key]) for key in (sorted(item) if named else item))
    if isinstance(item, functools.partial):
        return item.func, item.args, item.keywords
    if isinstance(item, CodeType):
        return item.co_code, item.co_names, item.co_consts
    if isinstance(item, ModuleType):
        return ()
    names = "__wrapped__", "__defaults__", "__kwdefaults__", "__code__", "__self__"
    values = [getattr(item, name, None) for name in names]
    for cell in getattr(item, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    function = getattr(item, "__func__", item)
    if isinstance(function, FunctionType) and _is_own(module := function.__globals__):
        values += [module.get(name) for name in _read(function.__code__, "GLOBAL")]
        attributes = _read(function.__code__, "ATTR", "METHOD")
        holders = [*values, *(function.__defaults__ or ())]
        values += [tuple(_settings(holder, attributes)) for holder in holders]
    return tuple(values)
