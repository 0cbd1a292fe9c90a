"""Seeded tables of many kinds: sizes, columns, signals, noise levels and tasks."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks._splits import Rows

TEST_ROWS = 4000


class _Maker:
    """Each method is a kind of signal, and may add a column to `X`."""

    def __init__(self, rng: np.random.Generator, n_train: int) -> None:
        self.rng, self.n_train, self.n_rows = rng, n_train, n_train + TEST_ROWS
        width, overlap = int(stats.loguniform(4, 80).rvs(random_state=rng)), rng.choice([0, 0, 0.6, 0.95])
        factor = rng.normal(size=(self.n_rows, 1))
        self.latent = overlap**0.5 * factor + (1 - overlap) ** 0.5 * rng.normal(size=(self.n_rows, width))
        forms = np.positive, np.positive, np.exp, lambda z: z.round(1), lambda z: z.clip(0)
        self.X = pd.DataFrame({f"n{j}": forms[rng.integers(5)](z) for j, z in enumerate(self.latent.T)})

    def slope(self) -> np.ndarray:
        return stats.zscore(self.X[f"n{self.rng.integers(self.latent.shape[1])}"].rank().to_numpy())

    def curve(self) -> np.ndarray:
        return np.cos(self.rng.uniform(1, 10) * self.slope())

    def jump(self) -> np.ndarray:
        return np.sign(self.slope() - self.rng.uniform(-1, 1))

    def interaction(self) -> np.ndarray:
        return self.slope() * self.slope()

    def direction(self) -> np.ndarray:
        return self.latent @ self.rng.normal(size=self.latent.shape[1])

    def levels(self) -> np.ndarray:
        n_levels = int(stats.loguniform(3, self.n_train / 10).rvs(random_state=self.rng))
        shares = self.rng.dirichlet(np.full(n_levels, self.rng.choice([1, 20])))
        codes = self.rng.choice(n_levels, self.n_rows, p=shares)
        self.X[f"level{self.X.shape[1]}"] = pd.Categorical(codes)
        return self.rng.normal(size=n_levels)[codes]

    def slope_by_level(self) -> np.ndarray:
        return self.levels() * self.slope()

    def gaps(self) -> np.ndarray:
        is_missing = self.rng.random(self.n_rows) < 0.25
        self.X[f"gaps{self.X.shape[1]}"] = np.where(is_missing, np.nan, self.slope())
        return 1.0 * is_missing


SIGNALS: list[Callable[[_Maker], np.ndarray]] = [
    method for name, method in vars(_Maker).items() if not name.startswith("_")
]


def generate(seed: int, max_rows: int = 8000) -> tuple[Rows, Rows]:
    """Training rows and test rows."""
    rng = np.random.default_rng([seed, 1])
    maker = _Maker(rng, int(stats.loguniform(300, max_rows).rvs(random_state=rng)))
    sizes = rng.choice([1, 0.4, 0.05]) ** np.arange(rng.integers(1, 5))
    margins = sum(size * stats.zscore(SIGNALS[rng.integers(len(SIGNALS))](maker)) for size in sizes)
    margins = margins + rng.choice([0.03, 0.25, 0.8, 2]) * rng.normal(size=maker.n_rows)
    cuts = [[], [], [0.5], [0.93], [0.2, 0.4, 0.6, 0.8]][rng.integers(5)]
    y = np.searchsorted(np.quantile(margins, cuts), margins) if cuts else margins
    table, rows = Rows(maker.X, y, len(cuts) + bool(cuts)), np.arange(maker.n_rows)
    return table.take(rows[: maker.n_train]), table.take(rows[maker.n_train :])
