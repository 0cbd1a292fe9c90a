"""`warm_start`: add rounds to a fitted model, whose trees stay as they are."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from screening_plugins.boosting._boosting import Fit
from screening_plugins.boosting._training import Training
from screening_plugins.boosting._warm_start import Origin, join, marked_rows, step_size
from screening_plugins.data import Schema, Table, read_like
from screening_plugins.data._columns import sorted_categories
from screening_plugins.data._dataset import Dataset, host_table
from screening_plugins.data._reading import declared_columns
from screening_plugins.data._splits import FEWEST_UNITS
from screening_plugins.data._targets import on_host
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._margins import margins_of, margins_with_offsets
from screening_plugins.features._category_encoding import new_codes
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._protocol import with_columns
from screening_plugins.losses import Loss
from screening_plugins.selection._racing import part_of_time
from screening_plugins.trees._forest import Forest
from screening_plugins.trees._traits import Traits

FEW_SEEN = 0.02  # a share of the rows that is too small to mislead the pilots
_WAY_OUT = "Fit with warm_start=False to start again."


def with_origin(fitted: Fitted, training: Training, n_jobs: int | None) -> Fitted:
    """Note the rows that it was trained on."""
    train, origin = training.train, fitted.origin or Origin(fitted.forest.n_rounds)
    sample = train.take(marked_rows(len(train.y)))
    margins = margins_of(fitted, host_table(sample.own_table()), n_jobs, origin.n_rounds)
    origin = origin.with_sample(margins, on_host(sample.y, "y"), len(train.y))
    return replace(fitted, origin=origin._replace(constraints=_checksum(training.constraints)))


def share_seen(fitted: Fitted, data: Dataset, n_jobs: int | None) -> float:
    """Of these rows, those that it was trained on. All of them, if an older file does not tell."""
    if fitted.origin is None:
        return 1.0
    margins = margins_of(fitted, data.table, n_jobs, fitted.origin.n_rounds)
    return fitted.origin.share_seen(margins, on_host(data.y, "y"))


def check_task(previous: Fitted, loss: Loss, classes: np.ndarray | None) -> None:
    if classes is not None and previous.classes is not None and classes.tolist() != previous.classes.tolist():
        raise ValueError(
            f"warm_start needs rows of exactly the earlier classes, {previous.classes.tolist()[:20]}, but y "
            f"has {classes.tolist()[:20]}. {_WAY_OUT}"
        )
    if loss.built_in.meaning != previous.link.meaning:
        raise ValueError(
            f"warm_start needs the loss, the quantiles and the targets of the earlier fit. {_WAY_OUT}"
        )


def check_settings(previous: Fitted, constraints: Constraints, conjunctions: Any) -> None:
    if any(constraints) and (
        previous.origin is None or previous.origin.constraints != _checksum(constraints)
    ):
        raise ValueError(f"The earlier trees need not obey this monotonic_cst or interaction_cst. {_WAY_OUT}")
    if (conjunctions is None) != (previous.conjunctions is None):
        raise ValueError(f"warm_start keeps the earlier fit's conjunctions, or its lack of them. {_WAY_OUT}")


def check_categorical(previous: Fitted, categorical_features: Any) -> None:
    schema = previous.schema
    if numeric := sorted(declared_columns(categorical_features, schema) - set(schema.categories)):
        names = [schema.names[column] for column in numeric]
        raise ValueError(
            f"categorical_features has {names}, which the earlier fit read as numbers. {_WAY_OUT}"
        )


def widened(previous: Fitted, X: Any, weights: Any, reader: Any, owner: str) -> tuple[Fitted, Table]:
    """The same model under a schema that has X's new categories too, and X read by that schema."""
    old = previous.schema
    table = read_like(X, old, owner)
    if not old.categories:
        return previous, table
    # These rows alone need not show whether a date's day comes first.
    found = reader.read_table(
        X, weights=weights, categorical=sorted({*old.categories, *old.day_first})
    ).schema
    categories = {
        column: sorted_categories({*values, *found.categories[column]})
        for column, values in old.categories.items()
    }
    if categories == old.categories:
        return previous, table
    if previous.conjunctions is not None:
        names = [
            old.names[column] for column, values in categories.items() if values != old.categories[column]
        ]
        raise ValueError(
            f"{names} have new categories, which the model's conjunctions cannot take. {_WAY_OUT}"
        )
    declared = {
        column: tuple(dict.fromkeys([*values, *found.declared.get(column, ()), *categories[column]]))
        for column, values in old.declared.items()
    }
    schema = replace(old, categories=categories, declared=declared)
    return _recoded(previous, schema), read_like(X, schema, owner)


def go_on(previous: Fitted, training: Training, n_jobs: int | None) -> tuple[Fitted, Fit]:
    """`training.n_estimators` counts the earlier rounds too, and must allow more."""
    n_before = previous.forest.n_rounds

    def on_top(data: Dataset) -> Dataset:
        return data._replace(offsets=margins_with_offsets(previous, data, n_jobs))

    onward = replace(
        training,
        train=on_top(training.train),
        validation=training.validation and on_top(training.validation),
        evaluations=[on_top(data) for data in training.evaluations],
        n_estimators=training.n_estimators and training.n_estimators - n_before,
        first_round=n_before,
    )
    has_folds = training.is_learned and training.validation is None
    seen = share_seen(previous, training.train, n_jobs) if training.is_learned else 1.0
    share = previous.origin.share_of_evidence(len(training.train.y), seen) if previous.origin else 1.0

    # A new row of an old group cannot be recognised.
    if has_folds and (training.train.units.groups is not None or seen > FEW_SEEN):
        fit, scale = _go_on_with_seen_rows(previous, training, onward, share, n_jobs)
    else:
        fit, scale = _tempered_fit(onward, share)
    if has_folds:
        _check_validated(fit, previous)
    joined = _joined(previous, _record(fit, previous, training), training)
    if scale < 1 / 2 and has_folds:  # it is nearly the same model, which far more rows have tested
        return replace(joined, pilot=previous.pilot, intervals=previous.intervals), fit._replace(held_out=())
    return joined, fit


