"""The candidates that the callbacks give the policy, and how much time they spend on evidence."""

from dataclasses import replace

from screening_plugins.callbacks._engine import Access, Settings
from screening_plugins.screening._policy import HIGHEST_THRESHOLD, Candidate

ENOUGH = 300  # held-out evidence, as in `draw_folds`
BAG, BAGGED_THRESHOLD, PLAIN_THRESHOLD = 0.7, 0.15, 0.12
LARGE_TABLE = 50_000  # rows; from here a bag costs more than it gains, and so does a refit
LARGE_UNIT = 3  # rows of a group or period
FURTHER_ROUNDS = 0.1  # on all rows, after a pilot's own trees, as a share of those
# XGBoost does not tell a callback its round limit. The candidates race for this many rounds times the
# learning rate, and only the winner goes on, if the user's loop gets that far.
RACE_TIME, FEWEST_RACED, MOST_RACED = 30.0, 100, 1000
PILOT_RATE, FASTEST_PACE = 0.3, 5
STRETCH = 0.4  # long steps overfit sooner, so the refit's rounds grow by this power of the pace


def pace(settings: Settings, n_rows: int, unit_size: float) -> int:
    """The best round count times the learning rate hardly depends on the rate, so a pilot may hurry.

    A few large units are memorised within a few long steps, which is too coarse a count.
    """
    if unit_size >= LARGE_UNIT and n_rows < LARGE_TABLE:
        return 1
    return min(max(round(PILOT_RATE / max(settings.learning_rate, 1e-9) - 0.25), 1), FASTEST_PACE)


def candidates(access: Access, settings: Settings, n_rows: int, unit_size: float) -> list[Candidate]:
    """The rule takes rows as independent. Noise that a unit's rows share scores `unit_size` times as high."""
    found = _for_independent_rows(access, settings, n_rows)
    if unit_size >= LARGE_UNIT and found[-1].threshold:
        found.append(replace(found[-1], threshold=min(found[-1].threshold * unit_size, HIGHEST_THRESHOLD)))
    return found


def _for_independent_rows(access: Access, settings: Settings, n_rows: int) -> list[Candidate]:
    depth, leaves = settings.depth_and_leaves
    n_leaves = min(2 ** min(depth, 5) if depth > 0 else 32, leaves if leaves > 0 else 32)
    size = (max(n_leaves, 8) / 32) ** 1.5  # small trees fit little noise
    if access == Access.NONE:
        return [Candidate(0.0, settings.subsample)]
    if access == Access.TREES:
        return [Candidate(0.0, settings.subsample), Candidate(0.4 * size, settings.subsample)]
    if n_rows >= LARGE_TABLE:
        return [Candidate(PLAIN_THRESHOLD * size, settings.subsample)]
    return [Candidate(BAGGED_THRESHOLD * size, BAG if settings.subsample == 1 else settings.subsample)]
