"""How one object joins the loops of `lightgbm.train` and `lightgbm.cv`, as they are in 4.6 and 4.7.

They call a callback either before each round or after it. Only one before can take over the first round, and
only one after can stop. And they ignore a callback that is given to them as a parameter.
"""

import copy
import threading
from typing import Any, Self

EARLY_STOPPING_ORDER = 30
_this_thread = threading.local()


class _Order(float):
    """Sorting compares a callback's order with its neighbours'. So the next after early stopping sees it."""

    def __lt__(self, other: float) -> bool:
        _this_thread.stops_early |= other == EARLY_STOPPING_ORDER
        return float(self) < other

    def __gt__(self, other: float) -> bool:
        _this_thread.stops_early |= other == EARLY_STOPPING_ORDER
        return float(self) > other


def loop_stops_early() -> bool:
    """Whether the loop that this thread has just entered has the host's own early stopping."""
    return getattr(_this_thread, "stops_early", False)


class LoopMember:
    """It is called both before and after each round, and afterwards right behind early stopping."""

    _n_loops = 0
    _copied_with: Any = None

    @property
    def order(self) -> float:
        return _Order(EARLY_STOPPING_ORDER + 2**-10)

    @property
    def before_iteration(self) -> bool:
        """The loop makes a set of all callbacks, and takes from it a second set of those that say True.

        A hash that has changed between the two leaves this object in both.
        """
        self._n_loops += 1
        _this_thread.stops_early = False
        return True

    def __hash__(self) -> int:
        return hash((id(self), self._n_loops))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copied_with"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        outermost = next(iter(memo.values()), None)
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        twin._copied_with = outermost if isinstance(outermost, dict) else None
        return twin

    def __str__(self) -> str:
        """The loop copies its parameters, adds the round limit, and turns unknown ones into text."""
        if "num_iterations" in (self._copied_with or ()):
            raise ValueError(
                "ScreeningCallback was given to LightGBM as a parameter, which would leave the model "
                "unscreened. Pass callbacks=[...] to fit, train or cv, not to the constructor or in params."
            )
        return repr(self)
