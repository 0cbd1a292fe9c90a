"""Several candidates' forests as one: which, with what weights and how far pruned."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.screening._policy import Trial
from screening_plugins.training._boosting import Fit
from screening_plugins.training._pilots import EnginePilot, HeldOutRows
from screening_plugins.training._pruning import prune
from screening_plugins.trees._forest import Forest, Trees

N_PICKS = 10
KEPT_SHARES = 1 / 2, 1 / 4, 1 / 8, 1 / 16  # of the splits
PRUNING_COST = 1e-3  # at most this share of the held-out loss, or of its fall if that is less


class Choice(NamedTuple):
    members: list[Trial[EnginePilot]]
    weights: np.ndarray
    kept_share: float
    margins: np.ndarray  # of the held-out rows
    loss: float


def choose(
    trials: Sequence[Trial[EnginePilot]], held_out: HeldOutRows, max_rounds: float, *, prunes: bool = True
) -> Choice:
    """The blend of the pilots that is best on the held-out rows, and whose refit has at most `max_rounds`."""
    best = trials[0]
    if not best.best_rounds:
        constants = [pilot.fit(1).forest.head(0) for pilot in best.pilots]
        margins = held_out.margins(constants) if constants else np.zeros((0, 0))
        return Choice([best], np.ones(1), 1.0, margins, best.loss)
    fits = [[pilot.fit(trial.best_rounds) for pilot in trial.pilots] for trial in trials]
    by_trial = [held_out.margins([fit.forest for fit in by_fold]) for by_fold in fits]
    allowed = list(range(len(trials)))
    while True:
        weights = greedy_weights([by_trial[index] for index in allowed], held_out.mean_loss)
        chosen, weights = [allowed[place] for place in np.flatnonzero(weights)], weights[weights > 0]
        if len(chosen) == 1 or sum(trials[index].refit_rounds for index in chosen) <= max_rounds:
            break
        allowed.remove(chosen[-1])
    margins = np.average([by_trial[index] for index in chosen], axis=0, weights=weights)
    choice = Choice([trials[index] for index in chosen], weights, 1.0, margins, held_out.mean_loss(margins))
    return _pruned(choice, [fits[index] for index in chosen], held_out) if prunes else choice


def _pruned(choice: Choice, fits: Sequence[Sequence[Fit]], held_out: HeldOutRows) -> Choice:
    fall = np.mean([pilot.initial_loss for pilot in choice.members[0].pilots]) - choice.loss
    limit = choice.loss + PRUNING_COST * min(abs(choice.loss), max(fall, 0))
    for share in KEPT_SHARES:
        by_member = [held_out.margins([prune(fit, share).forest for fit in by_fold]) for by_fold in fits]
        margins = np.average(by_member, axis=0, weights=choice.weights)
        if not (loss := held_out.mean_loss(margins)) <= limit:
            break
        choice = choice._replace(kept_share=share, margins=margins, loss=loss)
    return choice


def greedy_weights(margins: Sequence[np.ndarray], loss: Callable[[np.ndarray], float]) -> np.ndarray:
    """Add, again and again, the candidate that helps the mean most. Keep the best mean on the way."""
    picks, total, steps = np.zeros(len(margins)), np.zeros_like(margins[0]), []
    for size in range(1, N_PICKS + 1 if len(margins) > 1 else 2):
        losses = [loss((total + candidate) / size) for candidate in margins]
        pick = int(np.argmin(losses))
        picks[pick] += 1
        total += margins[pick]
        steps.append((losses[pick], picks / size))
    return min(steps, key=lambda step: step[0])[1]


def blend(fits: Sequence[Fit], weights: Sequence[float]) -> Fit:
    """The fits share their bins. Their rounds are interleaved, so that any first part is a blend too."""
    if len(fits) == 1:
        return fits[0]
    forests = [fit.forest for fit in fits]
    order = np.argsort(
        np.concatenate([(np.arange(forest.n_rounds) + 0.5) / forest.n_rounds for forest in forests]),
        kind="stable",
    )
    n_outputs = forests[0].n_outputs
    trees = Trees.join([forest.trees.scaled(weight) for forest, weight in zip(forests, weights, strict=True)])
    forest = Forest(
        forests[0].bins,
        np.average([forest.base_margin for forest in forests], axis=0, weights=weights),
        trees.take((order[:, None] * n_outputs + np.arange(n_outputs)).ravel()),
        all(forest.oblivious for forest in forests),
    )
    records = [record for fit in fits for record in fit.history]
    history = [records[origin] | {"round": index} for index, origin in enumerate(order.tolist())]
    accept_rates = np.concatenate([fit.accept_rates for fit in fits])[order]
    return Fit(forest, history, accept_rates, np.zeros((len(order), 0)))
