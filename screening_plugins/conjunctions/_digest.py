"""The hash that ties a certificate to its data. Saved certificates depend on every constant here.

It is a sum over rows, so it is the same however rows are split into blocks, and in every layout of the gates.
It catches a mix-up of data. It need not resist forgery, since the checker recomputes every score.
"""

import hashlib

import numpy as np

from screening_plugins.conjunctions._matrix import CodedGates, Gates, SparseGates

_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.uint64)


def _mix(values: np.ndarray) -> np.ndarray:
    """One step of the SplitMix64 generator: a bijection in which every bit moves every other."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def _keys(first: int, count: int) -> np.ndarray:
    return _mix(np.arange(first, first + count, dtype=np.uint64))


def _sum_active_keys(gates: Gates) -> np.ndarray:
    keys = _keys(2**63, gates.n_gates + 7)
    if isinstance(gates, SparseGates):
        return gates.by_row @ keys[: gates.n_gates]
    if isinstance(gates, CodedGates):
        codes = gates.codes
        tables = [
            keys[i : i + len(sets)] @ sets for i, sets in zip(gates.first_gates, gates.members, strict=False)
        ]
    else:
        codes = np.packbits(gates.matrix, axis=1).T
        tables = [_BYTE_BITS @ keys[i : i + 8] for i in range(0, gates.n_gates, 8)]
    sums = np.zeros(gates.n_rows, np.uint64)
    for table, column in zip(tables, codes, strict=True):
        sums += table.take(column)
    return sums


def fingerprint_rows(gates: Gates, first_row: int = 0) -> np.ndarray:
    """A number for each row that depends on its position and on its active gates."""
    return _mix(_keys(first_row, gates.n_rows) + _sum_active_keys(gates))


def sum_rows(fingerprints: np.ndarray, gradients: np.ndarray, hessians: np.ndarray | None) -> np.ndarray:
    """One block's share of the hash; shares add, wrapping around."""
    series = [*gradients] if hessians is None else [*gradients, *hessians]
    # Adding zero gives -0.0 the bits of 0.0.
    sums = [_mix(fingerprints ^ _mix((values + 0.0).view(np.uint64))).sum() for values in series]
    return np.array(sums, np.uint64)


def finish_hash(n_rows: int, n_gates: int, sums: np.ndarray) -> str:
    return hashlib.sha256(" ".join(map(str, [n_rows, n_gates, *sums.tolist()])).encode()).hexdigest()
