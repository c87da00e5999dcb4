"""Handling SIGINT and SIGTERM so that a job can save before it stops."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def defer_termination() -> Iterator[list[int]]:
    """Delay the first SIGINT or SIGTERM until the block ends, and yield a list that receives its number.

    A second signal acts immediately. Signals that are ignored or have a custom handler are not affected.
    """
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()  # No other thread can set handlers.
    handlers: dict[int, Any] = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and (handler := signal.getsignal(number)) in (signal.SIG_DFL, signal.default_int_handler)
    }

    def record_signal(number: int, _frame: Any) -> None:
        received.append(number)
        _set_handlers(handlers)

    try:
        _set_handlers(dict.fromkeys(handlers, record_signal))
        yield received
    finally:
        _set_handlers(handlers)
        if received:
            signal.raise_signal(received[0])


def _set_handlers(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)
