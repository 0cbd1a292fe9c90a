"""The user's file, and the options that say how to read it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields

from ._recipe import Call

DEFAULT_MAX_ROWS = 1_000_000
TASKS = ("auto", "classification", "regression", "poisson")
ROLES = ("group", "time", "weight", "exposure")
FILE_OPTIONS = ("decimal", "date_format", "encoding", "sheet", "max_rows")


@dataclass(frozen=True)
class Source:
    path: str | None = None
    target: str | None = None
    _: KW_ONLY
    task: str = "auto"
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    exposure: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    max_rows: int = DEFAULT_MAX_ROWS
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise ValueError(f"The task is auto, poisson, classification or regression, not {self.task!r}.")
        if self.path is not None and self.target is None:
            raise ValueError("Name the column to predict with --target.")
        if self.path is None and (given := [name for name in FILE_OPTIONS if name in self._given()]):
            raise ValueError(f"--{given[0].replace('_', '-')} needs a file.")
        if self.exposure is not None and self.task == "classification":
            raise ValueError("--exposure is for counts and amounts. To weigh classified rows, use --weight.")

    def _given(self) -> dict[str, object]:
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}

    @property
    def roles(self) -> dict[str, str]:
        """The columns that describe a row, by the name of their option."""
        return {role: name for role in ROLES if (name := getattr(self, role)) is not None}

    def call(self) -> Call:
        """The call that reads the same rows again."""
        return Call("screening_plugins.compare.load_sample", **self._given())
