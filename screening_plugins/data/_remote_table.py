"""A table whose cells stay on a Dask cluster, which reads its partitions again for each request."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from screening_plugins._extras import require
from screening_plugins._sampling import in_bag
from screening_plugins.data import _dask
from screening_plugins.data._bins import Bins, bins_of_samples, frequent_codes, sample_rows
from screening_plugins.data._reading import read_like, read_table
from screening_plugins.data._schema import MAX_ROWS, Schema
from screening_plugins.data._table import Table
from screening_plugins.data._targets import distinct_labels, read_weights
from screening_plugins.data._units import Units

FEW_ROWS = 2**19  # the client fetches so many with all their columns, and more only a column at a time
CHECKED_ROWS = 64  # of a partition, by which it is known again


@dataclass(frozen=True)
class Partition:
    """Its rows of positive weight, as the user gave them."""

    X: Any
    per_row: dict[str, Any]  # y, sample_weight, offset, groups and time

    @classmethod
    def of(cls, parts: list[Any], names: Sequence[str]) -> Partition:
        whole = cls(parts[0], dict(zip(names, parts[1:], strict=True)))
        if not isinstance(whole.X, np.ndarray) and not hasattr(whole.X, "columns"):
            raise TypeError(f"Partitions of X must be frames or dense arrays, not {type(whole.X).__name__}.")
        _dask.check_pairing(whole.X, whole.per_row)
        if (weights := whole.per_row["sample_weight"]) is None or not len(whole):
            return whole
        checked: Any = read_weights(weights, len(whole)) if np.any(weights != 0) else []
        counted = np.flatnonzero(checked)
        return whole if len(counted) == len(whole) else whole.take(counted)

    def __len__(self) -> int:
        return len(self.per_row["y"])

    def __sizeof__(self) -> int:
        return 8 * len(self) * (1 if self.X is None else self.X.shape[1])  # Dask moves whatever looks small

    def take(self, rows: np.ndarray) -> Partition:
        X, *others = (
            one if one is None else _safe_indexing(one, rows) for one in (self.X, *self.per_row.values())
        )
        return Partition(X, dict(zip(self.per_row, others, strict=True)))

    def within(self, limits: Mapping[str, Any]) -> np.ndarray:
        """Which rows may train, under `Partitions.fold_limits`."""
        trains = np.ones(len(self), bool)
        for name, limit in limits.items():
            units = Units.read(len(self) + len(limit), **{name: _dask.join([self.per_row[name], limit])})
            own, bounds = np.split(np.asarray(units.codes), [len(self)])
            trains &= ~np.isin(own, bounds) if name == "groups" else own <= bounds
        return trains

    @property
    def checksum(self) -> int:
        some = self.take(np.arange(0, len(self), 1 + len(self) // CHECKED_ROWS))
        cells = [np.asarray(one).tolist() for one in (some.X, *some.per_row.values())]
        return zlib.crc32(repr((len(self), cells)).encode())


class Partitions:
    """The arguments of a fit. Their rows of positive weight are numbered through the partitions, from 0.

    The client knows the `per_row` values of the rows in `numbers`: all, or a hashed sample of about
    `most_rows`, with the first row of each class.
    """

    def __init__(
        self, X: Any, per_row: Mapping[str, Any], categorical: Any, most_rows: float, *, has_classes: bool
    ) -> None:
        self.client, self._names = _dask.current_client(), list(per_row)
        parts, delayed = _dask.row_partitions(X, per_row), require("dask").delayed
        survey = delayed(_dask.Call(_survey, self._names, categorical, has_classes), pure=False, nout=2)
        futures = self.client.compute([one for part in parts for one in survey(part)])
        found = zip(parts, futures[1::2], _dask.gather(self.client, futures[::2]), strict=True)
        if not (kept := [(part, labels, *summary) for part, labels, summary in found if summary]):
            raise ValueError("X has no rows, or sample_weight is zero in every row.")
        self._parts, labels, sizes, self._checksums, schemas, class_rows = zip(*kept, strict=True)
        self.schema, self.firsts = _dask.merge_schemas(schemas), np.cumsum([0, *sizes])
        if (n_rows := int(self.firsts[-1])) > MAX_ROWS:
            raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
        if both := sorted(self.schema.categories.keys() & self.schema.times.keys()):
            raise ValueError(
                f"Column {self.schema.names[both[0]]!r} holds text that reads as dates in only some "
                "partitions. Convert it to datetimes, or list it among the categorical features."
            )
        seen: set[Any] = set()
        samples = []
        for future, first, rows in zip(labels, self.firsts.tolist(), class_rows, strict=False):
            new = [row for label, row in rows.items() if label not in seen]
            seen.update(rows)
            samples.append(self.client.submit(_sample, future, first, most_rows / n_rows, new, pure=False))
        numbers, known = zip(*_dask.gather(self.client, samples), strict=True)
        self.numbers = np.arange(n_rows) if n_rows <= most_rows else np.concatenate(numbers)
        self.per_row = {name: _dask.join([one.per_row[name] for one in known]) for name in self._names}
        self.is_sampled = len(self.numbers) < n_rows

    def table(self) -> RemoteTable:
        return RemoteTable.of(self.schema, RemoteColumns(self, self.numbers))

    def fold_limits(self, train: np.ndarray) -> dict[str, Any]:
        """Extends a fold to rows that the client does not know: the groups left out, and the latest time."""
        if not self.is_sampled:
            return {}
        rows, given, limits = np.searchsorted(self.numbers, train), self.per_row, {}
        units = Units.read(len(self.numbers), given["groups"], given["time"])
        if units.groups is not None:
            groups, firsts = np.unique(units.groups, return_index=True)
            limits["groups"] = _safe_indexing(given["groups"], firsts[~np.isin(groups, units.groups[rows])])
        if units.periods is not None:
            limits["time"] = _safe_indexing(given["time"], rows[[units.periods[rows].argmax()]])
        return limits

    def divide(self, numbers: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """For each partition: its stretch of these ascending rows, and their places within it."""
        for first, bounds in zip(self.firsts, pairwise(np.searchsorted(numbers, self.firsts)), strict=False):
            yield slice(*bounds), (numbers[slice(*bounds)] - first).astype(np.int32)

    @_dask.explaining_lost_blocks()
    def submit(self, function: Callable[[Partition, Any], Any], each: Sequence[Any]) -> list[Any]:
        """Futures of `function` of a partition and its item. Those whose item is None are not read."""
        call = require("dask").delayed(_dask.Call(_visit, self._names, function), pure=False)
        visited = [index for index, item in enumerate(each) if item is not None]
        items = self.client.scatter([_Boxed(each[index]) for index in visited], hash=False)
        pairs = zip(visited, items, strict=True)
        return self.client.compute([call(self._parts[at], self._checksums[at], item) for at, item in pairs])


@dataclass(frozen=True)
class _Boxed:
    """Dask would take a tuple apart."""

    item: Any


class RemoteColumns(Sequence[np.ndarray]):
    """The user's columns in some rows, which are fetched when read; and then some that the client holds."""

    def __init__(self, source: Partitions, numbers: np.ndarray, added: Sequence[np.ndarray] = ()) -> None:
        self.source, self.numbers, self.added = source, numbers, added
        self.fetched: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self.source.schema.n_columns + len(self.added)

    def __getitem__(self, index: Any) -> Any:
        if index >= (n_given := self.source.schema.n_columns):
            return self.added[index - n_given]
        if index not in self.fetched:
            self._fetch(range(n_given) if len(self.numbers) <= FEW_ROWS else [index])
        return self.fetched[index]

    def __iter__(self) -> Iterator[np.ndarray]:
        self._fetch([index for index in range(self.source.schema.n_columns) if index not in self.fetched])
        return super().__iter__()

    def gather(self, function: Callable[..., Any], *arguments: Any, each: Sequence[Any] = ()) -> list[Any]:
        """`function(table, *arguments)` for each partition's share of the rows. `each` adds a last one."""
        source, call = self.source, _dask.Call(function, *arguments)
        items = [
            (rows, *each[index : index + 1]) if len(rows) else None
            for index, (_, rows) in enumerate(source.divide(self.numbers))
        ]
        return _dask.gather(source.client, source.submit(_dask.Call(_on_rows, source.schema, call), items))

    def _fetch(self, indices: Sequence[int]) -> None:
        if indices:
            numbers, places = np.unique(self.numbers, return_inverse=True)
            parts = RemoteColumns(self.source, numbers).gather(_columns, indices)
            for index, *pieces in zip(indices, *parts, strict=True):
                self.fetched[index] = np.concatenate(pieces)[places]


