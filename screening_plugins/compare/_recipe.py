"""A model described as data, so that what is fitted and the code shown for it cannot drift apart."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from inspect import getsource
from operator import attrgetter
from textwrap import indent
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import pandas as pd

from ._sample import Sample

LINE_LENGTH = 88


@dataclass(frozen=True, repr=False)
class Name:
    """One of the script's variables, such as `train.weights`. It is looked up when the model is fitted."""

    path: str

    def __repr__(self) -> str:
        return self.path


@dataclass(frozen=True, repr=False)
class Shown:
    """A function that the script defines for itself."""

    function: Callable[..., Any]

    def __repr__(self) -> str:
        return self.function.__name__


class Call:
    """A call of `module.name`, to be made later or shown as source. Arguments may be calls too."""

    def __init__(self, path: str, /, *arguments: Any, **keywords: Any) -> None:
        self.path = path
        self.module, _, self.name = path.rpartition(".")
        self.arguments = arguments
        self.keywords = keywords

    def updated(self, **keywords: Any) -> "Call":
        return Call(self.path, *self.arguments, **(self.keywords | keywords))

    def make(self, variables: object = None) -> Any:
        function = getattr(import_module(self.module), self.name)
        keywords = {name: _make(value, variables) for name, value in self.keywords.items()}
        return function(*_make(self.arguments, variables), **keywords)

    def __repr__(self) -> str:
        return _spell(self.name, self.arguments, self.keywords)


def _spell(function: str, positional: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    line = f"{function}({', '.join(arguments)})"
    if len(line) <= LINE_LENGTH:
        return line
    return f"{function}(\n" + "".join(indent(f"{argument},\n", "    ") for argument in arguments) + ")"


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Call):
        value = [*value.arguments, *value.keywords.values()]
    if isinstance(value, list):
        for item in value:
            yield from _parts(item)


def _make(value: Any, variables: object) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_make(item, variables) for item in value)
    if isinstance(value, Shown):
        return value.function
    if isinstance(value, Name):
        return attrgetter(value.path)(variables)
    return value.make(variables) if isinstance(value, Call) else value


X_VALID, Y_VALID = Name("X_valid"), Name("valid.y")


@dataclass(frozen=True)
class ModelRecipe:
    """An estimator, the form it needs its columns in, and whether it watches a validation part."""

    estimator: Call
    prepare: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    validated: bool = False
    dated: bool = False  # It takes datetimes, and not days since 1970.
    fit_keywords: Mapping[str, Any] = field(default_factory=dict)
    validation_keywords: Mapping[str, Any] = field(default_factory=lambda: {"eval_set": [(X_VALID, Y_VALID)]})

    def updated(self, **keywords: Any) -> Self:
        return replace(self, estimator=self.estimator.updated(**keywords))

    def fitted_with(self, **keywords: Any) -> Self:
        return replace(self, fit_keywords={**self.fit_keywords, **keywords})

    def _columns(self, sample: Sample) -> pd.DataFrame:
        X = sample.with_dates(sample.X) if self.dated else sample.X
        return self.prepare(X) if self.prepare else X

    def _keywords(self) -> dict[str, Any]:
        return {**self.fit_keywords, **(self.validation_keywords if self.validated else {})}

    def fit(self, sample: Sample) -> Any:
        variables = SimpleNamespace(train=sample)
        if self.validated:
            variables.train, variables.valid = sample.hold_out()
            variables.X_valid = self._columns(variables.valid)
        model = self.estimator.make(variables)
        keywords = {name: _make(value, variables) for name, value in self._keywords().items()}
        model.fit(self._columns(variables.train), variables.train.y, **keywords)
        return model

    def predict(self, model: Any, sample: Sample) -> np.ndarray:
        columns = self._columns(sample)
        return model.predict_proba(columns) if sample.n_classes else model.predict(columns)

    def source(self, load: Call, method: str) -> str:
        """A script that does what `fit` does on the sample that `load` returns, and defines `predict`."""
        parts = [*_parts([load, self.estimator, *self._keywords().values()])]
        imports = {f"from {part.module} import {part.name}" for part in parts if isinstance(part, Call)}
        functions = [part.function for part in parts if isinstance(part, Shown)]
        columns = "train.with_dates({})" if self.dated else "{}"
        if self.prepare:
            functions.append(self.prepare)
            columns = f"{self.prepare.__name__}({columns})"
        if definitions := [getsource(function).strip() for function in functions]:
            imports.add("import pandas as pd")
        lines = [f"train = {load!r}"]
        if self.validated:
            lines += ["train, valid = train.hold_out()", f"X_valid = {columns.format('valid.X')}"]
        lines += [f"X, y = {columns.format('train.X')}, train.y", f"model = {self.estimator!r}"]
        lines.append(_spell("model.fit", [Name("X"), Name("y")], self._keywords()))
        new_rows = columns.format("train.read(file_or_frame, **options)")
        predict = f"def predict(file_or_frame, **options):\n    return model.{method}({new_rows})"
        header = sorted(imports, key=lambda line: (line.startswith("from"), line))
        return "\n\n".join(["\n".join(header), *definitions, "\n".join(lines), predict]) + "\n"
