"""Threads and one set of tensors: any number may run on it, but what changes it has it alone."""

import threading
from collections.abc import Callable
from typing import Any

from kiln._errors import invalid

Turn = Callable[..., Any]  # calls its first argument with the others


def at_once(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Turns:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # keeps the set from changing
        self.changed = threading.Condition(self.lock)
        self.readers: list[int] = []
        self.writers_waiting = 0

    def shared(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A writer that waits goes first, or busy readers would keep it out for ever."""
        own = threading.get_ident()
        with self.lock:
            while self.writers_waiting and own not in self.readers:
                self.changed.wait()
            self.readers.append(own)
        try:
            return function(*arguments)
        finally:
            with self.lock:
                self.readers.remove(own)
                if self.writers_waiting:
                    self.changed.notify_all()

    def alone(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.lock:
            if self.readers:
                self.wait_for_readers()
            return function(*arguments)

    def wait_for_readers(self) -> None:
        if threading.get_ident() in self.readers:
            raise invalid("a tap or a callback cannot change the weights that its run is reading")
        self.writers_waiting += 1
        try:
            self.changed.wait_for(lambda: not self.readers)
        finally:
            self.writers_waiting -= 1
            self.changed.notify_all()
