"""A model described as data, so that what is fitted and the code shown for it cannot drift apart."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd

from ._sample import Sample

VALIDATION_SHARE = 0.2
VALIDATION_SEED = 0


class Call:
    """A call of `module.name`, to be made later or shown as source. Arguments may be calls too."""

    def __init__(self, path: str, *arguments: Any, **keywords: Any) -> None:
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

    def imports(self) -> Iterator[str]:
        yield f"from {self.module} import {self.name}"
        for value in (*self.arguments, *self.keywords.values()):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Call):
                    yield from item.imports()

    def __repr__(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.keywords.items())
        return f"{self.name}({', '.join([*map(repr, self.arguments), *keywords])})"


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
