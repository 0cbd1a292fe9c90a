"""The `screening-plugins compare` command."""

import sys
from collections.abc import Sequence
from os import PathLike
from typing import Any

from screening_plugins.common._extras import require

__all__ = ["load_table", "main"]


def _require_extra() -> None:
    for module in ("typer", "rich", "duckdb", "pandas"):
        require(module, "compare")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status.

    Parameters
    ----------
    arguments : sequence of str, optional
        What follows the program's name. By default, this process's own arguments.
    """
    try:
        _require_extra()
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}")
    from ._command import app

    app(arguments, prog_name="screening-plugins")


def load_table(path: str | PathLike[str] | None = None, target: str | None = None, **options: Any) -> Any:
    """Read a table exactly as the command does. The code in its report starts with this call.

    Parameters
    ----------
    path : path, optional
        A CSV or Parquet file. By default, scikit-learn's diabetes table.
    target : str, optional
        The column to predict. Needed with `path`.
    **options
        The command's `task`, `drop`, `categorical`, `decimal`, `encoding` and `max_rows`.

    Returns
    -------
    X : pandas.DataFrame
        Columns of floats or categories.
    y : numpy.ndarray
        Floats, or for classification the position of each label among the sorted labels.
    """
    _require_extra()
    from ._problem import Source, read_problem

    sample = read_problem(Source(None if path is None else str(path), target, **options)).sample
    return sample.X, sample.y
