"""Which code is the user's own, and which variables it reads. A library's code is known by its name alone."""

import contextlib
import dis
import functools
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_SCRIPTS = ("__main__", "__mp_main__")
#: They may have been built from source, anywhere.
_LIBRARIES = ("torch", "numpy")
_ANY_PARAMETERS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_FILLERS = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL")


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


def _members_of(owner: types.ModuleType | type) -> dict[str, Any]:
    """Without the records that Python keeps there, and the modules that a module imports."""
    return {
        name: value
        for name, value in vars(owner).items()
        if not (name == "_abc_impl" or isinstance(value, types.ModuleType))
        and (not name.startswith("__") or callable(value) or hasattr(type(value), "__get__"))
    }


def function_inside(value: Any) -> Any:
    """For a wrapper that only caches or compiles it. Else None."""
    is_wrapper = isinstance(value, functools._lru_cache_wrapper) or type(value).__name__ == "CPUDispatcher"
    return value.__wrapped__ if is_wrapper else None


def cached_result(value: Any) -> list[Any]:
    """Of a cached function with no parameters, such as one that reads the settings. Else empty."""
    code = getattr(function_inside(value), "__code__", None)
    if code is None or not hasattr(value, "cache_info") or value.cache_info().currsize != 1:
        return []
    has_parameters = code.co_argcount or code.co_kwonlyargcount or code.co_flags & _ANY_PARAMETERS
    return [] if has_parameters else [value()]


def is_omegaconf(value: Any) -> bool:
    return type(value).__module__ in ("omegaconf.dictconfig", "omegaconf.listconfig")


#: `a.b["c"]()` reads `a` by the steps `(".", "b")`, `("[", "c")` and `("(", None)`.
_Step = tuple[str, Any]


class _Reads(NamedTuple):
    #: The instruction, the variable, and the steps that follow it.
    paths: list[tuple[str, str, list[_Step]]]
    imports: list[tuple[str, int]]
    names: list[str]
    texts: list[str]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname not in _FILLERS)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _path_from(steps: list[dis.Instruction], at: int) -> list[_Step]:
    step, after = steps[at], steps[at + 1 : at + 4]
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        if step.argval == "get" and after[0].opname == "LOAD_CONST" and _ends_call(after[1:]):
            return [("get", after[0].argval)]
        return [(".", step.argval), *_path_from(steps, at + 1)]
    if step.opname in ("CALL", "CALL_FUNCTION", "CALL_METHOD") and step.arg == 0:
        return [("(", None), *_path_from(steps, at + 1)]
    if step.opname == "LOAD_CONST" and (after[0].opname == "BINARY_SUBSCR" or after[0].argrepr == "[]"):
        return [("[", step.argval), *_path_from(steps, at + 2)]
    if step.opname == "LOAD_CONST" and steps[at - 2].argval == "getattr" and _ends_call(after):
        return [(".", step.argval)]
    return []


def _ends_call(steps: list[dis.Instruction]) -> bool:
    """Perhaps after a default. Before anything else, a constant may be just a part of a name."""
    return steps[1 if steps[0].opname == "LOAD_CONST" else 0].opname.startswith("CALL")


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


def _take_step(value: Any, kind: str, key: Any) -> list[Any]:
    """Empty if it would have to run the program's code."""
    if kind == "(":
        return cached_result(value)
    # A key that is missing is the code's own error, and the whole value then counts.
    with contextlib.suppress(Exception):
        if is_omegaconf(value):
            return [value[key]] if key in value or isinstance(key, int) else []
        if kind == "get":
            return [value.get(key, NotImplemented)] if type(value).get is dict.get else []
        if kind == "[":
            is_plain = type(value) in (list, tuple) or (
                type(value).__getitem__ is dict.__getitem__ and key in value
            )
            return [value[key]] if is_plain else []
        found = inspect.getattr_static(value, key)
        is_field = isinstance(found, types.MemberDescriptorType) or type(found).__name__ == "_tuplegetter"
        if is_field or isinstance(value, types.ModuleType) or not hasattr(type(found), "__get__"):
            return [getattr(value, key)]
    return []


def _used_part(value: Any, path: list[_Step]) -> Any:
    """Each trial has other arguments, so of a set of them only those that the code reads count."""
    is_of_library = False
    for step in path:
        is_of_library |= isinstance(value, types.ModuleType) and is_in_a_library(value)
        if not (found := _take_step(value, *step)):
            break
        value = found[0]
    # A program may have set a library's option.
    is_option = isinstance(value, int | float | str) or value is sys.argv
    return None if (is_of_library and not is_option) or value is os.environ else value


def _named_members(module: types.ModuleType | None, names: list[str]) -> Iterator[Any]:
    """For an import inside a function, whose local variables are not followed."""
    modules = [module] if module is not None else []
    for one in modules:
        for member in () if is_in_a_library(one) else map(vars(one).get, names):
            if not isinstance(member, types.ModuleType):
                yield member
            elif member not in modules:
                modules.append(member)


def _inputs_of(function: types.FunctionType) -> list[Any]:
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
        inputs.append(any(name in ("parse_args", "parse_known_args") for name in reads.names) and sys.argv)
        for name, level in reads.imports:
            package = [(names.get("__package__") or "").rsplit(".", level - 1)[0]] if level else []
            inputs += _named_members(sys.modules.get(".".join([*package, name]).rstrip(".")), reads.names)
    return inputs


def variables_of(code: types.FunctionType | types.ModuleType | type) -> dict[Any, Any]:
    return dict(enumerate(_inputs_of(code))) if isinstance(code, types.FunctionType) else _members_of(code)
