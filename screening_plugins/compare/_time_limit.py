"""Stops a fit that takes too long."""

import signal
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(Exception):
    pass


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise OutOfTime in a block that is still running. It works as Ctrl-C does, which every host obeys."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        interrupt_main()

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
    # A shell's background jobs start with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        try:
            timer.start()
            yield
        finally:
            timer.cancel()
            timer.join()
    except KeyboardInterrupt:
        if expired.is_set():
            raise OutOfTime from None
        raise
    finally:
        signal.signal(signal.SIGINT, handler)
