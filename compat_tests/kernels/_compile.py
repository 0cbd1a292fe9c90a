"""Compiles every kernel's fast path for one architecture, which needs no GPU, and prints what each holds."""

import json
import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from compat_tests.engine._problems import mixed_table
from screening_plugins.core._losses import Softmax
from screening_plugins.core._params import LearnedScreening, ScreeningParams
from screening_plugins.trainer._backend import Dataset, Settings
from screening_plugins.trainer._boosting import _plan, boost
from screening_plugins.trainer._numpy_backend import NumpyBackend
from triton_backend import _binning, _extremes, _launch, _predict, _session, _workspace


def list_launches(loss, settings):
    table, _ = mixed_table(np.random.default_rng(0), 50, 9)
    rows, cpu = Dataset(table, np.arange(50.0) % 2, np.ones(50)), torch.device("cpu")
    job = _plan(NumpyBackend(), rows, loss, settings, [rows])
    space, matrix = _workspace.Workspace(job, cpu), torch.zeros(50, 9)
    trees = _predict.upload_trees(boost(NumpyBackend(), rows, loss, Settings(n_rounds=1)).forest.trees, cpu)
    return [
        *_session.plan_round(space),
        _extremes.scan_extremes(matrix)[0],
        _binning.bin_matrix(matrix, *_binning.upload_bins(job.bins, cpu), space.growth.words),
        _predict.add_trees(space.growth.words, trees, space.margins),
    ]


def compile_launch(launch, capability):
    signature, constants = {}, {}
    for parameter, value in zip(launch.kernel.params, launch.arguments, strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = parameter.annotation_type or mangle_type(value)
    source = triton.compiler.ASTSource(launch.kernel, signature, constants)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), launch.options)
    if launch.shared_bytes:
        _launch._reserve_shared_memory(compiled, _launch.TRITON_SCRATCH_BYTES + launch.shared_bytes)
    return compiled


def stand_in_for_a_card():
    _launch.Launch.run = lambda launch: None
    torch.cuda.get_device_properties = lambda device: type("Card", (), {"multi_processor_count": 100})


if __name__ == "__main__":
    stand_in_for_a_card()
    capability = int(sys.argv[1])
    # The two architectures take different branches, to cover more in the same time.
    settings = {
        80: Settings(screening=ScreeningParams(), oblivious=True),
        90: Settings(screening=LearnedScreening()),
    }
    launches = list_launches(Softmax(n_outputs=2), settings[capability])
    report = {}
    for launch in {launch.kernel: launch for launch in launches}.values():
        compiled = compile_launch(launch, capability)
        ptx = compiled.asm["ptx"]
        report[compiled.name] = {
            "shared_adds": ptx.count("atom.shared.add"),
            "shared_bytes": compiled.packed_metadata[2],
        }
    print(json.dumps(report))
