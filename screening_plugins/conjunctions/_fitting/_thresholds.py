"""Round thresholds for a numeric column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_SLACK = 0.4  # the share of a bin by which a threshold may move to be a round number
_MAX_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])  # all exact
_CALENDAR_UNITS = ("Y", "M", "D", "h", "m", "s")


class Values(NamedTuple):
    """Some or all of a column's distinct values, ascending; for each, the next one and the rows up to it."""

    known: np.ndarray
    following: np.ndarray
    at_most: np.ndarray
    n_present: int

    @property
    def n_cuts(self) -> int:
        """How many of the known values have a larger one."""
        return int(np.count_nonzero(self.at_most < self.n_present))

    def only_whole_number(self, low: float, high: float) -> int | None:
        """The only value in (low, high], if there is one, and it is a whole number that float32 holds."""
        index = int(np.searchsorted(self.known, low, "right"))
        if not 0 < index < len(self.known):
            return None
        value = float(self.known[index])
        is_alone = self.following[index - 1] == value <= high < self.following[index]
        is_alone &= np.float32(self.known[index - 1]) < value
        return int(value) if is_alone and value.is_integer() and abs(value) < 2**24 else None


def spread_thresholds(values: Values, n_bins: int, time: str | None) -> np.ndarray:
    """Round thresholds that give the bins about as many rows each, or one in each gap if they are few."""
    n_cuts = values.n_cuts
    first = last = np.arange(n_cuts)
    if n_cuts >= n_bins:
        first, last = _even_stretches(values.at_most[:n_cuts], values.n_present, n_bins)
    return round_thresholds(values.known[first], values.following[last], time)[0]


def fine_thresholds(values: Values, time: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The roundest number from each known value up to the next, and its count of digits."""
    above = np.append(values.known[1:], values.following[-1:])
    return round_thresholds(values.known[: values.n_cuts], above[: values.n_cuts], time)


def _even_stretches(at_most: np.ndarray, n_present: int, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """For each threshold, the first and the last of the possible cuts that would do. None overlap."""
    masses = np.diff(at_most, prepend=0, append=n_present)
    # A very common value fills one bin and no more, so that the other values share the rest.
    heaviest = np.cumsum(np.append(0, np.sort(masses)[::-1][: n_bins - 1]))
    bin_mass = np.min((n_present - heaviest) / np.arange(n_bins, 0, -1))
    filled = np.cumsum(np.minimum(masses, bin_mass))[:-1] / bin_mass
    targets = np.arange(1, n_bins)
    nearest, distinct = np.unique(np.abs(filled[:, None] - targets).argmin(axis=0), return_index=True)
    first = np.minimum(np.searchsorted(filled, targets[distinct] - _SLACK), nearest)
    last = np.maximum(np.searchsorted(filled, targets[distinct] + _SLACK) - 1, nearest)
    return first, last


def round_thresholds(
    below: np.ndarray, above: np.ndarray, time: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of few digits with `below <= threshold < above`, and their counts of digits.

    For datetimes, a year counts as one digit, a month as two, and so on.
    """
    holds_zero = (below <= 0) & (above > 0)
    thresholds, digits = np.where(holds_zero, 0.0, below), np.where(holds_zero, 0, _MAX_DIGITS + 1)
    shorten = _start_of_period if time == "datetime" else _significant_digits
    for count in range(1, _MAX_DIGITS + 1):
        if not (digits > count).any():
            break
        with np.errstate(all="ignore"):
            # Compared with a float32 column, the printed number is itself rounded to float32.
            is_narrow = above.astype(np.float32) == above
            for near in (below / 2 + above / 2, below, np.nextafter(above, -np.inf)):
                short = shorten(near, count)
                fits = (below <= short) & (short < above) & ~(is_narrow & (short.astype(np.float32) >= above))
                fits &= digits > count
                thresholds[fits], digits[fits] = short[fits], count
    return thresholds, digits


def _significant_digits(numbers: np.ndarray, count: int) -> np.ndarray:
    places = np.nan_to_num(count - 1 - np.floor(np.log10(np.abs(numbers))))
    power = _POWERS_OF_TEN[np.minimum(np.abs(places), len(_POWERS_OF_TEN) - 1).astype(np.intp)]
    return np.where(places > 0, np.rint(numbers * power) / power, np.rint(numbers / power) * power)


def _start_of_period(seconds: np.ndarray, count: int) -> np.ndarray:
    if count > len(_CALENDAR_UNITS):
        return _significant_digits(seconds, count)
    moments = np.floor(seconds).astype(np.int64).astype("M8[s]")
    return moments.astype(f"M8[{_CALENDAR_UNITS[count - 1]}]").astype("M8[s]").astype(np.int64).astype(float)
