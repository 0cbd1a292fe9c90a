"""Rows as blocks. A fit only ever asks each block for something small, and combines the answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from screening_plugins.conjunctions._search._searcher import Searcher


class Blocks(ABC):
    """One object for each block of rows, in row order, wherever it lives.

    The functions applied to them must be pure, so that a lost block can be computed again.
    """

    takes_sparse_gates: ClassVar[bool]

    @abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Any, each: Sequence[Any] | None = None) -> Blocks:
        """`function(block, *arguments)` for every block, left where it is. `each` adds a last argument."""

    @abstractmethod
    def fetch(self) -> list[Any]:
        """The objects themselves."""

    @abstractmethod
    def open_search(self, degree: int, n_jobs: int | None) -> Callable[..., Any]:
        """For blocks of gates: a function of blocks of (gradients, hessians) and the search's options."""

    def gather(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.map(function, *arguments).fetch()

    def sum(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return sum(self.gather(function, *arguments))


class LocalBlock(Blocks):
    """All the rows as one block in this process."""

    takes_sparse_gates = True

    def __init__(self, block: Any) -> None:
        self.block = block

    def map(self, function: Callable[..., Any], *arguments: Any, each: Sequence[Any] | None = None) -> Blocks:
        return LocalBlock(function(self.block, *arguments, *(each or ())))

    def fetch(self) -> list[Any]:
        return [self.block]

    def open_search(self, degree: int, n_jobs: int | None) -> Callable[..., Any]:
        searcher = Searcher(self.block, degree, n_jobs=n_jobs)
        return lambda residuals, **options: searcher.search(*residuals.block, **options)
