"""What has no peer: the cost of host input and of a first fit, and each kernel's time."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial

import torch

from benchmarks.gpu._measure import N_ROUNDS, SHAPES, classifier, generate, time_warm
from triton_backend.runtime._layout import PACKED_ROWS

_FIRST_FIT = """
import time, torch
from benchmarks.gpu._measure import ScreeningClassifier, classifier, generate
problem = generate{shape}
torch.zeros(1, device="cuda").item()
for _ in range(2):
    start = time.perf_counter()
    {model}.fit(problem.X, problem.y)
    print(time.perf_counter() - start)
"""
_MODELS = {f"{N_ROUNDS} rounds": "classifier()", "no arguments": "ScreeningClassifier(device='cuda')"}


def inputs(folder):
    for shape in SHAPES:
        problem = generate(*shape)
        on_host = problem.X.get(), problem.y.get()
        seconds, model = time_warm(partial(classifier().fit, problem.X, problem.y))
        yield {
            "table": problem.name,
            "fit from CuPy": seconds,
            "fit from NumPy": time_warm(partial(classifier().fit, *on_host), 3)[0],
            "predict from CuPy": time_warm(partial(model.decision_function, problem.X))[0],
        }


def cold(folder):
    for name, shape in zip(_MODELS, SHAPES, strict=False):
        command = [sys.executable, "-c", _FIRST_FIT.format(shape=shape, model=_MODELS[name])]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"TRITON_CACHE_DIR": cache}
            new, cached = (subprocess.check_output(command, env=environment).split() for _ in range(2))
        yield {
            "fit": f"{name}, {shape[0]:,} x {shape[1]}",
            "nothing compiled yet": float(new[0]),
            "new process, kernels on disk": float(cached[0]),
            "second fit": float(cached[1]),
        }


def _bandwidth():
    source = torch.empty(2**30, dtype=torch.uint8, device="cuda")
    return 2 * source.nbytes / time_warm(partial(torch.empty_like(source).copy_, source), 9)[0]


def _least_bytes(model, n_rows, n_features):
    """What each kernel must move in a round, if it reads and writes every byte just once."""
    nodes = model.node_diagnostics()
    # Siblings are neighbours, and those of the last level get no histogram.
    is_inner = (nodes["depth"] > 0) & (nodes["depth"] < model.max_depth)
    built = nodes["count"][is_inner].reshape(-1, 2).min(axis=1)
    n_listed, histogram = built.sum() / N_ROUNDS, n_features * 256 * (16 if n_rows < PACKED_ROWS else 24)
    n_searched = (nodes["depth"] < model.max_depth).sum() / N_ROUNDS
    return {
        "gradients": n_rows * (2 * 8 + 1 + 8 + 2 * 1),
        "histogram": (n_rows + n_listed) * (n_features + 8) + 4 * n_listed + n_searched / 2 * histogram,
        "search": 2 * n_searched * histogram,
        "partition": n_rows * model.max_depth * (1 + 1 + 1) + (4 + 2 * 8) * n_listed,
        "extremes": n_rows * n_features * 4 / N_ROUNDS,
        "binning": n_rows * n_features * (4 + 2) / N_ROUNDS,
    }


def kernels(folder):
    """Microseconds a round, with the memory floor in brackets. Binning is spread over the rounds."""
    rows, bandwidth = {}, _bandwidth()
    for shape in SHAPES:
        problem, times = generate(*shape), Counter()
        model = classifier().fit(problem.X, problem.y)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            model.fit(problem.X, problem.y)
        last_end = 0.0
        for event in sorted(profile.events(), key=lambda event: event.time_range.end):
            if event.device_type != torch.autograd.DeviceType.CUDA:
                continue
            start, end = event.time_range.start, event.time_range.end
            if name := re.fullmatch(r"(\w+)_kernel", event.name):  # it may have waited for the previous one
                start, last_end = max(start, last_end), end
            times[name[1] if name else "torch and copies"] += (end - start) / N_ROUNDS
        floors = {
            name: f" ({1e6 * size / bandwidth:,.1f})" for name, size in _least_bytes(model, *shape).items()
        }
        for name, microseconds in times.most_common():
            rows.setdefault(name, {"kernel": name})[problem.name] = (
                f"{microseconds:,.1f}{floors.get(name, '')}"
            )
    yield from rows.values()
