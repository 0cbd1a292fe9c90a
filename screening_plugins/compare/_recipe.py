"""A model described as data, so that what is fitted and the code shown for it cannot drift apart."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from inspect import getsource
from textwrap import indent
from typing import Any, Self

import numpy as np
import pandas as pd

from ._sample import Sample

VALIDATION_SHARE = 0.2
VALIDATION_SEED = 0
LINE_LENGTH = 88


class Call:
    """A call of `module.name`, to be made later or shown as source. Arguments may be calls too."""

    def __init__(self, path: str, /, *arguments: Any, **keywords: Any) -> None:
        self.path = path
        self.module, _, self.name = path.rpartition(".")
        self.arguments = arguments
        self.keywords = keywords

    def updated(self, **keywords: Any) -> "Call":
        return Call(self.path, *self.arguments, **(self.keywords | keywords))

    def make(self) -> Any:
        function = getattr(import_module(self.module), self.name)
        keywords = {name: _make(value) for name, value in self.keywords.items()}
        return function(*map(_make, self.arguments), **keywords)

    def __repr__(self) -> str:
        arguments = [*map(repr, self.arguments), *_spell(self.keywords)]
        line = f"{self.name}({', '.join(arguments)})"
        if len(line) <= LINE_LENGTH:
            return line
        return f"{self.name}(\n" + "".join(indent(f"{argument},\n", "    ") for argument in arguments) + ")"


def _spell(keywords: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value!r}" for name, value in keywords.items()]


def _imports(value: Any) -> Iterator[str]:
    if isinstance(value, Call):
        yield f"from {value.module} import {value.name}"
        value = [*value.arguments, *value.keywords.values()]
    if isinstance(value, list):
        for item in value:
            yield from _imports(item)


def _make(value: Any) -> Any:
    if isinstance(value, list):
        return [_make(item) for item in value]
    return value.make() if isinstance(value, Call) else value


@dataclass(frozen=True)
class Recipe:
    """An estimator, the form it needs its columns in, and whether it watches a validation part."""

    estimator: Call
    prepare: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    validated: bool = False
    fit_keywords: Mapping[str, Any] = field(default_factory=dict)

    def updated(self, **keywords: Any) -> Self:
        return replace(self, estimator=self.estimator.updated(**keywords))

    def _columns(self, sample: Sample) -> pd.DataFrame:
        return self.prepare(sample.X) if self.prepare else sample.X

    def fit(self, sample: Sample) -> Any:
        keywords = {name: _make(value) for name, value in self.fit_keywords.items()}
        if self.validated:
            sample, validation = sample.split(VALIDATION_SHARE, VALIDATION_SEED)
            keywords["eval_set"] = [(self._columns(validation), validation.y)]
        model = self.estimator.make()
        model.fit(self._columns(sample), sample.y, **keywords)
        return model

    def predict(self, model: Any, sample: Sample) -> np.ndarray:
        columns = self._columns(sample)
        return model.predict_proba(columns) if sample.n_classes else model.predict(columns)

    def source(self, load: Call, sample: Sample) -> str:
        """A script that does what `fit` does, on the table that `load` returns."""
        imports = set(_imports([load, self.estimator, *self.fit_keywords.values()]))
        definitions, lines, arguments = [], [f"X, y = {load!r}"], ["X", "y", *_spell(self.fit_keywords)]
        if self.prepare:
            imports.add("import pandas as pd")
            definitions.append(getsource(self.prepare).strip())
            lines.append(f"X = {self.prepare.__name__}(X)")
        if self.validated:
            imports.add("from sklearn.model_selection import train_test_split")
            stratify = ", stratify=y" if sample.n_classes else ""
            split = f"X, y, test_size={VALIDATION_SHARE}, random_state={VALIDATION_SEED}{stratify}"
            lines.append(f"X, X_valid, y, y_valid = train_test_split({split})")
            arguments.append("eval_set=[(X_valid, y_valid)]")
        lines += [f"model = {self.estimator!r}", f"model.fit({', '.join(arguments)})"]
        header = sorted(imports, key=lambda line: (line.startswith("from"), line))
        return "\n\n".join(["\n".join(header), *definitions, "\n".join(lines)]) + "\n"
