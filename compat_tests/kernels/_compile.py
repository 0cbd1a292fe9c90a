"""Compiles every kernel's fast path for one architecture, which needs no GPU, and prints what each holds."""

import json
import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import torch

from compat_tests.boosting.engines._problems import mixed_table
from compat_tests.hosts.test_rows import make_forest
from compat_tests.kernels._jobs import LOSSES, plan, workspace
from screening_plugins import ScreeningParams
from screening_plugins.boosting.engines._numpy import NumpySession
from screening_plugins.data._dataset import Dataset
from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._rows import BuiltInObjective
from screening_plugins.losses import Logistic, Softmax
from screening_plugins.trees._forest import Forest
from triton_backend import _session
from triton_backend.binning import _binning, _cuts, _extremes
from triton_backend.hosts._bins import DeviceBins
from triton_backend.hosts._rows import GpuRows
from triton_backend.predict import _nodes, _predict
from triton_backend.runtime import _launch

# The two architectures take different branches, to cover more in the same time.
FITS = {
    80: ("logistic", {"screening": ScreeningParams(), "oblivious": True}),
    90: ("softmax", {"screening": 0.4, "monotone": (1,)}),
}


def list_launches(loss_name, settings):
    (loss, targets), cpu = LOSSES[loss_name], torch.device("cpu")
    table, y = mixed_table(np.random.default_rng(0), 50, 9)
    rows = Dataset(table, targets(y), np.ones(50))
    job, matrix = plan(rows, loss, [rows], **settings), torch.zeros(50, 9)
    space, forest = workspace(job, cpu), Forest(job.bins, job.base_margin, NumpySession(job).run(1).trees)
    bins = _binning.upload_bins(job.bins, table, cpu)
    return [
        *host_launches(loss_name),
        *_session.plan_rounds(space)[1],
        _extremes.scan_extremes(matrix)[0],
        _cuts.cut_sample(matrix, 255, bins[0]),
        _binning.bin_matrix(matrix, bins, space.growth.words, space.growth.bins),
        _predict.add_trees(space.growth.words, _nodes.upload_nodes(forest, cpu), range(1), space.margins),
    ]


def host_launches(loss_name):
    """The callback's kernels run as soon as they are planned, so they are caught there."""
    launches, loss = [], Logistic() if loss_name == "logistic" else Softmax(n_outputs=2)
    zeros, forest = np.zeros((loss.n_outputs, 50)), make_forest(loss.n_outputs, np.eye(loss.n_outputs, 2))
    with mock.patch.object(_launch, "enqueue", lambda some, _: launches.extend(some)):
        rows = GpuRows(
            torch.device("cpu"), zeros, BuiltInObjective(loss, zeros[:1], None), None, 1, Cluster()
        )
        rows.draw_bag(0, 0, 0.5)
        scores = rows.copy_in(zeros.astype(np.float32))
        leaves = rows.find_leaves(forest, scores, scores)
        bins = DeviceBins(torch.device("cpu"), [(zeros[0], 1)], 32, 0, (1, 50))
        bins.walk(forest, 0 * forest.children[0], np.zeros((forest.n_splits, 32), bool))
        rows.leaf_sums(forest, leaves)
        rows.add(forest, leaves, forest.step)
    return launches


def stand_in_for_a_gpu():
    _launch.enqueue = _launch.load_ahead = lambda *_: None
    torch.cuda.current_device = lambda: 0
    torch.cuda.device = nullcontext
    torch.cuda.get_device_properties = lambda device: type("Gpu", (), {"multi_processor_count": 100})


if __name__ == "__main__":
    stand_in_for_a_gpu()
    capability, report = int(sys.argv[1]), {}
    launches = {launch.variant: launch for launch in list_launches(*FITS[capability])}
    for launch in launches.values():
        compiled = launch.compile(capability)
        report[compiled.name] = {
            "target": compiled.asm["ptx"].split(".target ")[1].split()[0],
            "shared_adds": compiled.asm["ptx"].count("atom.shared.add"),
            "is_chained": compiled.metadata.launch_pdl,
            "shared_bytes": compiled.packed_metadata[2],
        }
    print(json.dumps(report))
