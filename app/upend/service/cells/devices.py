"""A served cell's devices, shared by its trials, its captures and its viewers."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from upend.errors import ConflictError, UpendError
from upend.hardware import config
from upend.hardware.faults import Fault
from upend.hardware.station import SHUTDOWN_FAULT, Station

LOCK_TIMEOUT_S = 30.0
MAX_IMAGE_AGE_S = 0.15
FIRST_IMAGE_TIMEOUT_S = 2.0
MIN_PROBE_INTERVAL_S = 2.0


class CellDevices:
    def __init__(self, config_path: Path, cell_config: config.CellConfig) -> None:
        self.station = Station(cell_config)
        """Use it directly only for calls that never block. The others go through `acquire_station`."""
        self.closing_event = threading.Event()
        self.faults: list[Fault] = []
        """The device faults that the latest probe found."""
        self._config_path = config_path
        self._cell_name = cell_config.name
        self._image_time_s = 0.0
        self._station_lock = threading.Lock()
        self._refresh_event = threading.Event()
        self.request_fault_refresh()
        threading.Thread(target=self._run_probes, name=f"probe {self._cell_name}", daemon=True).start()

    @contextmanager
    def acquire_station(self) -> Iterator[Station]:
        """Yield the station for exclusive use. Raise ConflictError after LOCK_TIMEOUT_S, or at shutdown."""
        if not self._station_lock.acquire(timeout=LOCK_TIMEOUT_S):
            raise ConflictError("cell_busy", f"The devices of {self._cell_name} are in use. Try again.")
        try:
            if self.closing_event.is_set():
                raise ConflictError(SHUTDOWN_FAULT.reason, SHUTDOWN_FAULT.detail)
            yield self.station
        finally:
            self._station_lock.release()

    def request_fault_refresh(self) -> None:
        """Schedule an update of `faults`. The devices are probed only on request."""
        self._refresh_event.set()

    def get_camera_image(self) -> bytes:
        """Return a recent JPEG image. All viewers share it, and none waits for a running trial."""
        has_image = bool(self.station.last_picture)
        is_stale = not has_image or time.monotonic() - self._image_time_s > MAX_IMAGE_AGE_S
        if is_stale and self._station_lock.acquire(timeout=0 if has_image else FIRST_IMAGE_TIMEOUT_S):
            try:
                return self.station.picture()
            finally:
                self._image_time_s = time.monotonic()
                self._station_lock.release()
        if image := self.station.last_picture:
            return image
        raise ConflictError(
            "no_picture", f"The camera of {self._cell_name} has sent no image yet. Try again."
        )

    def enable_station(self) -> None:
        """Enable motion and update `faults`. Call this within `acquire_station`."""
        if self.station.config.emulated:
            self._reconnect_to_emulator()
        try:
            self.station.enable()
        finally:
            self.faults = self.station.probe_devices()

    def close(self) -> None:
        self.closing_event.set()
        self.request_fault_refresh()
        with self._station_lock:
            self.station.close()

    def _reconnect_to_emulator(self) -> None:
        """Reload the cell file, where a restarted emulator writes new ports. A real cell's is read once."""
        old_station = self.station
        with suppress(UpendError):
            new_config = config.load(self._config_path)
            is_same_cell = new_config.emulated and new_config.name == self._cell_name
            if is_same_cell and new_config.arm != old_station.config.arm:
                self.station = Station(new_config)
                old_station.close()

    def _run_probes(self) -> None:
        while self._refresh_event.wait():
            self._refresh_event.clear()
            with self._station_lock:
                if self.closing_event.is_set():
                    return
                self.faults = self.station.probe_devices()
            self.closing_event.wait(MIN_PROBE_INTERVAL_S)
