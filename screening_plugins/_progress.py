"""The one progress bar of a fit."""

from tqdm.auto import tqdm


def progress_bar(progress: bool | None, total: int | None = None, unit: str = " rounds") -> tqdm:
    """With `progress=None`, a fit that takes a while shows a bar if there is a terminal."""
    return tqdm(
        total=total,
        unit=unit,
        disable=None if progress is None else not progress,
        delay=0 if progress else 1,
        leave=bool(progress),
    )
