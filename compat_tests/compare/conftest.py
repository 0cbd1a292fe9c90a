import numpy as np
import pandas as pd
import pytest

from compat_tests.compare._files import N_ROWS
from screening_plugins.compare._problem import read_problem
from screening_plugins.compare._source import Source


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    price = (3000 * random.random(N_ROWS)).round(2)
    return pd.DataFrame(
        {
            "city": random.choice(["Paris", "São Paulo", "New York"], N_ROWS),
            "price": price,
            "count": random.integers(-50, 5000, N_ROWS),
            "y": (price / 1000).round(4),
        }
    )


@pytest.fixture
def read(tmp_path):
    def read(content, target="y", name="table.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_problem(Source(str(path), target, **options))

    return read
