"""Cross-validates one contender."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from screening_plugins.selection._paired import standard_error

from ._contenders import Entry
from ._diagnostics import Outcomes
from ._folds import TestedFold
from ._hosts import FitOptions
from ._inspect import count_leaves, count_rounds, read_derived
from ._metrics import Metric
from ._recipe import ModelRecipe
from ._sample import Sample
from ._time_limit import OutOfTime, time_limit


class Contest(NamedTuple):
    """What all contenders of a run share."""

    sample: Sample
    folds: list[TestedFold]
    metric: Metric
    options: FitOptions


@dataclass
class Result:
    """One contender's figures, a value a fold. The recipe and the model are the first fold's."""

    entry: Entry
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    influences: list[np.ndarray] = field(default_factory=list)  # of each tested row on the mean loss
    clusters: list[np.ndarray] = field(default_factory=list)  # of those rows, numbered within each fold
    rounds: list[int | None] = field(default_factory=list)
    leaves: list[int | None] = field(default_factory=list)
    outcomes: list[Outcomes] = field(default_factory=list)
    derived: Counter[str] = field(default_factory=Counter)  # how many folds kept each column
    recipe: ModelRecipe | None = None
    model: Any = None
    warning: str | None = None
    failure: str | None = None
    skipped: bool = False

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def loss(self) -> float:
        return float(np.average(self.losses, weights=self.shares))

    @property
    def loss_std(self) -> float:
        """Over the folds; with one fold, what its rows lead one to expect of that."""
        if self.losses[1:]:
            return float(np.std(self.losses, ddof=1))
        return standard_error(self.influences[0], self.clusters[0])

    @property
    def fit_seconds(self) -> float:
        return float(np.mean(self.seconds))

    @property
    def n_rounds(self) -> int | None:
        return _mean_count(self.rounds)

    @property
    def n_leaves(self) -> int | None:
        return _mean_count(self.leaves)


def _mean_count(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return round(sum(known) / len(known)) if known else None


def _run_fold(result: Result, contest: Contest, fold: TestedFold) -> None:
    train, test = fold.samples(contest.sample)
    start = time.perf_counter()
    recipe = result.entry.contender(train, contest.options)
    model = recipe.fit(train)
    result.seconds.append(time.perf_counter() - start)
    predictions = recipe.predict(model, test)
    loss, influence = contest.metric.measure(test.y, predictions, test.weights)
    result.losses.append(loss)
    result.shares.append(fold.share)
    result.influences.append(fold.share * influence)
    result.clusters.append(fold.clusters)
    result.outcomes.append(Outcomes.of(test, predictions, contest.sample.task))
    result.rounds.append(count_rounds(model))
    result.leaves.append(count_leaves(model))
    result.derived.update(read_derived(model))
    if result.recipe is None:
        result.recipe, result.model = recipe, model


def cross_validate(
    entry: Entry, contest: Contest, seconds: float = math.inf, advance: Callable[[], object] = lambda: None
) -> Result:
    """A contender is skipped if its first fold shows that all of them would take over `seconds`."""
    if seconds <= 0:
        return Result(entry, skipped=True)
    result = Result(entry)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            for fold in contest.folds:
                with time_limit(math.inf if result.losses else seconds / len(contest.folds)):
                    _run_fold(result, contest, fold)
                advance()
        except OutOfTime:
            return Result(entry, skipped=True)
        except Exception as error:  # Whatever one library raises, the others' results still stand.
            cause = str(error).strip().partition("\n")[0]
            return Result(entry, failure=f"{type(error).__name__}: {cause}")
    result.warning = next(
        (str(w.message) for w in caught if issubclass(w.category, ConvergenceWarning)), None
    )
    return result
