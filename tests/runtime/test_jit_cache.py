"""The disk cache of compiled kernels, observed from new processes."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from genecourse import runtime
from genecourse.runtime.jit_cache import attach_disk_cache

HELPER_SOURCE = """
from genecourse.runtime.jit import helper

@helper
def get_factor():
    return 2
"""
KERNEL_SOURCE = """
from genecourse.runtime.jit import kernel
from factors import get_factor

@kernel
def scale_value(value):
    return get_factor() * value
"""
PROGRAM = """
import logging, scaling
logging.basicConfig(level="INFO")
print(scaling.scale_value(21))
"""

# Each snippet simulates a Numba release that lacks one private attribute.
REMOVE_INSTANCE_ATTRIBUTE = """
from numba.core.caching import {class_name} as patched_class
original_init = patched_class.__init__
def init_without_attribute(self, *arguments, **keywords):
    original_init(self, *arguments, **keywords)
    del self.{attribute}
patched_class.__init__ = init_without_attribute
"""
REMOVAL_SNIPPETS = {
    "_load_overload": "from numba.core.caching import Cache; del Cache._load_overload",
    "_cache_file": REMOVE_INSTANCE_ATTRIBUTE.format(class_name="Cache", attribute="_cache_file"),
    "_source_stamp": REMOVE_INSTANCE_ATTRIBUTE.format(
        class_name="IndexDataCacheFile", attribute="_source_stamp"
    ),
}


@pytest.fixture
def run_kernel(tmp_path):
    """Return a function that calls a kernel in a new process, and returns its result and log."""
    (tmp_path / "factors.py").write_text(HELPER_SOURCE)
    (tmp_path / "scaling.py").write_text(KERNEL_SOURCE)

    def run_process(setup_code="", **environment):
        process = subprocess.run(
            [sys.executable, "-B", "-c", setup_code + PROGRAM],
            cwd=tmp_path,
            env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **environment},
            capture_output=True,
            text=True,
            check=True,
        )
        return int(process.stdout), process.stderr

    return run_process


def test_cache_is_reused_until_helper_in_another_file_changes(run_kernel, tmp_path):
    result, log = run_kernel()
    assert result == 42
    assert "Compiling" in log
    assert run_kernel() == (42, "")
    (tmp_path / "factors.py").write_text(HELPER_SOURCE.replace("2", "3"))
    assert run_kernel()[0] == 63


def test_change_to_any_runtime_source_invalidates_cache(run_kernel, tmp_path):
    # The process imports this copy, because its working directory is first on sys.path.
    package_copy = shutil.copytree(
        Path(runtime.__file__).parents[1],
        tmp_path / "genecourse",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    run_kernel()
    assert run_kernel() == (42, "")
    (package_copy / "runtime" / "constants.py").write_text("LANE_COUNT = 8\n")
    assert "Compiling" in run_kernel()[1]


def test_kernel_runs_without_writable_cache_directory(run_kernel, tmp_path):
    # Permissions do not restrict root, but a regular file at each directory's path does.
    regular_file = tmp_path / "__pycache__"
    regular_file.touch()
    result, log = run_kernel(
        **dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(regular_file))
    )
    assert result == 42
    assert "NUMBA_CACHE_DIR" in log


def test_truncated_cache_files_are_replaced(run_kernel, tmp_path):
    run_kernel()
    for cache_file in (tmp_path / "cache").rglob("*.nb?"):
        cache_file.write_bytes(cache_file.read_bytes()[:40])
    assert run_kernel()[0] == 42
    assert run_kernel() == (42, "")


@pytest.mark.parametrize("attribute", REMOVAL_SNIPPETS)
def test_kernel_runs_uncached_if_numba_lacks_private_attribute(attribute, run_kernel, tmp_path):
    result, log = run_kernel(REMOVAL_SNIPPETS[attribute])
    assert result == 42
    assert "not supported with this Numba version" in log
    assert not list(tmp_path.rglob("*.nb?"))


def test_dispatcher_without_cache_attribute_is_left_uncached():
    dispatcher = Mock(spec=["enable_caching", "py_func"])
    attach_disk_cache(dispatcher)
    dispatcher.enable_caching.assert_not_called()
    assert not hasattr(dispatcher, "_cache")


def test_compiled_code_uses_no_import_outside_its_cache_key():
    source_root = Path(runtime.__file__).parents[2]
    compiled_count, unhashed_names = 0, []
    for path in (source_root / "genecourse").rglob("*.py"):
        hashed_packages = (
            "genecourse.runtime",
            ".".join(path.parent.relative_to(source_root).parts),
        )
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        unhashed_imports = {
            alias.asname or alias.name
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("genecourse")
            if node.module != "genecourse.runtime"
            and node.module.rpartition(".")[0] not in hashed_packages
            for alias in node.names
        }
        for function in filter(is_compiled_function, nodes):
            compiled_count += 1
            names = {
                node.id
                for statement in function.body
                for node in ast.walk(statement)
                if isinstance(node, ast.Name)
            }
            unhashed_names += [f"{path.name}: {name}" for name in names & unhashed_imports]
    assert compiled_count > 0
    assert unhashed_names == []


def is_compiled_function(node):
    return isinstance(node, ast.FunctionDef) and any(
        ast.unparse(decorator).startswith(("kernel", "helper", "inlined_helper"))
        for decorator in node.decorator_list
    )
