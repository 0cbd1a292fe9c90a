"""On a large table, candidates race on a sample first."""

from collections.abc import Callable, Sequence

import numpy as np

from screening_plugins.selection._defaults import Candidate
from screening_plugins.selection._held_out import HeldOutRows
from screening_plugins.selection._trial import Trial

SAMPLE_ROWS, SAMPLE_SHARE = 15_000, 0.02  # whichever is more
CLEAR_LEAD, CLEAR_RATIO = 0.03, 1.15  # a share of the gain over a constant; a ratio of losses


def sample_size(n_rows: int) -> int:
    return min(max(SAMPLE_ROWS, int(SAMPLE_SHARE * n_rows)), n_rows)


def shortlist(
    favourite: Candidate,
    trials: Sequence[Trial],
    n_finalists: int,
    held_out: HeldOutRows,
    margins: Callable[[], Sequence[np.ndarray]],
) -> list[Candidate]:
    """The candidates that go on to all rows, given their trials on the sample, best first.

    A sample favours the smoother shapes, so the favourite stays unless the sample has no use for it. If there
    is room for only one, it stays unless another has a clear lead.
    """
    best = trials[0].criterion
    if not trials[0].best_rounds:
        return [favourite]
    if n_finalists == 1:
        bound = best.least() + CLEAR_LEAD * (best.initial - best.least())
        most_loss = np.fmin(held_out.floor + CLEAR_RATIO * (trials[0].loss - held_out.floor), np.inf)
        close = [
            trial.candidate
            for trial in trials
            if trial.criterion.least() <= bound and trial.loss <= most_loss
        ]
        stays = favourite in close
        return [favourite if stays else trials[0].candidate]
    weights = held_out.choose_blend(margins(), [0] * len(trials), 0)
    ranked = [trials[index].candidate for index in np.argsort(-weights, kind="stable") if weights[index]]
    return sorted(ranked, key=lambda candidate: candidate != favourite)[:n_finalists]
