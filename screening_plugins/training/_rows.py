"""The rows that a fit counts: none of weight 0, and copies merged into one heavier row."""

from dataclasses import replace

import numpy as np

from screening_plugins.engines._protocol import MAX_OUTPUTS, Dataset
from screening_plugins.losses import Loss
from screening_plugins.tables import Table, read_like
from screening_plugins.tables._targets import on_host
from screening_plugins.tables._units import Units, merge_copies


def check_outputs(loss: Loss) -> None:
    if loss.n_outputs > MAX_OUTPUTS:
        raise ValueError(
            f"y has {loss.n_outputs:,} classes or outputs, and the limit is {MAX_OUTPUTS:,}: each takes a "
            "tree a round. If y is one quantity, use a regressor."
        )


def counted_rows(train: Dataset, units: Units, *, merge: bool) -> tuple[Dataset, Units]:
    """Copies would pass for independent evidence, in screening's score and in `min_samples_leaf`."""
    if train.weights is not None and not train.weights.all():
        rows = np.flatnonzero(on_host(train.weights > 0, "sample_weight"))
        train, units = subset(train, rows), units.take(rows)
    if not merge:
        return train, units
    units = units.with_repeats(train.table, train.y)
    if units.repeats is None:
        return train, units
    host = with_host_arrays(train)
    rows, weights = merge_copies(units.repeats, host.y, host.weights, host.offsets)
    train = subset(train, rows)
    if not isinstance(train.y, np.ndarray):
        weights = train.y.new_tensor(weights)
    return train._replace(weights=weights), units.take(rows)


def subset(data: Dataset, rows: np.ndarray) -> Dataset:
    """Some rows, with a table of their own."""
    taken = data.take(rows)
    return taken._replace(table=taken.own_table(), rows=None)


def host_table(table: Table) -> Table:
    if table.device is None:
        return table
    given = read_like(
        on_host(table.device, "X"), replace(table.schema, n_columns=table.device.shape[1], labels=None)
    )
    added = range(given.n_columns, table.n_columns)
    return given.with_columns(table.schema.names[given.n_columns :], [table.column(index) for index in added])


def with_host_arrays(data: Dataset) -> Dataset:
    """The table stays where it is."""
    weights = None if data.weights is None else on_host(data.weights, "sample_weight")
    return data._replace(y=on_host(data.y, "y"), weights=weights)
