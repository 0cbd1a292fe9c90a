"""Where the kernels of a round keep what they tell each other.

A growing tree is a heap: the root is at place 1, and the children of place p are at 2p and 2p + 1. Each
output has one row of `trees`: a header, and then a record for each place. All of it is int64; floats are
stored as their bits. Gradients and hessians are counted in their units, which are powers of two.
"""

from collections.abc import Iterator

import numpy as np
import triton
import triton.language as tl

from screening_plugins.boosting.engines import _protocol


def numbered(n_names: int) -> Iterator[tl.constexpr]:
    return map(tl.constexpr, range(n_names))


MAX_DEPTH = 12
N_BINS = tl.constexpr(256)
SET_WORDS = tl.constexpr(8)  # a split is the set of bins that go left, a bit each
HISTOGRAM_SIZE = tl.constexpr(3 * N_BINS.value)  # one feature's counts, then gradients, then hessians
# With fewer rows than this, the counts ride above the hessians' bits, and a third less memory moves.
PACKED_ROWS, COUNT_SHIFT = 2**19, tl.constexpr(_protocol.GRADIENT_BITS + 19)
RECORD_SIZE = tl.constexpr(16)
LEAF_SIZE = tl.constexpr(4)  # the squares' high and low halves, and the held-out gradient and hessian
GRADIENT_BITS = tl.constexpr(_protocol.GRADIENT_BITS)
GRADIENT_LIMIT = tl.constexpr(2**_protocol.GRADIENT_BITS)

# A row's entry in `places` is its place, with the top bit set unless the row is in the bag. Up to this depth,
# a byte can hold that.
BYTE_DEPTH = 6

# A place's route is 0 at a leaf. A split's holds its feature plus 1, its threshold, and whether the missing
# values go right and the right child is the smaller.
FEATURE_SHIFT, THRESHOLD_SHIFT, MISSING_SHIFT = tl.constexpr(10), tl.constexpr(2), tl.constexpr(1)
MAX_FEATURES = 2**20

# A tree's header. The peaks are the largest derivatives, and the squares are those of the bag's gradients.
KEY, GRADIENT_PEAK, HESSIAN_PEAK, GRADIENT_UNIT, HESSIAN_UNIT, UNITS_CHANGED, IN_RANGE, *_more = numbered(12)
N_STARTED, HIGH_SQUARES, LOW_SQUARES, N_PASSING, N_CANDIDATES = _more

# A node's record. The bag's rows in its smaller child are listed from LIST_START on; a level's first record
# has the size of the whole list. Place 0 stands for a parent of the root, and lists every training row.
COUNT, GRADIENT, HESSIAN, GAIN, SLOT, LIST_START, LIST_STOP, LIST_CURSOR, LIST_SIZE = numbered(9)

# A node's SLOT is where its histogram is. A smaller child's is FIRST_BUILT plus its parent's place, and a
# larger child takes over its parent's. Oblivious trees keep a second copy of the root's counts.
ROOT_SLOT, KEPT_ROOT, FIRST_BUILT = numbered(3)  # no kernel writes the root's SLOT, so it stays 0

# Programs take equal shares of the list, and flush their cells once for each node in their share. This many
# unused positions before each node's rows stand for that work.
LIST_GAP = tl.constexpr(2048)

# The float64 vector `settings`. They are data, so that no setting needs a kernel of its own.
SETTINGS = (
    *("learning_rate", "l2", "min_samples_leaf", "min_hessian", "columns_per_tree"),
    *("columns_per_node", "min_category_rows", "category_smoothing", "category_penalty", "seed"),
    *("bag_cutoff", "gradient_bits", "hessian_scale", "bounded"),
    *("kind", "threshold", "width", "lam", "log_candidates", "max_step", "hard", "refit"),
)
LEARNING_RATE, L2, MIN_SAMPLES_LEAF, MIN_HESSIAN, COLUMNS_PER_TREE, *_more = numbered(len(SETTINGS))
COLUMNS_PER_NODE, MIN_CATEGORY_ROWS, CATEGORY_SMOOTHING, CATEGORY_PENALTY, SEED, *_more = _more
BAG_CUTOFF, UNIT_BITS, HESSIAN_SCALE, BOUNDED, *_more = _more
RULE, THRESHOLD, WIDTH, LAM, LOG_CANDIDATES, MAX_STEP, HARD, REFIT = _more