def _record(fit: Fit, previous: Fitted, training: Training) -> Fitted:
    return Fitted.of(
        fit, training.train.table, training.loss.built_in, previous.classes, previous.conjunctions
    )


def _tempered_fit(onward: Training, share: float) -> tuple[Fit, float]:
    """The new trees, scaled down as far as `step_size` says; and that scale."""
    fit = onward.run()
    if (scale := step_size(fit.held_out, onward.loss, share)) == 1:
        return fit, scale
    forest = replace(
        fit.forest, base_margin=scale * fit.forest.base_margin, trees=fit.forest.trees.scaled(scale)
    )
    scored = (data._replace(table=with_columns(data.table, fit.columns)) for data in onward.scored)
    losses = [onward.engine.evaluate(forest, data, onward.loss) for data in scored]
    fit = fit._replace(forest=forest, losses=np.reshape(losses, (len(losses), forest.n_rounds)).T)
    return fit.head(forest.n_rounds), scale


def _go_on_with_seen_rows(
    previous: Fitted, training: Training, onward: Training, share: float, n_jobs: int | None
) -> tuple[Fit, float]:
    """Pilots on top of the earlier trees still tell when to stop, but their held-out loss is too low.

    So a fit from scratch gives that loss and the intervals. If the earlier trees fit these rows as closely as
    it does, nothing is added.
    """
    halfway = part_of_time(training.deadline, 1 / 2)
    honest = replace(training, early_stopping_rounds=None, deadline=halfway).run()
    fresh, train = _record(honest, previous, training), onward.train.on_host()
    assert train.offsets is not None
    so_far, goal = (
        training.loss.mean(margins, train.y, train.weights)
        for margins in (train.offsets, margins_with_offsets(fresh, training.train, n_jobs))
    )
    if so_far <= goal and not honest.cut_short:
        nothing = honest.head(0)
        return nothing._replace(forest=nothing.forest.without_unused_edges()), min(2 * share, 1)
    fit, scale = _tempered_fit(onward, share)
    return fit._replace(pilot=honest.pilot, held_out=honest.held_out), scale


def _check_validated(fit: Fit, previous: Fitted) -> None:
    """The rounds that suit a table too small for pilots would overfit it, and so spoil a good model."""
    if not fit.held_out and math.isfinite(previous.pilot.held_out_loss):
        raise ValueError(
            f"warm_start needs at least {FEWEST_UNITS} distinct rows to tell how many more rounds help. "
            "Collect more rows first, or pass X_val and y_val, or set params='off' and n_estimators."
        )


def _joined(previous: Fitted, added: Fitted, training: Training) -> Fitted:
    n_before, pairs = previous.forest.n_rounds, zip(previous.columns, added.columns, strict=False)
    n_shared = len(list(takewhile(lambda pair: pair[0] == pair[1] and not pair[0].is_encoded, pairs)))
    forest, copies = join(
        previous.forest, added.forest, previous.schema.n_columns + n_shared, previous.copies
    )
    earlier = [
        training.engine.evaluate(
            previous.forest, data._replace(table=previous.features(data.table)), training.loss
        )
        for data in training.scored
    ]
    history: Any = [record | {"round": n_before + record["round"]} for record in added.history]
    return replace(
        added,
        traits=Traits.merge([previous.traits, added.traits]),
        forest=forest,
        history=[*previous.history[:n_before], *history],
        accept_rates=np.append(previous.accept_rates[:n_before], added.accept_rates),
        eval_losses=np.vstack([np.reshape(earlier, (len(earlier), n_before)).T, added.eval_losses]),
        columns=(*previous.columns, *added.columns[n_shared:]),
        copies=copies,
        origin=previous.origin,
    )


def _recoded(fitted: Fitted, schema: Schema) -> Fitted:
    """To the earlier trees, a new category stays what it was: unseen."""
    codes = {column: new_codes(column, fitted.schema, schema) for column in schema.categories}

    def recoded(forest: Forest, sources: np.ndarray) -> Forest:
        bins = replace(forest.bins, edges=forest.bins.edges.copy())
        for feature in np.flatnonzero(bins.categorical).tolist():
            edges = bins.edges_of(feature)
            edges[:] = codes[sources[feature]][edges.astype(np.intp)]
        return replace(forest, bins=bins)

    return replace(
        fitted,
        schema=schema,
        forest=recoded(fitted.forest, fitted.originals),
        columns=tuple(column.recoded(fitted.schema, schema) for column in fitted.columns),
        intervals=tuple(
            replace(one, noise=one.noise and recoded(one.noise, one.columns)) for one in fitted.intervals
        ),
    )


def _checksum(constraints: Constraints) -> int:
    return zlib.crc32(repr(tuple(constraints)).encode())
