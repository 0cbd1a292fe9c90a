"""Which contender is fitted on which table and split."""

from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks._tables import SAMPLE_ROWS
from screening_plugins.compare._hosts import Contender, early_stopped, lightgbm, screened, xgboost
from screening_plugins.compare._sample import Sample

from ._peers import constant

HOSTS = (lightgbm, xgboost)
DEPTHS = (6, 3, 10)
LARGE_ROWS = 20_000
NOISE_PREFIX = "noise_"


class Method(NamedTuple):
    """A contender. One with `/early` in its name is followed by its `/refit`."""

    name: str
    contender: Contender
    depth: int = 6
    splits: int = 3
    whole: bool = False  # also on all the rows of the large tables
    noise: bool = False  # also on the tables of pure noise

    @property
    def names(self) -> list[str]:
        return [self.name, self.name.replace("/early", "/refit")] if "/early" in self.name else [self.name]

    @property
    def ours(self) -> bool:
        return "/screening/" in self.name


def _at_each_depth(
    kind: str, make: Callable[[Contender], Contender], noise: bool = False
) -> Iterator[Method]:
    for depth, host in product(DEPTHS, HOSTS):
        name = f"{host.__name__}/{kind}/d{depth}"
        yield Method(name, make(host), depth, whole=depth == 6, noise=noise and depth == 6)


CONSTANT = Method("constant", constant, noise=True)
METHODS = (
    *_at_each_depth("screening", screened, noise=True),
    CONSTANT,
    *_at_each_depth("early", early_stopped),
)


class Job(NamedTuple):
    method: str
    table: str
    split: int
    rows: int


def noise_tables() -> dict[str, Sample]:
    """Targets drawn apart from their 20 columns, for each task at two sizes."""
    tables = {}
    for seed, (n_rows, n_classes) in enumerate(product((1000, 10_000), (0, 2, 3))):
        random = np.random.default_rng(seed)
        X = pd.DataFrame(random.normal(size=(n_rows, 20))).add_prefix("x")
        sample = Sample(
            X, random.integers(n_classes, size=n_rows) if n_classes else random.normal(size=n_rows), n_classes
        )
        tables[f"{NOISE_PREFIX}{sample.task}_{n_rows}"] = sample
    return tables


def plan(method: Method, tables: Mapping[str, Sample]) -> Iterator[Job]:
    for split, (name, table) in product(range(method.splits), tables.items()):
        is_noise = name.startswith(NOISE_PREFIX)
        if method.noise if is_noise else method is not CONSTANT:
            yield Job(method.name, name, split, min(len(table), SAMPLE_ROWS))
        if method.whole and len(table) > LARGE_ROWS:
            yield Job(method.name, name, split, len(table))
