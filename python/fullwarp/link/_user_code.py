"""Which code is the user's own, and which variables it reads. A library's code is known by its name alone."""

import argparse
import contextlib
import dataclasses
import dis
import functools
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_SCRIPTS = ("__main__", "__mp_main__")
#: They may have been built from source, anywhere.
_LIBRARIES = ("torch", "numpy")


@functools.cache
def _is_library_file(path: str) -> bool:
    return (
        not path.endswith(".py")
        or path.startswith(sysconfig.get_path("stdlib") + os.sep)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    )


def _is_library_namespace(names: Mapping[str, Any]) -> bool:
    package = str(names.get("__name__")).partition(".")[0]
    if package in _SCRIPTS or package in _LIBRARIES:
        return package in _LIBRARIES
    path = names.get("__file__") or getattr(sys.modules.get(package), "__file__", None)
    return _is_library_file(os.fspath(path)) if path else package in sys.stdlib_module_names


def is_in_a_library(definition: types.ModuleType | types.FunctionType | type) -> bool:
    if isinstance(definition, types.ModuleType):
        return _is_library_namespace(vars(definition))
    # What a function makes depends on more than its name.
    if "<" in definition.__qualname__:
        return False
    if isinstance(definition, types.FunctionType) and not _is_library_namespace(definition.__globals__):
        return False
    if module := sys.modules.get(definition.__module__):
        return is_in_a_library(module)
    return isinstance(definition, type) and types.FunctionType not in map(type, vars(definition).values())


def members_of(owner: types.ModuleType | type) -> dict[str, Any]:
    """Without the records that Python keeps there, and the modules that a module imports."""
    return {
        name: value
        for name, value in vars(owner).items()
        if not (name == "_abc_impl" or isinstance(value, types.ModuleType))
        and (not name.startswith("__") or callable(value) or hasattr(type(value), "__get__"))
    }


class _Reads(NamedTuple):
    #: The instruction, the variable, and the attributes or keys that follow it.
    paths: list[tuple[str, str, list[str]]]
    imports: list[tuple[str, int]]
    names: list[str]
    texts: list[str]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _path_from(steps: list[dis.Instruction], at: int) -> list[str]:
    """`a.b["c"]` gives `.b` and `[c`."""
    step = steps[at]
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return [f".{step.argval}", *_path_from(steps, at + 1)]
    is_text = step.opname == "LOAD_CONST" and isinstance(step.argval, str)
    if is_text and (steps[at + 1].opname == "BINARY_SUBSCR" or steps[at + 1].argrepr == "[]"):
        return [f"[{step.argval}", *_path_from(steps, at + 2)]
    return []


@functools.lru_cache(1 << 14)
def _reads_of(code: types.CodeType) -> _Reads:
    steps, reads = [*_instructions(code)], _Reads([], [], [], [])
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF"):
            reads.paths.append((step.opname, step.argval, _path_from(steps, at + 1)))
        elif step.opname == "IMPORT_NAME":
            reads.imports.append((step.argval, steps[at - 2].argval))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            reads.names.append(step.argval)
        # A shell sets `_` to the command that it ran.
        elif step.opname == "LOAD_CONST" and str(step.argval).isidentifier() and step.argval != "_":
            reads.texts.append(str(step.argval))
    return reads


def _fields_of(value: Any, access: str) -> Mapping[str, Any]:
    """Empty unless the value is a plain holder of settings."""
    if access == "[":
        return value if type(value) is dict else {}
    if isinstance(value, types.ModuleType):
        return vars(value)
    if isinstance(value, type):
        return {name: field for name, field in vars(value).items() if not hasattr(type(field), "__get__")}
    is_plain = isinstance(value, argparse.Namespace | types.SimpleNamespace) or dataclasses.is_dataclass(
        value
    )
    return getattr(value, "__dict__", {}) if is_plain else {}


def _used_part(value: Any, path: list[str]) -> Any:
    """Each trial has other arguments, so of a set of them only those that the code reads count."""
    is_of_library = False
    for step in path:
        is_of_library |= isinstance(value, types.ModuleType) and is_in_a_library(value)
        if step[1:] not in (fields := _fields_of(value, step[0])):
            break
        value = fields[step[1:]]
    # A program may have set a library's option.
    is_no_option = (is_of_library and not isinstance(value, int | float | str)) or value is os.environ
    return None if is_no_option else value


def _named_members(module: types.ModuleType | None, names: list[str]) -> Iterator[Any]:
    """For an import inside a function, whose local variables are not followed."""
    modules = [module] if module is not None else []
    for one in modules:
        for member in () if is_in_a_library(one) else map(vars(one).get, names):
            if not isinstance(member, types.ModuleType):
                yield member
            elif member not in modules:
                modules.append(member)


def inputs_of(function: types.FunctionType) -> list[Any]:
    """The present values of the outer variables that it reads, and of the environment's that it names."""
    reads, cells = _reads_of(function.__code__), {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not assigned yet.
            cells[name] = cell.cell_contents
    is_own = not _is_library_namespace(function.__globals__)
    names = function.__globals__ if is_own else {}
    inputs: list[Any] = [function.__defaults__, function.__kwdefaults__, vars(function)]
    inputs += [
        _used_part((cells if "DEREF" in load else names).get(name), path) for load, name, path in reads.paths
    ]
    if is_own:
        inputs += map(os.environ.get, reads.texts)
        for name, level in reads.imports:
            package = [(names.get("__package__") or "").rsplit(".", level - 1)[0]] if level else []
            inputs += _named_members(sys.modules.get(".".join([*package, name]).rstrip(".")), reads.names)
    return inputs
