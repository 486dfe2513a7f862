"""Compiled code calls only functions whose sources are part of its cache key."""

import dis
import importlib
import inspect
import re
from pathlib import Path

from numba.extending import is_jitted

import genecourse
from genecourse.hierarchy.engine import forest
from genecourse.hierarchy.engine.forest import find_root
from genecourse.runtime.jit import helper
from genecourse.runtime.simd import multiply_add

PACKAGE_DIRECTORY = Path(genecourse.__file__).parent


def iter_compiled_functions():
    """Yield every kernel and helper that the package defines."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        if re.search(r"\b(jit|numba)\b", path.read_text(encoding="utf-8")):
            parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            for value in vars(module).values():
                if is_jitted(value) and value.__module__ == module.__name__:
                    yield value


def iter_referenced_globals(code, namespace):
    """Yield the globals that `code` and its nested code load, including attributes of modules."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = namespace.get(instruction.argval)
            yield value
        elif instruction.opname == "LOAD_ATTR" and inspect.ismodule(value):
            value = getattr(value, instruction.argval)
            yield value
        elif instruction.opname != "EXTENDED_ARG":
            value = None
    for nested_code in filter(inspect.iscode, code.co_consts):
        yield from iter_referenced_globals(nested_code, namespace)


def find_unhashed_callees(dispatcher):
    """Return the names of the package's callables that the dispatcher's cache key omits."""
    function = dispatcher.py_func
    hashed_directories = {Path(inspect.getfile(function)).parent, PACKAGE_DIRECTORY / "runtime"}
    return [
        f"{callee.__module__}.{callee.__name__}"
        for callee in iter_referenced_globals(function.__code__, function.__globals__)
        if callable(callee)
        and getattr(callee, "__module__", "").startswith("genecourse.")
        and Path(inspect.getmodule(callee).__file__).parent not in hashed_directories
    ]


def test_compiled_code_calls_only_its_directory_and_runtime():
    dispatchers = list(iter_compiled_functions())
    assert forest.write_linkage_matrix in dispatchers
    violations = {
        f"{dispatcher.__module__}.{dispatcher.__name__}": callees
        for dispatcher in dispatchers
        if (callees := find_unhashed_callees(dispatcher))
    }
    assert violations == {}


def test_calls_into_another_directory_are_detected():
    @helper
    def call_other_directories(parents):
        return multiply_add(find_root(parents, 0), forest.update_queue(parents, parents, 0), 1.0)

    assert find_unhashed_callees(call_other_directories) == [
        "genecourse.hierarchy.engine.forest.find_root",
        "genecourse.hierarchy.engine.forest.update_queue",
    ]
