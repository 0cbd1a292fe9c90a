"""Independent jobs, side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from screening_plugins.native._common import JOB_SHARE

T = TypeVar("T")
R = TypeVar("R")


class Threads:
    """A fit's threads. A job that finds fewer jobs than threads may use the spare ones for itself."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads, self._futures = n_threads, list[Future]()
        self._executor, self._n_jobs, self._is_cancelled = ThreadPoolExecutor(n_threads), 0, False

    @property
    def share(self) -> int:
        """How many threads each unfinished job may use just now."""
        if self._is_cancelled:
            raise CancelledError
        n_unfinished = self._n_jobs - sum(future.done() for future in self._futures)
        return max(self.n_threads // max(n_unfinished, 1), 1)

    def map(
        self, function: Callable[[T], R], items: Iterable[T], cancel: Callable[[], object] = lambda: None
    ) -> list[R]:
        """Put the longest jobs first. A job's own jobs run in turn.

        `cancel` makes the running jobs end soon, after Ctrl-C or an error in one of them.
        """
        items = list(items)
        if self._n_jobs or min(self.n_threads, len(items)) < 2:
            return [function(item) for item in items]

        def job(item: T) -> R:
            token = JOB_SHARE.set(lambda: self.share)
            try:
                return function(item)
            finally:
                JOB_SHARE.reset(token)

        def cancel_all() -> None:
            self._is_cancelled = True
            cancel()

        self._n_jobs = len(items)
        try:
            return results((submit(self._executor, job, item) for item in items), self._futures, cancel_all)
        finally:
            self._n_jobs, self._futures = 0, []


def submit(executor: ThreadPoolExecutor, function: Callable[[T], R], item: T) -> Future[R]:
    """Executors take no job once the main thread has ended, though a fit in another thread goes on."""
    try:
        return executor.submit(function, item)
    except RuntimeError as error:
        if "cannot schedule" not in str(error):
            raise
    done = Future[R]()
    done.set_result(function(item))
    return done


def results(jobs: Iterable[Future[R]], started: list[Future[R]], cancel: Callable[[], object]) -> list[R]:
    """No job outlives this call, even after a second Ctrl-C, as the memory that it uses may then be freed."""
    try:
        started.extend(jobs)
        return [future.result() for future in started]
    except BaseException:
        running = [future for future in started if not future.cancel()]
        while True:
            with suppress(KeyboardInterrupt):
                cancel()
                wait(running)
                break
        raise
