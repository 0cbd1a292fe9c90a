"""From margins to what scikit-learn's prediction methods return."""

import numpy as np
from scipy import special

from screening_plugins.losses._loss import Loss

_SIGNS = np.array([-1.0, 1.0])  # of two classes' log-odds


class HostMargins:
    """`margins` is (n_outputs, n_rows). The GPU backend's `DeviceMargins` has the same methods."""

    def __init__(self, margins: np.ndarray) -> None:
        self.margins = margins

    def decisions(self) -> np.ndarray:
        return self.margins[0] if len(self.margins) == 1 else self.margins.T

    def predictions(self, link: Loss) -> np.ndarray:
        """Several targets, or several quantiles, get a column each."""
        values = link.inverse_link(self.margins)
        return values.T if link.is_stacked else values[0]

    def probabilities(self) -> np.ndarray:
        by_row = self.margins.T
        return special.expit(by_row * _SIGNS) if len(self.margins) == 1 else special.softmax(by_row, axis=1)

    def likeliest(self, classes: np.ndarray) -> np.ndarray:
        margins = self.margins
        return classes[(margins[0] > 0).astype(np.intp) if len(margins) == 1 else margins.argmax(axis=0)]
