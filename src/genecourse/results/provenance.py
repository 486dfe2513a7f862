"""Record the commands and Python calls that produced a result, so that they can be repeated.

A step is derived from the arguments that were given, so a new option needs no code here. Results
are shared, so the steps, notes and settings contain no absolute path.
"""

import functools
import inspect
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from genecourse.data.table import TimeCourse
from genecourse.results.schema import ResultFields, Step
from genecourse.text import escape_surrogates

# The result directory that the recorded commands write.
OUTPUT_DIRECTORY = "repeated"
# A longer collection appears in a Python call as a variable.
_MAX_LITERAL_ITEMS = 50

type PathNames = Mapping[str, str]


def format_steps(steps: Sequence[Step]) -> str:
    """Return the shell command or the Python statements that repeat `steps`.

    >>> steps = [Step("shell", "genecourse demo -o repeated"), Step("python", "result = f(result)")]
    >>> print(format_steps(steps))
    genecourse demo -o repeated
    <BLANKLINE>
    import genecourse as gc
    result = gc.load('repeated')
    result = f(result)
    """
    groups = [list(group) for _, group in groupby(steps, lambda step: step.language)]
    blocks = []
    for index, group in enumerate(groups):
        lines = [step.code for step in group]
        if group[0].language == "shell":
            blocks.append(" && ".join(lines))
            continue
        load = [f"result = gc.load({OUTPUT_DIRECTORY!r})"] * (index > 0)
        save = [f"result.save({OUTPUT_DIRECTORY!r})"] * (index < len(groups) - 1)
        blocks.append("\n".join(["import genecourse as gc", *load, *lines, *save]))
    return "\n\n".join(blocks)


def record_command[ResultT: ResultFields](
    result: ResultT, previous: ResultFields | None, arguments: Sequence[str | Path]
) -> ResultT:
    """Return `result` with the steps of `previous`, if any, followed by the command `arguments`."""
    names = _name_input_paths(_find_paths(arguments), previous)
    code = shlex.join(names.get(str(argument), str(argument)) for argument in arguments)
    step = Step("shell", escape_surrogates(code), tuple(names.values()))
    return _append_step(result, previous, step, names)


def record_read_arguments[**P](read: Callable[P, TimeCourse]) -> Callable[P, TimeCourse]:
    """Decorate `read` to store its paths and options in the course, for `record_call`."""

    @functools.wraps(read)
    def read_and_record(*args: P.args, **kwargs: P.kwargs) -> TimeCourse:
        course = read(*args, **kwargs)
        course.read_arguments = _bind_arguments(read, args, kwargs)
        return course

    return read_and_record


def record_call[**P, ResultT: ResultFields](function: Callable[P, ResultT]) -> Callable[P, ResultT]:
    """Decorate a public `function` of a course or a result to record each call as a step."""
    first_parameter = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def call_and_record(*args: P.args, **kwargs: P.kwargs) -> ResultT:
        result = function(*args, **kwargs)
        options = _bind_arguments(function, args, kwargs)
        options.pop(first_parameter)
        source = args[0] if args else kwargs[first_parameter]
        previous: ResultFields | None = result
        read_arguments, source_paths = {}, []
        if isinstance(source, TimeCourse):
            previous, read_arguments = None, source.read_arguments
            source_paths = [name for name, _ in source.table.sources]
        paths = [*source_paths, *_find_paths([*read_arguments.values(), *options.values()])]
        names = _name_input_paths(paths, previous)
        lines = [f"course = {_format_call('read', read_arguments, names)}"] * bool(read_arguments)
        call = _format_call(function.__name__, {first_parameter: ..., **options}, names)
        step = Step("python", "\n".join([*lines, f"result = {call}"]), tuple(names.values()))
        return _append_step(result, previous, step, names)

    return call_and_record