@dataclass(frozen=True, eq=False)
class RemoteTable(Table):
    stored: RemoteColumns

    @classmethod
    def of(cls, schema: Schema, columns: RemoteColumns) -> RemoteTable:
        return cls(schema, len(columns.numbers), columns)

    def take(self, rows: np.ndarray | slice) -> Table:
        own = self.stored
        columns = RemoteColumns(own.source, own.numbers[rows], [values[rows] for values in own.added])
        columns.fetched = {index: values[rows] for index, values in own.fetched.items()}
        return self.of(self.schema, columns)

    def with_columns(self, names: Sequence[str], columns: Sequence[np.ndarray]) -> Table:
        if not names:
            return self
        own = self.stored
        wider = RemoteColumns(own.source, own.numbers, [*own.added, *columns])
        wider.fetched = own.fetched
        return self.of(Table(self.schema, 0, []).with_columns(names, columns).schema, wider)

    def find_bins(self, max_bins: int) -> Bins:
        """What `find_bins` gives the whole table, from one reading. The rows ascend."""
        own, rows = self.stored, sample_rows(self.n_rows)
        stretches = [some for some, _ in own.source.divide(own.numbers)]
        each = [rows[(rows >= some.start) & (rows < some.stop)] - some.start for some in stretches]
        samples, n_ends = [], 2 * (len(rows) < self.n_rows)
        for index, parts in enumerate(zip(*own.gather(_summaries, each=each), strict=True)):
            if self.schema.is_categorical(index):
                samples.append(frequent_codes(np.sum(parts, axis=0), max_bins))
            else:
                ends = _extremes(np.concatenate([part[-2:] for part in parts]))[:n_ends]
                samples.append(np.concatenate([*(part[:-2] for part in parts), ends]))
        samples += [np.append(values[rows], _extremes(values)[:n_ends]) for values in own.added]
        return bins_of_samples(samples, self.schema, max_bins)


