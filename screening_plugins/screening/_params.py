"""The two kinds of screening rule, as users state them."""

import math
from dataclasses import dataclass
from numbers import Real

WIDTH_FLOOR = 1e-6  # the epsilon in tau = exp(s_w) + epsilon
_MAX_LOG = 700.0


@dataclass(frozen=True)
class ScreeningParams:
    """A fixed threshold: a split is kept if its normalised gain exceeds ``tau * ln(r)``.

    Parameters
    ----------
    s_w : float, default=-2.0
        Sets the width ``tau = exp(s_w) + 1e-6``.
    s_r : float, default=-6.0
        Sets ``r = exp(s_r) + 1``. ``-inf`` is a threshold of zero, which rejects nothing.
    lam : float, default=1.0
        The L2 penalty in the standardised gain, and in `ScreeningBooster`'s leaves. Inside XGBoost and
        LightGBM, leaves keep the host's own penalty.
    standardize : bool, default=True
        If True, gradients are centred and scaled inside each node, so that the normalised gain is about
        the share of their variance that the split explains. If False it is ``gain / max(H, 1)``, which
        depends on the units of y but works with any objective, ranking and survival included.
    """

    s_w: float = -2.0
    s_r: float = -6.0
    lam: float = 1.0
    standardize: bool = True

    def __post_init__(self) -> None:
        for name, low, high in (
            ("s_w", -math.inf, _MAX_LOG),
            ("s_r", -math.inf, _MAX_LOG),
            ("lam", 0, 1e300),
        ):
            value = getattr(self, name)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise ValueError(f"{name} must be a number from {low} to {high}, got {value!r}.")
            object.__setattr__(self, name, float(value))
        if self.standardize not in (True, False):
            raise ValueError(f"standardize must be True or False, got {self.standardize!r}.")
        object.__setattr__(self, "standardize", bool(self.standardize))

    @property
    def tau(self) -> float:
        """The width over which a split's relevance rises above the threshold."""
        return math.exp(self.s_w) + WIDTH_FLOOR

    @property
    def r(self) -> float:
        """The trimming factor."""
        return math.exp(self.s_r) + 1

    @property
    def threshold(self) -> float:
        """The normalised gain that a split must exceed."""
        return self.tau * math.log1p(math.exp(self.s_r))


@dataclass(frozen=True)
class LearnedScreening:
    """Screen each split by its significance, and stop on held-out rows. There is nothing to set.

    Pilots, which are fits on part of the table, race a few shapes of tree and are scored on the rest. The
    best blend of them is then fitted on all rows, for as long as it kept improving.
    """


def check_screening(params: object) -> ScreeningParams | LearnedScreening:
    """Return the rule that an argument asks for: None means the learned one."""
    if params is None:
        return LearnedScreening()
    if not isinstance(params, ScreeningParams | LearnedScreening):
        raise TypeError(f"Expected ScreeningParams(...), LearnedScreening() or None, got {params!r}.")
    return params
