import numpy as np
import pandas as pd

N_ROWS = 60


def assert_reads_as(problem, frame):
    expected = frame.drop(columns="y").astype({"city": "category", "price": float, "count": float})
    pd.testing.assert_frame_equal(problem.sample.X, expected, check_exact=True, check_categorical=False)
    np.testing.assert_array_equal(problem.sample.y, frame["y"])


def saved(frame, **options):
    return frame.to_csv(index=False, **options)
