"""Wakes the requests that wait on a trial or an evaluation, from any thread."""

import asyncio
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ChangeNotifier:
    """Carries no data: a woken request reads the current state, so a slow client uses no memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watchers: dict[str, dict[asyncio.Event, asyncio.AbstractEventLoop]] = {}
        self.is_closed = False

    @contextmanager
    def register_watcher(self, key: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set at each change of `key`. Clear it before each read to miss no change."""
        event = asyncio.Event()
        with self._lock:
            self._watchers.setdefault(key, {})[event] = asyncio.get_running_loop()
        try:
            yield event
        finally:
            with self._lock:
                del self._watchers[key][event]
                if not self._watchers[key]:
                    del self._watchers[key]

    def notify_watchers(self, keys: Iterable[str | None] | None = None) -> None:
        """Wake the watchers of `keys`, or by default all watchers."""
        with self._lock:
            for key in self._watchers.keys() if keys is None else self._watchers.keys() & keys:
                for event, loop in self._watchers[key].items():
                    loop.call_soon_threadsafe(event.set)

    def close(self) -> None:
        """Wake all waiting requests at shutdown, so that they reply with the current state."""
        self.is_closed = True
        self.notify_watchers()
