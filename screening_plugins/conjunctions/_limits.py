"""The sizes past which a search is refused, and the work that it does by default."""

from screening_plugins.native import _search

MAX_DEGREE = _search.MAX_DEGREE
MAX_GATES = 2**22
MAX_INDEX_BYTES = 2**30

# A unit of work takes about a nanosecond. One call into C does about this much, so Ctrl-C is seen at once.
SLICE_WORK = 50_000_000


def default_budget(n_rows: int, n_outputs: int) -> int:
    """Enough for degree 3 over about 25 columns of any length, or 60 columns of a few thousand rows."""
    return (400_000_000 + 3_000 * n_rows) * min(n_outputs, 4)
