"""One fit of the trainer, from checked rows and arguments to a forest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import EarlyStopper, Fit, make_job, run_job
from screening_plugins.boosting._defaults import (
    FIXED_ROUNDS,
    MOST_ROUNDS,
    Size,
    default_menu,
    default_settings,
)
from screening_plugins.boosting._deriving import ExpressionLearner
from screening_plugins.boosting._features import Features, Split
from screening_plugins.boosting._many_levels import level_learners
from screening_plugins.boosting._piloted import PilotedFit
from screening_plugins.boosting.engines._protocol import MAX_OUTPUTS, Engine
from screening_plugins.data._bins import check_width
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._protocol import Learner
from screening_plugins.losses import Loss
from screening_plugins.screening._params import LearnedScreening, ScreeningParams
from screening_plugins.selection._racing import part_of_time
from screening_plugins.selection._scoring import Scorer

VALIDATION_PATIENCE = 50  # rounds, where X_val stops a fit that has no pilot


def check_outputs(loss: Loss) -> None:
    if loss.n_outputs > MAX_OUTPUTS:
        raise ValueError(
            f"y has {loss.n_outputs:,} classes or outputs, and the limit is {MAX_OUTPUTS:,}: each takes a "
            "tree a round. If y is one quantity, use a regressor."
        )


@dataclass(frozen=True, kw_only=True)
class Training:
    """The tables hold only the user's columns."""

    engine: Engine
    train: Dataset
    loss: Loss
    given: Mapping[str, Any]  # the fields of `TreeSettings` that are not left on "auto"
    screening: ScreeningParams | LearnedScreening | None
    n_estimators: int | None = None
    n_classes: int = 0  # if y numbers them
    validation: Dataset | None = None  # X_val, which decides when to stop
    evaluations: Sequence[Dataset] = ()
    early_stopping_rounds: int | None = None
    learners: Sequence[Learner] = ()  # beside target encoding, which is added where it is needed
    deriver: ExpressionLearner | None = None
    constraints: Constraints = Constraints()  # noqa: RUF009 (a tuple)
    scorer: Scorer | None = None
    first_round: int = 0  # the rounds of an earlier fit, whose margins the offsets hold
    deadline: float = math.inf  # on the clock of time.monotonic
    safe_steps: bool = True
    progress: bool | None = None

    @property
    def is_learned(self) -> bool:
        return isinstance(self.screening, LearnedScreening)

    @property
    def scored(self) -> list[Dataset]:
        """The rows behind each column of `eval_losses_`."""
        return [*self.evaluations, *([] if self.validation is None else [self.validation])]

    @property
    def patience(self) -> int | None:
        stops_on_validation = self.validation is not None and not self.is_learned
        return self.early_stopping_rounds or (VALIDATION_PATIENCE if stops_on_validation else None)

    @property
    def max_rounds(self) -> int:
        return self.n_estimators or (MOST_ROUNDS if self.is_learned or self.patience else FIXED_ROUNDS)

    def run(self) -> Fit:
        check_width(self.train.table)
        self.engine.prepare(self.train.table, self.loss)
        train = self.train.without_zero_weights()
        if self.is_learned and self.loss.is_sum_over_rows:
            train = train.with_copies_merged()
        mean_weight = 1 if train.weights is None else float(train.weights.mean())
        hessian_unit = mean_weight * self.loss.hessian_unit(train.y)
        size = Size(len(train.y), train.table.n_columns, self.n_classes, hessian_unit)
        features = self._features(train, size)
        if isinstance(self.screening, LearnedScreening):
            fit = self._run_with_pilots(features, size)
        else:
            features.derive(train)
            fit = self._run_plainly(features.whole.scoring(self.scored), size, self.screening)
        columns = features.whole.for_bins(fit.forest.bins).columns
        return fit._replace(forest=fit.forest.without_unused_edges(), columns=tuple(columns))

    def _features(self, train: Dataset, size: Size) -> Features:
        settings = default_settings({**self.given, **self.constraints._asdict()}, size, stops_itself=True)
        arguments = self.engine, train, self.loss, settings, self.deadline
        learners = [*self.learners, *level_learners(*arguments, has_pilots=self.is_learned)]
        deriver = self.deriver and replace(
            self.deriver,
            constraints=self.constraints,
            seed=settings.seed,
            deadline=part_of_time(self.deadline, 1 / 4),
        )
        return Features(self.engine, train, learners, self.constraints, settings.max_bins, deriver)

    def _run_with_pilots(self, features: Features, size: Size) -> Fit:
        """The evaluation sets see only the final model's rounds."""
        with progress_bar(self.progress) as bar:
            fit = PilotedFit(
                engine=self.engine,
                features=features,
                loss=self.loss,
                has_classes=self.n_classes > 0,
                menu=default_menu(self.given, size),
                max_rounds=self.max_rounds,
                bar=bar,
                validation=self.validation,
                scorer=self.scorer,
                deadline=self.deadline,
            ).run()
        scored = features.whole.for_bins(fit.forest.bins).scoring(self.scored).held_out
        losses = [self.engine.evaluate(fit.forest, data, self.loss) for data in scored]
        fit = fit._replace(losses=np.reshape(losses, (len(scored), fit.forest.n_rounds)).T)
        stopper = EarlyStopper(self.patience)
        stopper.record(fit.losses)
        return stopper.cut(fit)._replace(cut_short=fit.cut_short and stopper.rounds_left > 0)

    def _run_plainly(self, split: Split, size: Size, screening: ScreeningParams | None) -> Fit:
        settings = default_settings(self.given, size, stops_itself=self.patience is not None)
        settings = replace(settings, **split.constraints._asdict())
        arguments = split.train, split.bins, self.loss, settings, screening, split.held_out
        job = make_job(self.engine, *arguments, safe_steps=self.safe_steps)._replace(columns=split.columns)
        if self.first_round:
            job = job._replace(base_margin=np.zeros(self.loss.n_outputs), first_round=self.first_round)
        with progress_bar(self.progress, self.max_rounds) as bar:
            return run_job(
                self.engine,
                job,
                self.max_rounds,
                bar,
                early_stopping_rounds=self.patience,
                deadline=self.deadline,
            )
