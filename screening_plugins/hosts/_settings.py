"""What the shared code reads of a host's parameters, and how much of a round they leave to the callback."""

from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from screening_plugins.losses import Loss
from screening_plugins.screening._params import LearnedScreening, ScreeningParams


class Access(IntEnum):
    """How much of a round the callback can take over."""

    NONE = 0  # the host's trees must stay as they are
    TREES = 1  # the host computes the gradients, and its trees are screened by their recorded gains
    ROWS = 2  # the callback computes the gradients, and the host only grows trees on them


class Obstacle(NamedTuple):
    """A setting that limits the callback's access."""

    access: Access  # what it leaves
    setting: str
    reason: str
    way_out: str
    spares: str = ""  # "fixed" or "learned", if that kind of rule goes on in spite of it


class HostSettings(Protocol):
    """A host's parameters at one moment. Two are equal if no parameter differs."""

    host: str

    @property
    def learning_rate(self) -> float: ...

    @property
    def seed(self) -> int: ...

    @property
    def subsample(self) -> float: ...

    @property
    def most_leaves(self) -> int: ...

    @property
    def max_delta_step(self) -> float:
        """The largest value of a leaf, before the learning rate; or infinity."""

    @property
    def plain_l2(self) -> float | None:
        """The L2 penalty, if nothing else shapes a leaf's value."""

    @property
    def loss(self) -> Loss | None:
        """None if only the host knows it."""

    @property
    def task(self) -> str:
        """What the objective predicts: "classes", "probabilities", "values" or "survival"."""

    def obstacles(self, custom_objective: bool) -> list[Obstacle]: ...

    def predict(self, margins: np.ndarray) -> np.ndarray:
        """Apply the link. Both are shaped (n_outputs, n_rows)."""


def refuse(setting: str, reason: str, way_out: str) -> ValueError:
    return ValueError(f"ScreeningCallback cannot be used with {setting}: {reason}. {way_out}.")


def binding_obstacles(
    params: ScreeningParams | LearnedScreening, settings: HostSettings, custom_objective: bool
) -> list[Obstacle]:
    """Those that bind this rule, the worst first."""
    kind = "learned" if isinstance(params, LearnedScreening) else "fixed"
    return sorted(obstacle for obstacle in settings.obstacles(custom_objective) if obstacle.spares != kind)


def choose_access(
    params: ScreeningParams | LearnedScreening, settings: HostSettings, custom_objective: bool
) -> Access:
    """The learned rule takes what the settings leave. A fixed rule has its needs, and refuses less."""
    if isinstance(params, LearnedScreening):
        obstacles = binding_obstacles(params, settings, custom_objective)
        return obstacles[0].access if obstacles else Access.ROWS
    needed = Access.ROWS if params.standardize else Access.TREES
    for access, setting, reason, way_out, _ in binding_obstacles(params, settings, custom_objective):
        if access >= needed:
            continue
        literal = " or ScreeningParams(standardize=False)" if access == Access.TREES else ""
        raise ValueError(
            f"This screening rule cannot be used with {setting}: {reason}. {way_out}, or use the default "
            f"rule{literal}."
        )
    return needed
