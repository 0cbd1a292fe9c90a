"""Several candidates' forests as one: which, and with what weights."""

from collections.abc import Callable, Sequence

import numpy as np

from screening_plugins.screening._policy import Trial
from screening_plugins.training._boosting import Fit
from screening_plugins.training._pilots import EnginePilot, HeldOutRows
from screening_plugins.trees._forest import Forest, Trees

N_PICKS = 10


def choose_weights(
    trials: Sequence[Trial[EnginePilot]], held_out: HeldOutRows, max_rounds: float
) -> np.ndarray:
    """A weight for each trial: the best blend on the held-out rows whose refit has at most `max_rounds`."""
    weights = np.eye(len(trials))[0]
    if len(trials) == 1:
        return weights
    margins = [
        held_out.margins([pilot.forest(trial.best_rounds) for pilot in trial.pilots]) for trial in trials
    ]
    allowed, rounds = list(range(len(trials))), np.array([trial.refit_rounds for trial in trials])
    while True:
        weights[:] = 0
        weights[allowed] = greedy_weights([margins[index] for index in allowed], held_out.mean_loss)
        chosen = np.flatnonzero(weights)
        if len(chosen) == 1 or rounds[chosen].sum() <= max_rounds:
            return weights
        allowed.remove(chosen[-1])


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


def blend_forests(forests: Sequence[Forest], weights: np.ndarray) -> Forest:
    """The forests share their bins."""
    if len(forests) == 1:
        return forests[0]
    n_outputs = forests[0].n_outputs
    trees = Trees.join([forest.trees.scaled(weight) for forest, weight in zip(forests, weights, strict=True)])
    return Forest(
        forests[0].bins,
        np.average([forest.base_margin for forest in forests], axis=0, weights=weights),
        trees.take((_interleaved(forests)[:, None] * n_outputs + np.arange(n_outputs)).ravel()),
        all(forest.oblivious for forest in forests),
    )


def blend(fits: Sequence[Fit], weights: np.ndarray) -> Fit:
    forests = [fit.forest for fit in fits]
    order, records = _interleaved(forests), [record for fit in fits for record in fit.history]
    history = [records[origin] | {"round": index} for index, origin in enumerate(order.tolist())]
    accept_rates = np.concatenate([fit.accept_rates for fit in fits])[order]
    return Fit(blend_forests(forests, weights), history, accept_rates, np.zeros((len(order), 0)))


def _interleaved(forests: Sequence[Forest]) -> np.ndarray:
    """An order of all their rounds in which any first part is a blend too."""
    places = [(np.arange(forest.n_rounds) + 0.5) / forest.n_rounds for forest in forests]
    return np.argsort(np.concatenate(places), kind="stable")