def _survey(
    parts: list[Any], names: Sequence[str], categorical: Any, has_classes: bool
) -> tuple[tuple[Any, ...], Partition]:
    part, class_rows = Partition.of(parts, names), {}
    if not len(part):
        return (), replace(part, X=None)
    if has_classes:
        labels, codes = distinct_labels(part.per_row["y"], len(part))
        class_rows = {label: int(np.argmax(codes == code)) for code, label in enumerate(labels.tolist())}
    summary = len(part), part.checksum, read_table(part.X, categorical=categorical).schema, class_rows
    return summary, replace(part, X=None).take(np.arange(len(part)))  # a view would keep X's memory


def _sample(part: Partition, first: int, rate: float, also: list[int]) -> tuple[np.ndarray | None, Partition]:
    if rate >= 1:
        return None, part
    is_drawn = in_bag(0, 2, first + np.arange(len(part)), rate)
    is_drawn[also] = True
    return first + np.flatnonzero(is_drawn), part.take(np.flatnonzero(is_drawn))


def _visit(
    parts: list[Any], names: Sequence[str], function: Callable[..., Any], checksum: int, boxed: _Boxed
) -> Any:
    if (part := Partition.of(parts, names)).checksum != checksum:
        raise ValueError(
            "A fit reads X several times, and a partition came back with other rows or in another order, as "
            "after a shuffle. Call persist() on the frame first, or write it to files."
        )
    return function(part, boxed.item)


def _on_rows(part: Partition, schema: Schema, function: Callable[..., Any], item: tuple[Any, ...]) -> Any:
    rows, *last = item
    return function(
        read_like(part.X if len(rows) == len(part) else _safe_indexing(part.X, rows), schema), *last
    )


def _columns(table: Table, indices: Sequence[int]) -> list[np.ndarray]:
    return [table.column(index).copy() for index in indices]


def _extremes(values: np.ndarray) -> np.ndarray:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def _summaries(table: Table, rows: np.ndarray) -> list[np.ndarray]:
    """The counts of each category; or some rows' numbers, and then the least and the largest."""

    def with_extremes(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values[rows], _extremes(values)])

    if table.matrix is not None and not table.schema.categories:  # its columns may be strided
        return list(with_extremes(table.matrix).T.copy())
    levels = table.schema.categories
    return [
        np.bincount(values + 1, minlength=len(levels[index]) + 1)[1:]
        if index in levels
        else with_extremes(values)
        for index, values in enumerate(map(table.column, range(table.n_columns)))
    ]