def _bind_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments that differ from their defaults, as literals; ``...`` for data."""
    parameters = inspect.signature(function).parameters
    given = dict(zip(parameters, args, strict=False)) | dict(kwargs)
    literals = {name: _convert_to_literal(value) for name, value in given.items()}
    return {
        name: value
        for name, value in literals.items()
        if name != "threads" and (name not in parameters or value != parameters[name].default)
    }


def _convert_to_literal(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return Path(value)
    if isinstance(value, list | tuple | set | range) and (
        len(value) <= _MAX_LITERAL_ITEMS or all(isinstance(item, os.PathLike) for item in value)
    ):
        items = [_convert_to_literal(item) for item in value]
        if ... not in items:
            return sorted(items, key=str) if isinstance(value, set) else items
    return ...


def _format_call(function_name: str, arguments: Mapping[str, Any], names: PathNames) -> str:
    """Format a call. An argument that is data in memory is a variable named like its parameter."""

    def format_literal(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(format_literal, value))}]"
        if isinstance(value, str | Path):
            return repr(names.get(str(value), str(value)))
        is_non_finite = isinstance(value, float) and not math.isfinite(value)
        return f"float('{value}')" if is_non_finite else repr(value)

    texts = [
        f"{name}=" * (index > 0) + (name if value is ... else format_literal(value))
        for index, (name, value) in enumerate(arguments.items())
    ]
    return f"gc.{function_name}({', '.join(texts)})"


def _find_paths(values: Iterable[Any]) -> Iterator[str]:
    """Yield the `values` that name an existing file. A bare word, such as a column, is not one."""
    for value in values:
        if isinstance(value, list):
            yield from _find_paths(value)
        elif isinstance(value, Path) or (isinstance(value, str) and re.search(r"[./\\]", value)):
            path = _make_absolute(str(value))
            if os.path.exists(path) and not os.path.isdir(path):  # noqa: PTH110, PTH112
                yield str(value)


def _make_absolute(path: str) -> Path:
    # Unlike `Path.resolve`, this keeps the names of symbolic links.
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def _is_private(path: str) -> bool:
    """Return whether `path` can disclose directories outside the working directory."""
    return Path(path).is_absolute() or path.startswith("~") or ".." in Path(path).parts


def _name_input_paths(paths: Iterable[str], previous: ResultFields | None) -> PathNames:
    """Map each of `paths` to its name relative to the directory in which the steps are repeated.

    That is the directory of the earlier steps' inputs, the working directory if it contains all
    `paths` as they were given, or else their common directory. If the paths share only the root
    or the parent of the home directory, they get their shortest distinct names.
    """
    absolute = {path: _make_absolute(path) for path in paths}
    if not absolute:
        return {}
    parents = [set(path.parents) for path in absolute.values()]
    common = sorted(set.intersection(*parents), key=lambda path: -len(path.parts))
    if earlier := [name for step in (previous.steps if previous else ()) for name in step.inputs]:
        directories = [
            directory
            for directory in (Path.cwd(), *common)
            if all((directory / name).exists() for name in earlier)
        ]
    else:
        directories = common[:1] if any(map(_is_private, absolute)) else [Path.cwd()]
    home_parents = _make_absolute("~").parents
    if directories and not any(
        {directories[0], *directories[0].parents} & path_parents <= set(home_parents)
        and _is_private(given)
        for given, path_parents in zip(absolute, parents, strict=True)
    ):
        names = [path.relative_to(directories[0], walk_up=True) for path in absolute.values()]
    else:
        names, depth = [], 0
        while len(set(names)) < len(set(absolute.values())):
            depth += 1
            names = [Path(*path.parts[-depth:]) for path in absolute.values()]
    # A leading "-" would be parsed as an option, and a leading "~" as a home directory.
    return {
        given: "./" * name.as_posix().startswith(("-", "~")) + name.as_posix()
        for given, name in zip(absolute, names, strict=True)
    }


def _append_step[ResultT: ResultFields](
    result: ResultT, previous: ResultFields | None, step: Step, names: PathNames
) -> ResultT:
    """Append `step` to the steps of `previous`, and replace the private paths in `result`."""
    # A result of format 1 has no steps, and later ones alone would not repeat it.
    steps = (step,) if previous is None else previous.steps and (*previous.steps, step)
    private_names = {
        escape_surrogates(spelling): escape_surrogates(name)
        for path, name in names.items()
        if _is_private(path)
        for spelling in (path, str(Path(path)), str(_make_absolute(path)))
    }
    if not private_names:
        return replace(result, steps=steps)
    pattern = re.compile("|".join(map(re.escape, sorted(private_names, key=len, reverse=True))))

    def replace_paths(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: replace_paths(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return type(item)(map(replace_paths, item))
        if isinstance(item, str | Path):
            return pattern.sub(lambda match: private_names[match[0]], str(item))
        return item

    return replace(
        result,
        steps=steps,
        notes=replace_paths(result.notes),
        methods=replace_paths(result.methods),
        settings=replace_paths(result.settings),
        sources=tuple(item._replace(name=replace_paths(item.name)) for item in result.sources),
    )
