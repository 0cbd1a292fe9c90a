"""From margins, shaped (n_outputs, n_rows), to what scikit-learn's prediction methods return."""

import numpy as np
from scipy import special

from screening_plugins.losses._loss import Loss

_SIGNS = np.array([-1.0, 1.0])  # of two classes' log-odds


def predictions(margins: np.ndarray, link: Loss) -> np.ndarray:
    """Several targets, or several quantiles, get a column each."""
    return link.inverse_link(margins).T if link.is_stacked else link.inverse_link(margins)[0]


def decisions(margins: np.ndarray) -> np.ndarray:
    return margins[0] if len(margins) == 1 else margins.T


def probabilities(margins: np.ndarray) -> np.ndarray:
    return special.expit(margins.T * _SIGNS) if len(margins) == 1 else special.softmax(margins.T, axis=1)


def likeliest(margins: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return classes[(margins[0] > 0).astype(np.intp) if len(margins) == 1 else margins.argmax(axis=0)]