# What the host reads of a round: the kept nodes, breadth first, and each tree's figures.
NODE = np.dtype(
    [(name, np.float64) for name in ("value", "gain", "rho", "hessian")]
    + [(name, np.int32) for name in ("left", "feature", "count")]
    + [
        ("split_bin", np.uint8),
        ("missing_left", bool),
        ("categorical", bool),
        ("", "V1"),
        ("set", np.uint8, 32),
    ]
)
NODE_SIZE = tl.constexpr(NODE.itemsize // 8)
PROPOSED, KEPT, PASSING, CANDIDATES, DIVERGED, N_FIGURES = numbered(6)

# How a feature is split. Its row of `features` holds this kind, its number of bins, its constraint, and
# the distance between the thresholds that a node tries.
THRESHOLDS, ONE_AGAINST_REST, SORTED_LEVELS = numbered(3)
KIND, SIZE, DIRECTION, STRIDE, FEATURE_SIZE = numbered(5)


@triton.jit
def truth(condition: tl.tensor) -> tl.tensor:
    """The interpreter mistypes a bare comparison of scalars, once it meets a block."""
    return tl.where(condition, True, False)


@triton.jit
def tree_of(trees: tl.tensor, output: tl.tensor, n_places: tl.tensor) -> tl.tensor:
    return trees + output * (n_places + 1) * RECORD_SIZE


@triton.jit
def node_of(tree: tl.tensor, place: tl.tensor) -> tl.tensor:
    return tree + (place + 1) * RECORD_SIZE


@triton.jit
def feature_of(route: tl.tensor) -> tl.tensor:
    return (route >> FEATURE_SHIFT) - 1


@triton.jit
def load_float(pointer: tl.tensor) -> tl.tensor:
    return tl.load(pointer).to(tl.float64, bitcast=True)


@triton.jit
def store_float(pointer: tl.tensor, value: tl.tensor) -> None:
    tl.store(pointer, value.to(tl.int64, bitcast=True))


@triton.jit
def load_sums(tree: tl.tensor, node: tl.tensor) -> tl.tuple:
    """A node's count, gradient and hessian as floats, which hold them exactly."""
    return (
        tl.load(node + COUNT).to(tl.float64),
        tl.load(node + GRADIENT).to(tl.float64) * load_float(tree + GRADIENT_UNIT),
        tl.load(node + HESSIAN).to(tl.float64) * load_float(tree + HESSIAN_UNIT),
    )


@triton.jit
def join_squares(tree: tl.tensor, high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """A squared gradient needs 52 bits, so its high and low halves are summed apart."""
    unit = load_float(tree + GRADIENT_UNIT)
    return (high.to(tl.float64) * GRADIENT_LIMIT + low.to(tl.float64)) * (unit * unit)


@triton.jit
def load_root(tree: tl.tensor) -> tl.tuple:
    """The root's count, gradient, hessian and squares."""
    count, gradient, hessian = load_sums(tree, node_of(tree, 1))
    squares = join_squares(tree, tl.load(tree + HIGH_SQUARES), tl.load(tree + LOW_SQUARES))
    return count, gradient, hessian, squares


@triton.jit
def clear_totals(tree: tl.tensor) -> None:
    """Empty the sums over the whole bag, which the gradients kernel adds to."""
    for part in tl.static_range(3):
        tl.store(node_of(tree, 1) + COUNT + part, 0)
    tl.store(tree + HIGH_SQUARES, 0)
    tl.store(tree + LOW_SQUARES, 0)


@triton.jit
def can_be_leaf(sums: tl.tuple, tree: tl.tensor, settings: tl.tensor) -> tl.tensor:
    min_hessian = tl.maximum(tl.load(settings + MIN_HESSIAN), load_float(tree + HESSIAN_UNIT))
    return (sums[0] >= tl.load(settings + MIN_SAMPLES_LEAF)) & (sums[2] >= min_hessian)


@triton.jit
def out_of_bag(places: tl.tensor) -> tl.tensor:
    """The top bit of an entry of this array."""
    return tl.full([], 1 << places.dtype.element_ty.primitive_bitwidth - 1, tl.int32)


@triton.jit
def place_of(entries: tl.tensor, places: tl.tensor) -> tl.tensor:
    return entries.to(tl.uint32) & (out_of_bag(places) - 1).to(tl.uint32)


@triton.jit
def leaf_output(outputs: tl.tensor, entries: tl.tensor, places: tl.tensor) -> tl.tensor:
    """What a screened tree adds to the margins of the rows that have these entries in `places`."""
    return tl.load(outputs + place_of(entries, places))


@triton.jit
def first_leaf(place: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    """Where in the deepest level a place's leftmost descendant is, or would be: its bits after the first."""
    return (place.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFF) >> (23 - max_depth)


@triton.jit
def pack_pair(gradient: tl.tensor, hessian: tl.tensor, in_bag: tl.tensor) -> tl.tensor:
    """One int64 a row. Gradients are shifted to be positive, so that their sums carry but never borrow."""
    return (gradient + GRADIENT_LIMIT) << 32 | hessian << 1 | in_bag.to(tl.int64)


@triton.jit
def unpack_pair(pair: tl.tensor) -> tl.tuple:
    """The shifted gradient, the hessian, and 1 for a row in the bag."""
    low = pair.to(tl.uint32)
    return (pair >> 32).to(tl.uint32), low >> 1, low & 1


@triton.jit
def histogram_of(
    histograms: tl.tensor,
    output: tl.tensor,
    slot: tl.tensor,
    feature: tl.tensor,
    n_places: tl.tensor,
    n_features: tl.tensor,
) -> tl.tensor:
    slot += output * (n_places // 4 + FIRST_BUILT)
    return histograms + (slot.to(tl.int64) * n_features + feature) * HISTOGRAM_SIZE


@triton.jit
def by_bin(first: tl.tensor) -> tl.tensor:
    """Pointers to 64 bits for each bin. Told that they are aligned, a lane reads two at once."""
    return tl.multiple_of(first + tl.arange(0, N_BINS), 16)


@triton.jit
def draw(key: tl.tensor, index: tl.tensor) -> tl.tensor:
    """The copy of `_sampling.draw`."""
    bits = tl.cast(index, tl.uint32) * 0x9E3779B9 + key.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@triton.jit
def at_least(values: tl.tensor, floor: tl.tensor) -> tl.tensor:
    """Unlike `tl.maximum`, this keeps NaN, and does not round a constant floor to float32."""
    return tl.where(values < floor, floor, values)


@triton.jit
def at_most(values: tl.tensor, ceiling: tl.tensor) -> tl.tensor:
    return tl.where(values > ceiling, ceiling, values)


@triton.jit
def entry_of(
    output: tl.tensor, node: tl.tensor, feature: tl.tensor, n_places: tl.tensor, n_features: tl.tensor
) -> tl.tensor:
    """Where the search leaves its result. `node` counts within the level."""
    return (output * (n_places // 4) + node).to(tl.int64) * n_features + feature
