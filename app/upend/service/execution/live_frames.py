"""The frames of a running trial, as viewers receive them and as they are stored."""

import numpy as np
from sqlalchemy import Connection

from upend.schemas.trials import Frame
from upend.service.change_notifier import ChangeNotifier
from upend.service.trials.trajectories import to_wire_frames
from upend.skills.rollout import TrajectoryArrays
from upend.store import trials

type LiveFrames = dict[str, list[Frame]]
"""The frames so far of each running trial that has produced any, by trial id."""


class LiveFrameBuffer:
    """Collects one trial's frames and publishes them in `live_frames`. One thread adds frames."""

    def __init__(
        self, live_frames: LiveFrames, change_notifier: ChangeNotifier, trial_id: str, trial_seq: int
    ) -> None:
        self._live_frames = live_frames
        self._change_notifier = change_notifier
        self._trial_id = trial_id
        self._trial_seq = trial_seq
        self._frames: list[TrajectoryArrays] = []
        self._wire_frames: list[Frame] = []

    @property
    def frame_count(self) -> int:
        return len(self._frames)

    def add_frame(self, frame: TrajectoryArrays) -> None:
        """Append a frame, whose arrays have no time axis, and wake the trial's viewers."""
        arrays = {name: np.asarray(values)[None] for name, values in frame.items()}
        self._frames.append(arrays)
        self._wire_frames.extend(to_wire_frames(arrays, len(self._wire_frames)))
        self._live_frames[self._trial_id] = self._wire_frames
        self._change_notifier.notify_watchers([self._trial_id])

    def store_frames(self, db: Connection, first_step: int = 0) -> int:
        """Write the frames from `first_step` on as one chunk, and return the step that follows them."""
        if frames := self._frames[first_step:]:
            chunk = {name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]}
            trials.append_chunk(db, self._trial_seq, first_step, chunk)
        return first_step + len(frames)

    def close(self) -> None:
        """Withdraw the frames. Call this after the trajectory is committed, so that no viewer misses any."""
        self._live_frames.pop(self._trial_id, None)
        self._change_notifier.notify_watchers([self._trial_id])
