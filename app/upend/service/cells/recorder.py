"""Incremental storage of a robot trial's frames, because the trial cannot be run again after a crash."""

import threading
from contextlib import suppress

from sqlalchemy import Connection

from upend.hardware.trial import TrialStart
from upend.service.execution.live_frames import LiveFrameBuffer
from upend.store import trials
from upend.store.database import TRANSIENT_DATABASE_ERRORS, Database

CHUNK_INTERVAL_S = 1.0


class TrajectoryRecorder:
    """Stores a buffer's new frames from a separate thread, so that a slow database never stalls the robot."""

    def __init__(self, database: Database, frame_buffer: LiveFrameBuffer, trial_seq: int) -> None:
        self.frame_buffer = frame_buffer
        self._database = database
        self._trial_seq = trial_seq
        self._start: TrialStart | None = None
        self._committed_count = 0
        self._stop_event = threading.Event()
        self._writer = threading.Thread(target=self._write_chunks, name="recorder", daemon=True)
        self._writer.start()

    def record_start(self, start: TrialStart) -> None:
        """Store the trial's side and limits with its first frames."""
        self._start = start

    def stop_writer(self) -> None:
        self._stop_event.set()
        self._writer.join()

    def store_remaining_frames(self, db: Connection) -> int:
        """Write the frames that no committed chunk holds, and return the total number written so far."""
        if (start := self._start) and not self._committed_count:
            limits = start.limits
            trials.update_side_and_limits(
                db, [self._trial_seq], start.side, limits.force_n, limits.step_count
            )
        return self.frame_buffer.store_frames(db, self._committed_count)

    def _write_chunks(self) -> None:
        while not self._stop_event.wait(CHUNK_INTERVAL_S):
            if self.frame_buffer.frame_count > self._committed_count:
                # After an outage, the next chunk includes this one's frames.
                with suppress(*TRANSIENT_DATABASE_ERRORS):
                    with self._database.begin_write() as db:
                        written_count = self.store_remaining_frames(db)
                    self._committed_count = written_count
