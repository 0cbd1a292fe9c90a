"""What only a GPU can show: races, 64-bit indices, real memory, streams and CuPy."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.kernels._device import needs_gpu
from screening_plugins import ScreeningClassifier, ScreeningParams, ScreeningRegressor

pytestmark = needs_gpu


def make_rows(n_rows, n_features):
    generator = torch.Generator("cuda").manual_seed(0)
    X = torch.randn(n_rows, n_features, generator=generator, device="cuda")
    y = X[:, 0] * X[:, 1] + X[:, 2] + torch.randn(n_rows, generator=generator, device="cuda")
    X[:, 3], X[::7, 2] = (X[:, 0] * 9).round(), torch.nan
    return X, y


def saved_bytes(model, path):
    model.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("tree_type", ["non_oblivious", "oblivious"])
@pytest.mark.parametrize("params", [None, ScreeningParams()], ids=["learned", "fixed"])
def test_five_fits_give_identical_files(tmp_path, tree_type, params):
    X, y = make_rows(1_000_003, 37)
    rows = X, y.round().clamp(-1, 1), X[:, 4].abs()
    arguments = {"params": params, "tree_type": tree_type, "n_estimators": 20, "categorical_features": [3]}
    fits = (ScreeningClassifier(device="cuda", **arguments).fit(*rows, eval_set=[rows]) for _ in range(5))
    assert len({saved_bytes(model, tmp_path / "model.json") for model in fits}) == 1


def test_a_new_process_compiles_nothing_again(tmp_path):
    script = "import screening_plugins as s; s.ScreeningBooster(device='cuda').fit([[0.0], [1.0]], [0, 1])"
    found = []
    for _ in range(2):
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}, check=True
        )
        found.append(set(tmp_path.rglob("*.cubin")))
    assert found[0] == found[1] != set()


def test_fits_in_threads_give_the_lone_result():
    X, y = make_rows(50_000, 9)

    def fit(_):
        return ScreeningRegressor(device="cuda", n_estimators=40).fit(X, y).predict(X).cpu().numpy()

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, range(12))), [fit(0)] * 12)


@pytest.mark.parametrize("n_features", [32, 600])
def test_a_table_of_more_than_2_to_the_31_cells(n_features):
    """Only the last rows and the last columns have a signal, and those lie past the 2^31st cell."""
    n_rows = 5 * 2**29 // n_features
    if torch.cuda.mem_get_info()[0] < 2**34:
        pytest.skip("needs 16 GiB of GPU memory")
    X = torch.randint(4, (n_rows, n_features), dtype=torch.uint8, device="cuda")
    X[:, -1] = torch.arange(n_rows, device="cuda") >= 0.9 * n_rows
    y = X[:, -1] * (8.0 + X[:, -2])
    arguments = {"n_estimators": 1, "max_depth": 3, "learning_rate": 1, "l2_regularization": 0}
    model = ScreeningRegressor(params="off", colsample_bynode=1, device="cuda", **arguments).fit(X, y)
    nodes = model.node_diagnostics()
    assert sorted(nodes["count"][nodes["is_leaf"]]) == sorted(y.unique(return_counts=True)[1].tolist())
    assert (model.predict(X) - y).abs().max() < 1e-6
    del X, y
    torch.cuda.empty_cache()


def test_too_little_memory_is_explained_and_the_gpu_stays_usable():
    X, y = make_rows(1000, 40_000)  # depth 12 would take half a terabyte of histograms
    with pytest.raises(MemoryError, match="too little free memory"):
        ScreeningRegressor(device="cuda", max_depth=12).fit(X, y)
    assert ScreeningRegressor(device="cuda").fit(X[:, :4], y).score(X[:, :4], y) > 0.4


def test_a_fit_gives_its_memory_back():
    X, y = make_rows(100_000, 9)
    model = ScreeningRegressor(device="cuda", n_estimators=3).fit(X, y)
    before = torch.cuda.memory_allocated()
    model.fit(X, y)
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.parametrize(("params", "bytes_a_row"), [("off", 0.1), (None, 24)])
def test_a_device_table_is_not_copied_to_the_host(tmp_path, params, bytes_a_row):
    """Folds are drawn on the host, from the labels and the weights."""
    X, y = make_rows(2_000_000, 19)
    X[:, 3] //= 4
    model = ScreeningClassifier(
        device="cuda", params=params, n_estimators=2, max_depth=6, categorical_features=[3]
    )
    model.fit(X, y > 0, y.abs())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        model.fit(X, y > 0, y.abs())
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (
        0 < sum(event["args"]["bytes"] for event in events if "DtoH" in event["name"]) < len(y) * bytes_a_row
    )


def test_cupy_arrays_on_their_own_stream_give_torchs_model():
    cupy = pytest.importorskip("cupy")
    X, y = make_rows(100_000, 9)
    expected = ScreeningRegressor(device="cuda", n_estimators=9).fit(X, y).predict(X).cpu().numpy()
    with cupy.cuda.Stream(non_blocking=True):
        X, y = cupy.asarray(X).copy("F"), cupy.asarray(y).copy()
        model = ScreeningRegressor(device="cuda:0", n_estimators=9).fit(X, y, cupy.ones(len(y)))
        assert_allclose(model.predict(X[::-1]).get(), expected[::-1], atol=1e-6)


def test_an_interrupt_ends_a_fit_that_would_take_hours():
    X, y = make_rows(1_000_000, 9)
    model = ScreeningRegressor(device="cuda", params="off", n_estimators=1).fit(X, y)
    previous, started = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(n_estimators=10**7).fit(X, y)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - started < 60
    assert model.n_rounds_ == 1
