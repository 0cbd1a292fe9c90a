"""The bytes that leave two Dask workers while ConjunctionFeatures fits on `adult`."""

import argparse

import dask.dataframe
import numpy as np
from distributed import Client, LocalCluster, wait

from benchmarks._publish import publish
from benchmarks._tables import load_table
from screening_plugins import ConjunctionFeatures


def megabytes_sent(client):
    """To the client or to another worker, by Dask's own count."""
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()) / 1e6


def measure(client, frame, max_rules, max_degree):
    before = megabytes_sent(client)
    features = ConjunctionFeatures(max_rules, max_degree, False).fit(
        frame.drop(columns="target"), frame.target
    )
    return megabytes_sent(client) - before, features.certificates_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of Parquet tables; OpenML by default")
    adult, rows = load_table(parser.parse_args().data, "adult"), []
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        for n_rows in (40_000, 400_000):
            table = adult.take(np.random.default_rng(0).integers(len(adult), size=n_rows))
            frame = dask.dataframe.from_pandas(table.X.assign(target=table.y), npartitions=2).persist()
            wait(frame)
            setup, _ = measure(client, frame, 0, 3)
            rows.append({"rows": n_rows, "MB before the first pass": setup})
            for degree in (2, 3):
                total, certificates = measure(client, frame, 5, degree)
                rows[-1][f"MB a pass, degree {degree}"] = (total - setup) / len(certificates)
            alone = ConjunctionFeatures(5, 3, False).fit(table.X, table.y)
            rows[-1]["certificates equal one machine's"] = certificates == alone.certificates_
    publish("rules_traffic", rows, "python -m benchmarks.rules_traffic --data DIR")


if __name__ == "__main__":
    main()
