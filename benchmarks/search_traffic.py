"""The bytes that Dask workers send in one degree-3 search, on adult's gates and two worker processes."""

import argparse

import numpy as np
from distributed import Client, LocalCluster

from benchmarks._publish import publish
from benchmarks._tables import load_table
from benchmarks.search_tables import POOL_SIZE, resample, table_gates
from screening_plugins.conjunctions._matrix import CodedGates
from screening_plugins.conjunctions._search._distributed import DistributedSearcher
from screening_plugins.conjunctions._search._searcher import Searcher

N_WORKERS = 2


def bytes_sent(client: Client) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def measure(
    client: Client, gates: CodedGates, gradients: np.ndarray, hessians: np.ndarray, n_blocks: int
) -> dict:
    workers, blocks, residuals = list(client.nthreads()), [], []
    for index, rows in enumerate(np.array_split(np.arange(gates.n_rows), n_blocks)):
        parts = [CodedGates(gates.codes[:, rows], gates.members), (gradients[rows], hessians[rows])]
        block, pair = client.scatter(parts, workers=workers[index % N_WORKERS], hash=False)
        blocks.append(block)
        residuals.append(pair)
    searcher, before = DistributedSearcher(client, blocks, 3), bytes_sent(client)
    answer = searcher.search(residuals, pool_size=POOL_SIZE)
    return {
        "rows": gates.n_rows,
        "gates": gates.n_gates,
        "blocks": n_blocks,
        "MB sent by each worker": (bytes_sent(client) - before) / N_WORKERS / 1e6,
        "equals one machine": answer == Searcher(gates, 3).search(gradients, hessians, pool_size=POOL_SIZE),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with adult.parquet; by default it is fetched from OpenML")
    sample = load_table(parser.parse_args().data, "adult")
    gates, residuals = table_gates(sample), sample.y - sample.y.mean()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=N_WORKERS, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        sizes = ((100_000, 2), (1_000_000, 20))
        table = [measure(client, *resample(gates, residuals, n_rows), n_blocks) for n_rows, n_blocks in sizes]
    publish("search_traffic", table, "python -m benchmarks.search_traffic --data DIR")


if __name__ == "__main__":
    main()
