"""The methods that a study compares: built-in names, user functions and the default analysis."""

import functools
import hashlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Ints
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError, OptionError
from genecourse.hierarchy.partitions import encode_labels
from genecourse.options import STUDY_DEFAULT_METHOD
from genecourse.pipeline.run import cluster

# The default analysis runs twice: with its defaults, and with the inputs that other methods get.
ALL_GENES_VARIANT = "default, all genes"
DEFAULT_VARIANTS = (STUDY_DEFAULT_METHOD, ALL_GENES_VARIANT)

type UserFunction = Callable[..., Any]

# Built-in names, "module:function" strings and functions, optionally keyed by a display name.
type MethodSpec = str | UserFunction | Iterable[str | UserFunction] | Mapping[str, Any]


class MethodSet(NamedTuple):
    """The selected built-in method names, and the user-defined functions by name."""

    built_in: tuple[str, ...]
    user_defined: dict[str, UserFunction]

    def list_identifiers(self) -> list[str]:
        """Return the names to save in study.json, with a fingerprint for each user function."""
        return [
            *self.built_in,
            *(
                f"{name} {_compute_fingerprint(function)}"
                for name, function in self.user_defined.items()
            ),
        ]


def resolve_methods(
    option: str,
    spec: MethodSpec,
    built_in_names: Collection[str],
    reserved_names: Collection[str] = (),
) -> MethodSet:
    """Split the value of one option into built-in names and user-defined functions.

    Parameters
    ----------
    option : str
        The name of the option, for error messages.
    spec : MethodSpec
        The value of the option.
    built_in_names : collection of str
        The valid built-in names, in output order.
    reserved_names : collection of str
        Other names that the output tables use, which a user-defined function may not have.
    """
    selected_names: set[str] = set()
    user_defined: dict[str, UserFunction] = {}
    for name, method in _flatten_spec(spec):
        if isinstance(method, str) and method in built_in_names:
            selected_names.add(method)
            continue
        is_import_path = isinstance(method, str) and ":" in method
        function = _import_function(option, method) if is_import_path else method
        if not callable(function):
            raise OptionError(
                f"{option} must be among {', '.join(built_in_names)}, or a function, which may be "
                f"named as module:function; got {method!r}."
            )
        name = name or getattr(function, "__name__", type(function).__name__)
        if name in (*built_in_names, *reserved_names, *user_defined):
            raise OptionError(
                f'{option}: the name "{name}" is already in use. Rename the function.'
            )
        user_defined[name] = function
    return MethodSet(tuple(name for name in built_in_names if name in selected_names), user_defined)


def call_user_function(name: str, function: UserFunction, seed: int, *arguments: Any) -> Any:
    """Call `function(*arguments)`, also passing `seed` if it has a parameter of that name."""
    keywords = {}
    with suppress(ValueError):  # Some compiled functions have no signature.
        keywords = {"seed": seed} if "seed" in inspect.signature(function).parameters else {}
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        raise InputError(f'The method "{name}" failed: {type(error).__name__}: {error}') from error


def validate_labels(name: str, labels: Any, gene_count: int) -> Ints:
    """Convert the labels that the method `name` returned to one 0-based cluster index per gene."""
    if np.shape(labels) != (gene_count,):
        raise InputError(
            f'The method "{name}" must return one label for each of the {gene_count:,} genes; '
            f"got {type(labels).__name__} of shape {np.shape(labels)}."
        )
    return encode_labels(labels)


def run_default_analysis(variant: str, course: TimeCourse, k: int) -> Ints:
    """Return 0-based cluster labels, with a distinct negative label per status of excluded genes.

    Only `ALL_GENES_VARIANT` uses `k`. It also keeps flat and discordant genes, and does not centre.
    """
    options: dict[str, Any] = {"k": k, "keep_all": True, "scale": "none"}
    result = cluster(course, **(options if variant == ALL_GENES_VARIANT else {}))
    status_codes = pd.factorize(result.genes["status"])[0]
    return np.where(result.labels > 0, result.labels - 1, -1 - status_codes).astype(np.int64)


def _compute_fingerprint(function: Any) -> str:
    """Hash a function's source and bound values, so that resuming can detect a changed method.

    The hash does not cover other functions that `function` calls.
    """
    parts: list[Any] = []
    while isinstance(function, functools.partial):
        parts, function = [*parts, function.args, function.keywords], function.func
    if inspect.isfunction(function):
        closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
        parts += [function.__defaults__, function.__kwdefaults__, closure_values]
        parts += [function.__code__.co_code, function.__code__.co_names]
    else:
        parts.append(function)
    with suppress(OSError, TypeError):  # Interactive and compiled functions have no source.
        parts.append(inspect.getsource(function if inspect.isroutine(function) else type(function)))
    return hashlib.sha256(re.sub(r" at 0x\w+", "", repr(parts)).encode()).hexdigest()[:12]


def _flatten_spec(spec: MethodSpec) -> list[tuple[str, Any]]:
    """Return (display name, method) pairs. The name is empty unless a mapping gives one."""
    if isinstance(spec, Mapping):
        return [(str(name), method) for name, method in spec.items()]
    if isinstance(spec, str) or not isinstance(spec, Iterable):
        return [("", spec)]
    return [pair for item in spec for pair in _flatten_spec(item)]


def _import_function(option: str, import_path: str) -> Any:
    try:
        return pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise OptionError(
            f"{option}: {import_path} cannot be imported ({error}). "
            "The module must be installed, or in a directory on PYTHONPATH."
        ) from None
