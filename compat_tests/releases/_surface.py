"""The public surface as lines of text, and what counts as a break between two such lists."""

import ast
import dataclasses
import inspect
import re
from importlib import import_module

from sklearn.base import BaseEstimator
from typer.main import get_command

from screening_plugins.compare._command import app

MODULES = ["", ".catboost", ".compare", ".conjunctions", ".lightgbm", ".xgboost"]
# Methods that only a host or scikit-learn calls, and whose form is theirs to change.
HOOKS = re.compile(r"(before|after)_(training|iteration)|calc_ders_.*|set_.*_request")


def list_surface():
    """A line for each function, class, method, attribute and command flag, with any arguments."""
    lines, first_names = list(_flags()), {}
    for module in (import_module(f"screening_plugins{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if first_names.setdefault(value, path) != path:
                lines.append(path)
                continue
            lines.append(path + _arguments(value))
            if inspect.isclass(value):
                lines += (f"{path}.{member}" for member in _members(value))
    return sorted(set(lines))


def _flags():
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            yield from (
                f"screening-plugins {name} {flag}" for flag in parameter.opts + parameter.secondary_opts
            )


def _members(public_class):
    ours = [base for base in public_class.__mro__ if base.__module__.startswith("screening_plugins")]
    names = {name for base in ours for name in vars(base)}
    if issubclass(public_class, BaseEstimator):
        names -= set(inspect.signature(public_class).parameters)
    elif dataclasses.is_dataclass(public_class):
        names |= {field.name for field in dataclasses.fields(public_class)}
    for name in names:
        if not name.startswith("_") and not HOOKS.fullmatch(name):
            member = getattr(public_class, name, None)
            yield name + (_arguments(member) if inspect.isroutine(member) else "")


def _arguments(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self" and p.name[0] != "_"]
    return str(inspect.Signature(bare))


def find_breaks(promised, present):
    """The promised lines that a caller could no longer rely on. Anything may be added."""
    now = dict(map(_split, present))
    return [
        line
        for line in promised
        for name, old in [_split(line)]
        if name not in now or (old and not (now[name] and _accepts(now[name], old)))
    ]


def _split(line):
    name, bracket, rest = line.partition("(")
    return name, ast.parse(f"def f({rest}: pass").body[0].args if bracket else None


def _accepts(new, old):
    """Whether every call that fitted the old arguments means the same with the new ones."""
    old_order, new_order = ([a.arg for a in each.posonlyargs + each.args] for each in (old, new))
    old_defaults, new_defaults = _defaults(old), _defaults(new)
    return (
        new_order[: len(old_order)] == old_order
        and len(new.posonlyargs) <= len(old.posonlyargs)
        and all(getattr(new, star) or not getattr(old, star) for star in ("vararg", "kwarg"))
        and all(
            name in new_defaults and was in (None, new_defaults[name]) for name, was in old_defaults.items()
        )
        and all(default for name, default in new_defaults.items() if name not in old_defaults)
    )


def _defaults(arguments):
    """Each argument's default as text, or None if it is required."""
    positional = arguments.posonlyargs + arguments.args
    values = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    pairs = zip(positional + arguments.kwonlyargs, values, strict=True)
    return {argument.arg: value and ast.unparse(value) for argument, value in pairs}
