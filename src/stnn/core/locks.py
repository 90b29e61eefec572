"""A lock that a forked child never inherits in the locked state."""

import os
import threading


class LockPerProcess:
    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def get(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())
