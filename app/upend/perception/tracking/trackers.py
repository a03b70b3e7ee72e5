"""Construction of a tracker from its name."""

from upend.perception.tracking.apriltag import TagTracker
from upend.perception.tracking.capture import measure_cell_object
from upend.perception.tracking.markerless import MarkerlessTracker
from upend.perception.tracking.rig import Rig
from upend.perception.tracking.track import Tracker, TrackerName

__all__ = ["make_tracker", "measure_cell_object"]


def make_tracker(name: TrackerName, rig: Rig) -> Tracker:
    """Create the tracker called `name`.

    Raises:
        UpendError: The tracker needs the `robot` extra, which is not installed.
    """
    return {"apriltag": TagTracker, "markerless": MarkerlessTracker}[name](rig)
