"""A fitted forest's loss on some rows, after each of its rounds."""

import numpy as np
import torch

from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Loss
from screening_plugins.trees._forest import Forest
from triton_backend.binning._binning import bin_rows, empty_words
from triton_backend.losses._evaluate import evaluate_loss
from triton_backend.losses._targets import Targets
from triton_backend.predict._nodes import upload_nodes
from triton_backend.predict._predict import add_trees
from triton_backend.runtime._reading import on_host
from triton_backend.runtime._workspace import start_margins


def evaluate(forest: Forest, data: Dataset, loss: Loss, device: torch.device) -> np.ndarray:
    nodes, words = upload_nodes(forest, device), empty_words(len(data.y), len(forest.bins), device)
    bin_rows(forest.bins, data.own_table(), words)
    margins = start_margins(forest.base_margin, [data], len(words), device)
    rounds = [
        range(first, first + forest.n_outputs) for first in range(0, len(forest.trees), forest.n_outputs)
    ]
    if loss.code is None:
        data, losses = on_host(data), []
        for trees in rounds:
            add_trees(words, nodes, trees, margins).run()
            losses.append(loss.mean(margins.cpu().numpy(), data.y, data.weights))
        return np.array(losses)
    targets, one = Targets(data, loss, device), words.new_ones(1)
    totals = targets.empty_totals(len(rounds))
    for trees, slot in zip(rounds, totals[:, None], strict=True):
        add_trees(words, nodes, trees, margins).run()
        evaluate_loss(margins, targets, one, slot).run()
    return targets.mean_losses(totals.cpu().numpy())
