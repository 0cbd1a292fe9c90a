"""The `screening-plugins` command."""

import sys
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from screening_plugins._extras import require

if TYPE_CHECKING:
    from ._sample import Sample

__all__ = ["load_sample", "load_table", "main"]


def _require_extra() -> None:
    for module in ("typer", "rich", "pandas", "pyarrow"):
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


def load_sample(
    path: str | PathLike[str] | None = None, target: str | None = None, **options: Any
) -> "Sample":
    """Read a table exactly as the command does. The code in its report starts with this call.

    Parameters
    ----------
    path : path, optional
        A CSV, .xlsx or Parquet file. By default, scikit-learn's diabetes table.
    target : str, optional
        The column to predict. Needed with `path`.
    **options
        The command's `task`, `group`, `time`, `weight`, `exposure`, `drop`, `categorical`, `decimal`,
        `date_format`, `encoding`, `sheet`, `missing` and `max_rows`.

    Returns
    -------
    sample
        With `X` and `y` as `load_table` gives them, and `weights`, `groups` and `time`, which are None unless
        asked for. An exposure divides `y` and multiplies `weights`. `hold_out()` splits it in two,
        and `read(table)` reads new rows in the same way.
    """
    _require_extra()
    from ._problem import read_problem
    from ._source import Source

    return read_problem(Source(None if path is None else str(path), target, **options)).sample


def load_table(
    path: str | PathLike[str] | None = None, target: str | None = None, *, like: Any = None, **options: Any
) -> Any:
    """The columns and the target of `load_sample`, which takes the same arguments.

    Parameters
    ----------
    like : sample or model, optional
        For a second file: the first one's `load_sample`, or a model that the command saved. Its columns,
        spellings, notation and classes are used, and nothing is inferred anew. `target` may then be left out.

    Returns
    -------
    X : pandas.DataFrame
        Columns of floats or categories.
    y : numpy.ndarray or None
        Floats, or for classification the position of each label among the sorted labels.
    """
    _require_extra()
    from ._problem import read_problem
    from ._second_table import read_again, warn_of_other_readings
    from ._source import Source

    if like is not None:
        return read_again(like._reader, path, target, options)
    problem = read_problem(Source(None if path is None else str(path), target, **options))
    warn_of_other_readings(problem)
    return problem.sample.X, problem.sample.y
