"""Ctrl-C, SIGTERM and SIGHUP stop a command promptly, and leave no drafts behind."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from steadyrank.estimators.saving.atomic import remove_unfinished

GRACE_SECONDS = 1.5
_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def handle_signals() -> Iterator[list[int]]:
    """Turn a signal into KeyboardInterrupt, and yield the list of those received.

    Python raises that only between calls into compiled code, and one SVD or query can take
    minutes. So a thread hears of the signal too, and ends the process if it has not unwound soon.
    """
    received: list[int] = []

    def raise_interrupt(number: int, _frame: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    for number in _SIGNALS:
        # Under nohup the command is meant to outlive its terminal.
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, raise_interrupt)
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.fileno())
    threading.Thread(target=_enforce_exit, args=(heard,), daemon=True).start()
    with told:
        try:
            yield received
        finally:
            signal.set_wakeup_fd(-1)


def _enforce_exit(heard: socket.socket) -> None:
    with heard:
        while message := heard.recv(1):
            if message[0] in _SIGNALS:
                time.sleep(GRACE_SECONDS)
                remove_unfinished()
                os._exit(128 + message[0])
