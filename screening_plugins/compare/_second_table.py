"""`load_table` on a second table: read like the first, or checked against it."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from screening_plugins.data.files._cells import as_feature
from screening_plugins.data.files._names import listed, name_key, tidy_name
from screening_plugins.data.files._reader import TableReader

from ._problem import TableProblem

_FIRST_READINGS: dict[tuple[object, ...], TableReader] = {}  # in this process, by options and columns


def read_again(
    reader: TableReader, table: Any, target: str | None, options: dict[str, Any]
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Without the rows whose target is missing or is no class of the first table."""
    if target is None:
        return reader.read(table, **options).reset_index(drop=True), None
    X = reader.read(table, [replace(reader.target, name=tidy_name(target)), reader.exposure], **options)
    y = X.pop(tidy_name(target))
    if reader.exposure:
        y = as_feature(y / X.pop(reader.exposure.name))
    X, y = X[y.notna()].reset_index(drop=True), y.dropna()
    return X, (y.cat.codes.astype(np.intp) if reader.target.categories else y).to_numpy()


def warn_of_other_readings(problem: TableProblem) -> None:
    """A frame cannot tell a host how it was read, so this is the last place where a difference shows."""
    reader, advice = problem.reader, "Read a second file with like=load_sample(first_file, target)."
    key = replace(problem.source, path="", target=problem.target), frozenset(map(name_key, problem.columns))
    first = _FIRST_READINGS.setdefault(key, reader)
    known = {name_key(one.name): one for one in first.columns}
    differing = [one.name for one in reader.columns if known.get(name_key(one.name), one).differs_from(one)]
    if any(first.target.code_of(label) != code for code, label in enumerate(problem.classes)):
        differing.append(problem.target)
    if differing:
        message = f"An earlier table with these columns was read otherwise in {listed(differing)}."
        warnings.warn(f"{message} A model of one would misread the other. {advice}", stacklevel=3)
    for note in (note for note in problem.notes if "letter cases" in note):
        warnings.warn(f"{note} {advice}", stacklevel=3)
