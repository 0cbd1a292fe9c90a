"""Fits a contender on the whole table, as a model that can be saved."""

from dataclasses import replace

from sklearn.pipeline import Pipeline

from screening_plugins.estimators._saved_host import SavedHost
from screening_plugins.estimators._table_model import TableModel

from ._contenders import Entry
from ._hosts import FitOptions
from ._inspect import count_rounds
from ._problem import TableProblem


def fit_whole(entry: Entry, problem: TableProblem, options: FitOptions) -> TableModel:
    sample, labels = problem.sample, problem.labels
    recipe = entry.contender(sample, options)
    if recipe.estimator.module == "screening_plugins":  # which take the labels themselves
        model = recipe.fit(sample if labels is None else replace(sample, y=labels[sample.y]))
        return TableModel(entry.name, problem.reader, model, labels)
    model = recipe.fit(sample)
    features, host = (model[0], model[-1]) if isinstance(model, Pipeline) else (None, model)
    saved = SavedHost.of(host, count_rounds(host), sample.n_classes)
    return TableModel(entry.name, problem.reader, saved, labels, features)
