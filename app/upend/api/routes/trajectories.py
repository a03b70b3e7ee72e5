"""A trial's frames, as JSON or as a file."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from upend.api.dependencies import CsvResponse, ServiceDep
from upend.schemas.common import RequestModel
from upend.schemas.trials import Trajectory
from upend.service.exports.trajectory_csv import format_trajectory_csv
from upend.service.trials.single import get_trial_frames, get_trial_scene

router = APIRouter(prefix="/v1/trials", tags=["trials"])

_MCAP_MEDIA_TYPE = "application/octet-stream"


class TrajectoryQuery(RequestModel):
    format: Literal["json", "csv", "mcap"] = "json"


@router.get(
    "/{trial_id}/trajectory",
    response_model=Trajectory,
    responses={200: {"content": {"text/csv": {}, _MCAP_MEDIA_TYPE: {}}}},
)
def get_trajectory(
    service: ServiceDep, trial_id: str, query: Annotated[TrajectoryQuery, Query()]
) -> Trajectory | Response:
    """Return a trial's frames so far as JSON, CSV or MCAP.

    They include the gripper's withdrawal and the second in which success is scored.
    """
    trial, frames = get_trial_frames(service, trial_id)
    if query.format == "json":
        return Trajectory(trial_id=trial.id, frames=frames)
    headers = {"Content-Disposition": f'attachment; filename="{trial.id}.{query.format}"'}
    if query.format == "csv":
        return CsvResponse(format_trajectory_csv(frames), headers=headers)

    from upend.service.exports.trajectory_mcap import encode_trajectory_mcap

    return Response(
        encode_trajectory_mcap(trial, get_trial_scene(service, trial_id), frames),
        headers=headers,
        media_type=_MCAP_MEDIA_TYPE,
    )
