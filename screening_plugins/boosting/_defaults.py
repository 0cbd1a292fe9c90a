"""What "auto" means for the estimators: the settings, and the candidates that race."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.selection._defaults import TRAINER, Candidate

LEAST_RATE, MOST_RATE, SMALL_TABLE = 0.05, 0.15, 20_000
FEW_CLASSES, MOST_RATE_FOR_CLASSES = 3, 0.25
MOST_ROUNDS, FIXED_ROUNDS = 10_000, 200
FEW_COLUMNS, ALL_COLUMNS = 4, ", all columns"
HUGE_TABLE = 200_000  # rows; from here only one candidate runs on all of them
DEEPEST_OBLIVIOUS = 8  # an oblivious tree has all of its 2^depth leaves

# These follow the mean weight, so that only relative weights matter, and the loss's `hessian_unit`.
_SUMS_OF_HESSIANS = ("l2", "min_hessian", "category_smoothing")


class Menu(NamedTuple):
    """What the race may choose from. A candidate's `shape` is a key of `shapes`."""

    shapes: Mapping[str, TreeSettings]
    candidates: list[Candidate]
    n_finalists: int  # if there are more candidates, they race on a sample first
    stride: int  # where the pilots need not serve as the model
    may_drop_bag: bool

    @property
    def shared(self) -> TreeSettings:
        """For what all shapes have in common."""
        return self.shapes[self.candidates[0].shape]

    def bolder(self, candidate: Candidate) -> Candidate | None:
        """With all columns; or if it has those, with all rows too."""
        if (shape := candidate.shape + ALL_COLUMNS) in self.shapes:
            return candidate._replace(shape=shape)
        return candidate._replace(subsample=1.0) if self.may_drop_bag else None

    def with_derived(self) -> "Menu":
        """Each shape with derived columns, and then without, which guards the blend."""
        derived = [one._replace(derived=True) for one in self.candidates]
        candidates = [*derived, *self.candidates]
        is_full_race = self.n_finalists >= len(self.candidates)
        return self._replace(
            candidates=candidates, n_finalists=len(candidates) if is_full_race else self.n_finalists
        )


class Size(NamedTuple):
    """What decides the settings that are not given."""

    n_rows: int
    n_columns: int
    n_classes: int  # 0 for regression
    hessian_unit: float


def default_settings(given: Mapping[str, Any], size: Size, *, stops_itself: bool) -> TreeSettings:
    """`given` holds the fields of `TreeSettings` that the user set.

    `stops_itself` is whether pilots or early stopping will end the fit. A large table gets a higher learning
    rate, since it would otherwise need very many rounds. So do many classes, whose hessians are small.
    """
    n_rows, n_columns, n_classes, hessian_unit = size
    crowding = max(n_classes / FEW_CLASSES, 1) if stops_itself else 1
    rate = min(LEAST_RATE * max(n_rows / SMALL_TABLE, 1) ** (1 / 3), MOST_RATE)
    rate = min(rate * crowding ** (2 / 3), MOST_RATE_FOR_CLASSES)
    chosen: dict[str, Any] = {name: getattr(TreeSettings, name) * hessian_unit for name in _SUMS_OF_HESSIANS}
    chosen |= {
        "l2": chosen["l2"] / crowding,
        "learning_rate": round(rate, 3) if stops_itself else 0.1,
        "max_depth": 8,
        "min_samples_leaf": 3 if n_rows >= 200 else 1,
        "colsample_bynode": 0.45 if n_columns > FEW_COLUMNS else 1.0,
        "category_penalty": 1.5,
    }
    return TreeSettings(**chosen | dict(given))


def default_menu(given: Mapping[str, Any], size: Size) -> Menu:
    """Shapes that the user's settings rule out, or make equal, are left out."""
    is_large = size.n_rows > TRAINER.large_table
    # An oblivious level splits all of its nodes, however few rows they hold.
    suits_oblivious = given.get("max_depth", 0) <= DEEPEST_OBLIVIOUS and given.get("min_samples_leaf", 1) == 1
    shapes: dict[str, TreeSettings] = {}
    candidates = []
    for name, (_, shape, *_) in TRAINER.shapes.items():
        if "oblivious" in shape and not given.get("oblivious", suits_oblivious):
            continue
        if given.get("oblivious"):
            shape = {"max_depth": TRAINER.shapes["oblivious"].settings["max_depth"], **shape}
        if shape.get("colsample_bynode", 1) < 1 and (is_large or size.n_columns <= FEW_COLUMNS):
            shape = {field: value for field, value in shape.items() if field != "colsample_bynode"}
        settings = default_settings({**shape, **given}, size, stops_itself=True)
        if settings not in shapes.values():
            shapes[name] = settings
            candidates.append(
                TRAINER.candidate(name, 2**settings.max_depth, size.n_rows, given.get("subsample"))
            )
    for name, settings in list(shapes.items()):
        if settings.colsample_bynode < 1 and "colsample_bynode" not in given:
            shapes[name + ALL_COLUMNS] = replace(settings, colsample_bynode=1.0)
    n_finalists = 1 if size.n_rows > HUGE_TABLE else 2 if is_large else len(candidates)
    stride = 1 if "learning_rate" in given else TRAINER.stride(settings.learning_rate)
    return Menu(shapes, candidates, n_finalists, stride, "subsample" not in given)
